//! The keys of a `[models]` entry: `headers`, `options`, `rate_limit` and `fallback`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::support::model::{KEY, MODELS, PATH, begins, says, scripted};
use crate::support::providers::{Api, Turn};
use crate::support::{Project, Reply, Server, json, pluck};

const NODES: &str = r#"export const a = async (_, ctx) =>
    ({ log: [await ctx.chat({ messages: [{ role: "user", content: "hello" }], temperature: 1, max_tokens: 9 })] });"#;

/// `settings` follow those of `[models.default]`.
fn project(model: &Server, settings: &str) -> Project {
    let graph = "start = 'a'\nstate.log = 'append'\n[nodes.a]\nrun = 'nodes.js#a'\nallow.models = ['default']";
    Project::new(&format!("{graph}{MODELS}\n{settings}"), NODES).with_model(model)
}

fn spare(name: &str, api: Api, model: &Server) -> String {
    format!(
        "[models.{name}]\napi = '{}'\nurl = '{}/v1'\nmodel = 'scripted'\nkey = '${{MODEL_KEY}}'\n",
        api.name(),
        model.url()
    )
}

fn busy() -> Server {
    Server::new(|_| Reply::status(503, "busy").header("retry-after", "60"))
}

#[test]
fn headers_are_sent_and_their_secrets_do_not_come_back() {
    let model = Server::new(|request| says(&format!("{} for {}", request.header("api-key").unwrap(), "project-one")));
    let project =
        project(&model, "headers = { api-key = '${AZURE_KEY}', x-team = 'project-one', x-none = '${NONE:-}' }");
    project.edit("graph.toml", r#"key = "${MODEL_KEY}""#, "");
    project.run("{}").failed("node", &["models.default.headers.api-key", "`AZURE_KEY` is not set"]);
    assert_eq!(project.with_env("AZURE_KEY", KEY).run("{}").done()["log"][0]["content"], "[redacted] for project-one");
    let request = &model.requests()[0];
    let sent = ["api-key", "x-team", "x-none", "authorization"].map(|name| request.header(name));
    assert_eq!(sent, [Some(KEY), Some("project-one"), None, None]);
}

#[test]
fn any_header_that_may_be_secret_is_kept_out_of_errors_but_only_credentials_out_of_replies() {
    let headers = "headers = { cookie = 'id=biscuit', x-password = 'sesame-seed', x-title = '${APP}' }";
    let model = Server::new(|_| Reply::status(400, "id=biscuit sesame-seed Monday"));
    project(&model, headers).with_env("APP", "Monday").run("{}").failed("node", &["[redacted] [redacted] [redacted]"]);
    let model = scripted([says("id=biscuit on Monday")]);
    let state = project(&model, headers).with_env("APP", "Monday").run("{}").done();
    assert_eq!(state["log"][0]["content"], "[redacted] on Monday");
}

#[test]
fn only_the_graph_file_can_name_models_for_a_gateway_to_ask() {
    let model = scripted([says("hi")]);
    let project = project(&model, "options.models = ['spare']");
    project.run("{}").done();
    assert_eq!(model.requests()[0].json()["models"], json!(["spare"]));
    project.edit("nodes.js", "temperature: 1", "models: ['large']");
    project.run("{}").failed("node", &["`models` can only be in a model's `options`"]);
}

#[test]
fn a_librarys_request_gets_the_headers_and_the_key_where_it_put_one() {
    let model = Server::new(|_| Reply::ok("{}"));
    let project = project(&model, "api = 'anthropic'\nheaders.x-team = 'one'");
    let nodes = r#"export async function a() {
        for (const headers of [{ authorization: "Bearer none" }, { "x-api-key": "none" }])
          await fetch("URL/v1/messages", { method: "POST", headers, body: '{"model": "scripted"}' });
    }"#;
    project.write("nodes.js", nodes.replace("URL", model.url()));
    project.run("{}").done();
    let requests = model.requests();
    let sent = [0, 1].map(|n| ["authorization", "x-api-key", "x-team"].map(|name| requests[n].header(name)));
    assert_eq!(sent, [[Some(&*format!("Bearer {KEY}")), None, Some("one")], [None, Some(KEY), Some("one")]]);
}

