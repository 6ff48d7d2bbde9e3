//! Interrupts, answers and breakpoints. Each command is a new process, so each resume follows a restart.

use crate::support::*;

const ASKING: &str = r#"
    export const ask = (_, ctx) => ({ log: [ctx.interrupt(ctx.input ?? "sure?")] });
    export const twice = (_, ctx) => ({ log: [ctx.interrupt("again?"), ctx.interrupt("again?")] });
    export function stubborn(_, ctx) {
      try { return { log: [ctx.interrupt("sure?")] }; } catch { return { log: ["caught"] }; }
    }"#;

fn single(function: &str) -> Project {
    Project::new(&format!("start = '{function}'\nstate.log = 'append'\nnodes.{function} = {{}}"), ASKING)
}

fn three_questions() -> (Project, Value) {
    let graph = "start = [{ to = 'ask', each = \"['x', 'y', 'z']\" }]\nstate.log = 'append'\nnodes.ask = {}";
    let project = Project::new(graph, ASKING);
    let interrupts = project.run("{}").paused();
    assert_eq!(pluck(&interrupts, "value"), json!(["x", "y", "z"]));
    (project, interrupts)
}

#[test]
fn any_json_is_an_answer() {
    let project = single("ask");
    for answer in [json!(null), json!(false), json!(0), json!(""), json!(-1), json!({ "a": [] })] {
        let project = project.on(format!("answer {answer}"));
        assert_eq!(pluck(&project.run("{}").paused(), "node"), json!(["ask"]));
        assert_eq!(project.answer(&answer).done()["log"], json!([answer]));
    }
}

#[test]
fn parallel_questions_each_get_their_own_answer() {
    let (project, interrupts) = three_questions();
    assert_eq!(project.answer_to(&interrupts[2], 3).paused(), json!([interrupts[0], interrupts[1]]));
    assert_eq!(project.answer_to(&interrupts[1], 2).paused(), json!([interrupts[0]]));
    assert_eq!(project.answer_to(&interrupts[0], 1).done()["log"], json!([1, 2, 3]));
}

#[test]
fn an_answer_that_names_no_pending_question_is_refused_with_the_ids() {
    let (project, interrupts) = three_questions();
    let ids: Vec<&str> = items(&interrupts).iter().map(|interrupt| text(&interrupt["id"])).collect();
    let before = project.inspect();
    project.answer(1).refused("input", &ids);
    project.answer_to(&json!({ "id": "nonesuch" }), 1).refused("input", &ids);
    assert_eq!(project.inspect(), before);
}

#[test]
fn one_task_can_ask_the_same_thing_twice() {
    let project = single("twice");
    let first = project.run("{}").paused();
    let second = project.answer(1).paused();
    assert_ne!(first[0]["id"], second[0]["id"]);
    project.answer_to(&first[0], 9).refused("input", &[text(&second[0]["id"])]);
    assert_eq!(project.answer(2).done()["log"], json!([1, 2]));
}

#[test]
fn an_answer_is_not_reused_by_the_next_run() {
    let project = single("ask");
    project.run("{}").paused();
    project.answer(1).done();
    project.run("{}").paused();
    assert_eq!(project.answer(2).done()["log"], json!([1, 2]));
}

#[test]
fn guest_code_cannot_catch_a_pause() {
    let project = single("stubborn");
    project.run("{}").paused();
    assert_eq!(project.answer(true).done()["log"], json!([true]));
}

#[test]
fn resuming_without_an_answer_leaves_the_question_pending() {
    let project = single("ask");
    let interrupts = project.run("{}").paused();
    assert_eq!(project.resume().paused(), interrupts);
    assert_eq!(project.inspect()["interrupts"], interrupts);
}

#[test]
fn a_done_thread_resumes_to_itself_and_takes_no_answer() {
    let project = single("ask");
    project.run("{}").paused();
    let state = project.answer(1).done();
    assert_eq!(project.resume().done(), state);
    project.answer(2).refused("input", &[]);
    assert_eq!(project.steps(), "ask");
}

