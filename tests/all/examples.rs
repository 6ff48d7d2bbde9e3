//! The examples, used as their READMEs say.

use std::fs;
use std::path::Path;

use crate::support::model::{calls, says, scripted, sent, user};
use crate::support::{Process, Project, Reply, Server, Value, assert_mentions, items, json, pluck, repository, text};

/// A copy of the example, with no model configured.
pub fn example(name: &str) -> Project {
    let project = Project::empty().with_env("MODEL_URL", "").with_env("MODEL_NAME", "").with_env("EMBEDDING_NAME", "");
    copy(&repository("examples").join(name), project.root());
    project
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, name) = (entry.path(), entry.file_name());
        if source.is_file() {
            fs::copy(source, to.join(name)).unwrap();
        } else if ![".osier", ".tools", "target"].iter().any(|ignored| name == *ignored) {
            copy(&source, &to.join(name));
        }
    }
}

fn model_saying(content: &'static str) -> Server {
    Server::new(move |_| says(content))
}

mod reviews {
    use super::*;

    const COMPLAINT: &str = r#"{"review": "Looks lovely, but the lid cracked after two days."}"#;

    #[test]
    fn sentiment_follows_negation_contrast_and_ratings() {
        let project = example("reviews");
        let cases = [
            ("Really sturdy, and easy to clean.", "positive"),
            ("Not bad at all for the price.", "positive"),
            ("I couldn’t be happier with it", "positive"),
            ("Although setup was slow, the sound is superb.", "positive"),
            ("Never had any trouble with it.", "positive"),
            ("This is not a good product.", "negative"),
            ("IT DOESNT WORK", "negative"),
            ("Great colour and a nice box, but it leaks.", "negative"),
            ("2/5. The straps dig in.", "negative"),
            ("The food was okay, nothing special.", "neutral"),
            ("It is a kettle. It boils water.", "neutral"),
        ];
        for (thread, (review, sentiment)) in cases.into_iter().enumerate() {
            let result = project.on(thread).run(json!({ "review": review })).ok();
            assert_eq!(result["state"]["sentiment"], sentiment, "{review}");
            assert_eq!(result["status"], if sentiment == "negative" { "paused" } else { "done" }, "{review}");
        }
    }