#[test]
fn options_are_defaults_that_a_request_overrides() {
    let model = scripted([says("hi")]);
    project(&model, "options = { temperature = 0, top_p = 0.5, max_completion_tokens = 99 }").run("{}").done();
    let sent = model.requests()[0].json();
    let fields = ["temperature", "top_p", "max_tokens", "max_completion_tokens"].map(|name| &sent[name]);
    assert_eq!(json!(fields), json!([1, 0.5, 9, null]));
}

#[test]
fn a_rate_limit_is_shared_by_all_runs() {
    static ARRIVALS: Mutex<Vec<Instant>> = Mutex::new(Vec::new());
    let model = Server::new(|_| {
        ARRIVALS.lock().unwrap().push(Instant::now());
        says("hi")
    });
    let project = project(&model, "rate_limit = { requests = 2, per = '700ms' }");
    let served = project.serve(&["."]);
    let assistant = served.request("POST", "/assistants/search", &json!({}))[0]["assistant_id"].take();
    let began = Instant::now();
    for _ in 0..5 {
        served.request("POST", "/runs", &json!({"assistant_id": assistant, "input": {}}));
    }
    crate::support::eventually("five requests arrive", || ARRIVALS.lock().unwrap().len() == 5);
    let arrivals = ARRIVALS.lock().unwrap();
    assert_eq!(arrivals.len(), 5);
    for (periods, arrival) in [0, 0, 1, 1, 2].into_iter().zip(arrivals.iter()) {
        assert!(*arrival - began >= Duration::from_millis(700) * periods, "{arrivals:?}");
    }
}

#[test]
fn fallbacks_are_asked_in_order_each_in_its_own_api() {
    let (first, second, third) = (busy(), busy(), Api::Anthropic.serve(|_| Turn::says("hi")));
    let (second_entry, third_entry) = (spare("second", Api::Gemini, &second), spare("third", Api::Anthropic, &third));
    let settings =
        format!("options.seed = 1\nfallback = 'second'\n{second_entry}fallback = ['default', 'third']\n{third_entry}");
    let project = project(&first, &settings);
    let reply = project.run("{}").done()["log"][0].take();
    assert_eq!([&reply["content"], &reply["model"]], ["hi", "third"]);
    assert_eq!([&first, &second, &third].map(|model| model.requests().len()), [1, 1, 1]);
}

#[test]
fn a_fallback_covers_an_outage_or_a_full_context_and_never_a_mistake() {
    let too_long = Reply::status(400, json!({"error": {"code": "context_length_exceeded", "message": "too long"}}));
    let model = scripted([begins("It is "), too_long, Reply::status(401, "bad key"), Reply::hang_up()]);
    let other = scripted([says("one"), says("two"), Reply::status(404, "gone")]);
    let project = project(&model, &format!("fallback = ['other']\n{}", spare("other", Api::Chat, &other)));
    let run = project.stream("{}").finish();
    assert_eq!(pluck(&run.events("token"), "reply"), json!([null, null, 1]));
    assert_eq!(pluck(&project.run("{}").done()["log"], "content"), json!(["one", "two"]));
    project.run("{}").failed("node", &["401"]);
    project.resume().failed("node", &["model `default`", "cannot be reached", "model `other`", "[status 404, code"]);
    assert_eq!(other.count(PATH), 3);
}

#[test]
fn check_shows_every_model_that_gets_a_nodes_data() {
    let model = scripted([]);
    let spare = spare("spare", Api::ALL[0], &model);
    let project = project(&model, &format!("fallback = 'spare'\n{spare}[memory.index]\nmodel = 'spare'"));
    project.edit("graph.toml", "allow.models", "allow.memory = ['notes']\nallow.models");
    project.osier(&["check", "."]).exits(0).mentions(&["model default (then spare)", "model spare (for memory)"]);
}

#[test]
fn each_bad_key_is_named() {
    let model = scripted([]);
    let cases = [
        ("fallback = 'defalt'", "did you mean `default`"),
        ("fallback = ['default']", "falls back on itself"),
        ("api = 'claude'", "anthropic"),
        ("options.model = 'other'", "`model` cannot have a default"),
        ("rate_limit = { requests = 0, per = '1s' }", "a whole number above 0"),
    ];
    for (setting, words) in cases {
        project(&model, setting).osier(&["check", "."]).mentions(&[words]);
    }
}