#[test]
fn new_input_on_a_paused_thread_needs_abandon() {
    let project = single("ask");
    project.run(json!({ "log": ["first"] })).paused();
    project.run(json!({ "log": ["refused"] })).refused("input", &["--abandon"]);
    project.exec("run", &["--abandon", "--input", r#"{"log": ["second"]}"#]).paused();
    assert_eq!(project.answer(1).done()["log"], json!(["first", "second", 1]));
}

#[test]
fn siblings_of_a_paused_task_finish_once_and_show_in_its_state() {
    let project = Project::new(
        "start = ['ask', 'slow']\nstate.log = 'append'\nnodes = { ask = {}, slow = {} }",
        &format!(
            "{ASKING} export async function slow(_, ctx) {{ console.log('working'); await ctx.sleep(50); return {{ log: ['slow'] }}; }}"
        ),
    );
    project.run("{}").mentions(&["working"]).paused();
    let paused = project.inspect();
    assert_eq!((&paused["state"]["log"], &paused["next"]), (&json!(["slow"]), &json!(["ask"])));
    let resumed = project.answer(1);
    assert_eq!(resumed.done()["log"], json!([1, "slow"]));
    assert!(!resumed.stderr.contains("working"), "{resumed}");
}

#[test]
fn breakpoints_stop_before_and_after_a_node() {
    let project = Project::new(
        r#"start = "a"
           state.log = "append"
           nodes = { a = { pause = "before", next = "b" }, b = { pause = "after", next = "c" }, c = {} }"#,
        LOGGERS,
    );
    let stop = |outcome: Outcome| {
        assert_eq!(outcome.paused(), json!([]));
        json!([outcome.json()["state"]["log"], outcome.json()["next"]])
    };
    assert_eq!(stop(project.run("{}")), json!([[], ["a"]]));
    assert_eq!(stop(project.resume()), json!([["a", "b"], ["c"]]));
    assert_eq!(project.resume().done()["log"], json!(["a", "b", "c"]));
}

#[test]
fn a_breakpoint_in_a_loop_stops_each_round_and_survives_an_edit() {
    let project = Project::new(
        r#"start = "a"
           state.log = "append"
           nodes.a = { pause = "before", route = [{ when = "size(state.log) < 3", to = "a" }, { to = "end" }] }"#,
        LOGGERS,
    );
    project.run("{}").paused();
    project.resume().paused();
    project.update(json!({ "log": ["edit"] })).paused();
    assert_eq!(project.resume().done()["log"], json!(["a", "edit", "a"]));
}

#[test]
fn an_update_as_the_paused_node_stands_in_for_it_and_its_join_still_runs_once() {
    let project = Project::new(
        "start = ['ask', 'b']\nstate.log = 'append'\nnodes = { ask.next = 'c', b.next = 'c', c = {} }",
        &format!("{ASKING}{LOGGERS}"),
    );
    project.run("{}").paused();
    let updated = project.exec("update", &["--as-node", "ask", "--delta", r#"{"log": ["by hand"]}"#]);
    assert_eq!((updated.paused(), &updated.json()["next"]), (json!([]), &json!(["c"])));
    assert_eq!(project.resume().done()["log"], json!(["b", "by hand", "c"]));
}

#[test]
fn a_pause_outlives_the_failure_of_a_sibling() {
    let project = Project::new(
        "start = ['ask', 'crash']\nstate.log = 'append'\nnodes = { ask = {}, crash = {} }",
        &format!("{ASKING} export function crash() {{ throw new Error('a bug'); }}"),
    );
    project.run("{}").failed("node", &["a bug"]);
    project.answer(1).failed("node", &["a bug"]);
    project.edit("nodes.js", "throw new Error('a bug');", "");
    assert_eq!(project.resume().done()["log"], json!([1]));
}