    #[test]
    fn a_complaint_waits_with_its_draft_and_the_next_review_starts_clean() {
        let project = example("reviews");
        let asked = project.run(COMPLAINT).paused();
        let state = project.state();
        assert_eq!(state["intent"], "defect");
        assert_eq!(state["reranked"][0]["id"], "warranty");
        assert!(items(&pluck(&state["retrieved"], "id")).contains(&json!("warranty")));
        assert_mentions(text(&state["reply"]), &["sorry", "two-year warranty"]);
        assert_eq!(asked[0]["value"]["reply"], state["reply"]);

        project.answer(r#""hmm""#).paused();
        let sent = project.answer(json!({"reply": "A new lid is on its way."})).done();
        assert_eq!((&sent["approved"], text(&sent["reply"])), (&json!(true), "A new lid is on its way."));
        assert_eq!(project.steps(), "sentiment | intent | retrieve | rerank | reply | approve");

        let next = project.run(json!({"review": "I love it."})).done();
        assert_eq!((next.get("approved"), &next["reranked"]), (None, &json!([])));
        project.run("{}").failed("node", &["there is no review"]);
    }

    #[test]
    fn a_model_drafts_from_the_articles_once() {
        let model = model_saying("We will replace the lid.");
        let project = example("reviews").with_model(&model);
        project.run(COMPLAINT).paused();
        assert_eq!(project.answer(true).done()["reply"], "We will replace the lid.");
        let [request] = &model.requests()[..] else { panic!("the model was not asked exactly once") };
        assert_mentions(&request.body, &["two-year warranty", "the lid cracked"]);
    }

    #[test]
    fn a_model_that_fails_is_not_taken_for_no_model() {
        let model = Server::new(|_| Reply::status(401, r#"{"error": {"message": "bad key"}}"#));
        example("reviews").with_model(&model).run(COMPLAINT).failed("node", &["401"]);
    }
}

mod approval {
    use super::*;

    fn request(content: &str) -> Value {
        json!({"messages": {"id": "q-17", "role": "user", "content": content}})
    }

    #[test]
    fn the_corrected_day_is_asked_about_and_booked_once() {
        let project = example("approval");
        let mut server = Process::start(project.program("node").arg("server.mjs").env("BOOKING_PORT", "0"));
        let port: String = server.line().unwrap().rsplit(':').next().unwrap().matches(char::is_numeric).collect();
        let project = project.with_env("BOOKING_PORT", &port);

        let (input, context) = (request("My sofa, on Wednesday.").to_string(), format!(r#"{{"port": {port}}}"#));
        assert_eq!(
            project.exec("run", &["--input", &input, "--context", &context]).paused()[0]["value"]["day"],
            "Wednesday"
        );
        project.update(request("My sofa, on Friday, not Wednesday.")).ok();
        assert_eq!(project.resume().paused()[0]["value"]["day"], "Friday");
        let state = project.answer(true).done();
        assert_eq!(pluck(&state["messages"], "role"), json!(["user", "assistant"]));
        assert_mentions(text(&state["messages"][1]["content"]), &["booked for Friday"]);

        project.resume().done();
        assert_mentions(&server.line().unwrap(), &["booked", r#""day":"Friday""#]);
        assert_eq!(server.kill().stdout.matches(r#""id":2"#).count(), 0);
    }

    #[test]
    fn nothing_is_booked_without_a_day_and_an_approval() {
        let project = example("approval");
        let vague = project.run(request("Whenever suits you.")).done();
        assert_mentions(text(&vague["messages"][1]["content"]), &["Which day"]);
        project.run(json!({"messages": {"role": "user", "content": "monday"}})).paused();
        project.answer(false).done();
        assert_eq!(project.steps(), "propose | propose");
    }

    #[test]
    fn a_model_reads_the_day_and_a_resume_does_not_ask_it_again() {
        let model = model_saying("Tuesday");
        let project = example("approval").with_model(&model);
        assert_eq!(project.run(request("The day after Monday.")).paused()[0]["value"]["day"], "Tuesday");
        project.answer(false).done();
        assert_eq!(model.requests().len(), 1);
    }
}

mod dual_track {
    use super::*;

    const QUESTION: &str = r#"{"question": "Is a heat pump worth it? We burn oil."}"#;

    #[test]
    fn both_tracks_share_one_retrieval_and_meet_once() {
        let project = example("dual-track");
        let state = project.run(QUESTION).done();
        assert_eq!(project.steps(), "rewrite | retrieve | follow_up research | research | research | report | answer");
        assert_eq!(state["follow_up"], "Could you tell me roughly when your home was built?");
        assert!(items(&state["evidence"]).iter().all(|id| !items(&state["documents"]).contains(id)));
        assert_mentions(text(&state["answer"]), &["Heat pumps", "Radiators", text(&state["follow_up"])]);

        let unrelated = project.run(json!({"question": "Who wrote Emma?"})).done();
        assert_eq!(unrelated["evidence"], json!([]));
        assert_mentions(text(&unrelated["report"]), &["found nothing"]);
    }

    #[test]
    fn the_follow_up_arrives_while_the_research_goes_on() {
        let project = example("dual-track");
        project.edit("graph.toml", "latency_ms = 400", "latency_ms = 500_000");
        let mut run = project.stream(QUESTION);
        assert_mentions(text(&run.event("update", "follow_up")["data"]["follow_up"]), &["Could you tell me"]);
        run.kill();
        assert_eq!(project.state()["rounds"], 0);
    }

    #[test]
    fn a_failure_in_any_round_keeps_the_follow_up() {
        for round in 1..=3 {
            let project = example("dual-track");
            let context = json!({ "fail_in_round": round }).to_string();
            project.exec("run", &["--input", QUESTION, "--context", &context]).failed("node", &["archive is down"]);
            assert_mentions(text(&project.state()["follow_up"]), &["Could you tell me"]);

            project.edit("nodes.ts", "ctx.context.fail_in_round === round", "false");
            let resumed = project.exec("resume", &["--stream"]);
            assert_eq!(resumed.done()["rounds"], 3);
            assert!(!items(&pluck(&resumed.events("update"), "node")).contains(&json!("ask")));
        }
    }

    #[test]
    fn a_model_writes_both_tracks() {
        let model = model_saying("Words.");
        assert_eq!(example("dual-track").with_model(&model).run(QUESTION).done()["answer"], "Words.\n\nWords.");
        assert_eq!(model.requests().len(), 2);
    }
}

#[test]
fn map_reduce_reports_on_files_in_their_order() {
    let project = example("map-reduce").with("é x.txt", "\u{feff}Crème brûlée.\r\nMore crème!\r\n").with("empty", "");
    let files = ["texts/willow.txt", "texts/tides.txt", "é x.txt", "empty"];
    let input = Process::start(project.program("node").arg("input.mjs").args(files)).finish().ok();
    let state = project.run(&input).done();
    let report = &state["report"];
    assert_eq!(pluck(report, "name"), json!(files));
    assert_mentions(&report[0]["keywords"].to_string(), &["willow", "rods"]);
    assert_mentions(text(&report[1]["summary"]), &["tide"]);
    assert_eq!(
        report[2],
        json!({"name": "é x.txt", "words": 4, "summary": "Crème brûlée.", "keywords": ["crème", "brûlée"]})
    );
    assert_eq!(state["words"], items(report).iter().map(|file| file["words"].as_u64().unwrap()).sum::<u64>());

    assert_eq!(project.run(&input).done(), state);
    assert_eq!(project.run("{}").done(), json!({"words": 0, "report": []}));
}

#[test]
fn polyglot_untangles_a_trip() {
    let project = example("polyglot");
    let cities = project.exec("run", &["--input", "@input.json"]).done();
    assert_mentions(text(&cities["itinerary"]), &["1. Paris to", "München", "Brussels, Grand-Place"]);

    // The corners of a square with sides of one degree, listed crosswise.
    let square = "name,latitude,longitude\r\nA,0,0\r\nC,1,1\r\nB,0,1\r\nD,1,0\r\n";
    assert_mentions(text(&project.run(json!({ "csv": square })).done()["itinerary"]), &["In all: 445 km"]);
    project.run(json!({"csv": "name,latitude,longitude\nA,0,0\nB,north,1"})).failed("node", &["line 3 of the CSV"]);
}

#[test]
fn the_agent_converts_keeps_an_approved_note_and_recalls_it_in_another_thread() {
    let (marathon, nonsense) =
        (r#"{"amount": 26.2, "from": "mi", "to": "km"}"#, r#"{"amount": 1, "from": "kg", "to": "m"}"#);
    let model = scripted([
        calls(&[("convert", marathon), ("convert", nonsense)]),
        calls(&[("remember", r#"{"topic": "marathon", "note": "42 km"}"#)]),
        says("About 42 km."),
        calls(&[("recall", "")]),
        says("A marathon is 42 km."),
    ]);
    let project = example("agent").with_model(&model).with_env("MODEL_KEY", "");
    assert_eq!(project.run(user("How far is 26.2 miles?")).paused()[0]["value"]["tool"], "remember");
    let said = pluck(&project.answer(true).done()["messages"], "content");
    assert_eq!((text(&said[2]), text(&said[5])), ("42.1648 km", "Noted."));
    assert_mentions(text(&said[3]), &["kg cannot be converted to m"]);

    let recalled = project.on("later").run(user("What is in my notes?")).done();
    assert_eq!(recalled["messages"][2]["content"], r#"{"marathon":"42 km"}"#);
    assert_eq!(model.requests()[0].header("authorization"), None);
    project.osier(&["check", "local"]).exits(0);
}

#[test]
fn the_supervisor_delegates_waits_for_a_refund_and_hands_over_to_the_technician() {
    // The sub-agents ask at the same time, so a reply depends on who asks and on the last message.
    let model = Server::new(|request| {
        let said = pluck(&sent(request), "content");
        let (system, last) = (text(&said[0]), text(items(&said).last().unwrap()));
        match last {
            "Refund 1001, and where is 1002?" => {
                calls(&[("refunds", r#"{"task": "Refund 1001"}"#), ("orders", r#"{"task": "Find 1002"}"#)])
            }
            "Refund 1001" => calls(&[("refund", r#"{"order": 1001}"#)]),
            "Find 1002" => calls(&[("find_order", r#"{"order": 1002}"#)]),
            "My lamp is dark." => calls(&[("to_technician", "")]),
            _ if system.contains("one sentence") => says(last),
            _ if system.contains("product working") => says("Is it plugged in?"),
            _ => says("Anything else?"),
        }
    });
    let project = example("supervisor").with_model(&model);
    assert_eq!(project.run(user("Refund 1001, and where is 1002?")).paused()[0]["value"]["tool"], "refund");
    let state = project.answer(true).done();
    assert_mentions(text(&state["messages"][2]["content"]), &[r#""euros":35"#]);
    assert_mentions(text(&state["messages"][3]["content"]), &["on its way"]);
    assert_eq!((&state["refunded"], model.requests().len()), (&json!([1001]), 6));

    project.run(user("My lamp is dark.")).done();
    project.run(user("Yes.")).done();
    let steps = "supervisor | refunds orders | supervisor | supervisor | to_technician | technician | technician";
    assert_eq!(project.steps(), steps);
    assert!(!project.osier(&["check", "."]).exits(0).stdout.contains("no edge leads"));
}
