//! Standard WASI leads to the same grants, journal and log as `ctx`.

use super::stranger;
use crate::support::{Project, Reply, Server, json, pluck};

const SECRET: &str = "hunter2-hunter2";

/// A node that is granted the server's `/api`, and sends its request to `path`.
fn requesting(function: &str, server: &Server, path: &str) -> Project {
    let grant = r#"allow.http = [{ url = "${SERVER}/api", headers = { Authorization = "Bearer ${KEY}" } }]"#;
    let settings = format!("{grant}\nconfig.url = '{}{path}'", server.url());
    stranger(function, &settings).with_server(server).with_env("KEY", SECRET)
}

#[test]
fn a_request_passes_the_same_grant_check() {
    let server = Server::counting();
    for path in ["/", "/apiary", "/api/../admin", "/api/%2e%2e/admin"] {
        requesting("wasi_get", &server, path).run("{}").failed("denied", &["not granted", "allow.http"]);
    }
    assert!(server.requests().is_empty());
    assert_eq!(requesting("wasi_get", &server, "/api/a?b").run("{}").done()["found"], json!(["1"]));
    assert_eq!(server.count("/api/a?b"), 1);
}

#[test]
fn a_secret_can_be_neither_read_nor_overridden() {
    let server = Server::new(|request| Reply::ok(request.header("authorization").unwrap()));
    let project = requesting("wasi_get", &server, "/api");
    assert_eq!(project.run("{}").done()["found"], json!(["Bearer [redacted]"]));
    let sent: Vec<_> = server.requests()[0].headers.get_all("authorization").into_iter().cloned().collect();
    assert_eq!(sent, [format!("Bearer {SECRET}").as_str()]);
    assert!(!String::from_utf8_lossy(&project.stored_bytes()).contains(SECRET));
}

#[test]
fn a_post_its_clocks_and_its_randomness_replay_after_a_pause() {
    let server = Server::counting();
    let project = requesting("wasi_book", &server, "/api");
    project.run("{}").paused();
    let found = project.answer(true).done()["found"].take();
    let [post] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(found, json!([post.json(), "1", true]));
    assert!(post.method == "POST" && post.header("idempotency-key").is_some(), "{post:?}");

    project.on("fresh").run("{}").paused();
    let (first, fresh) = (post.json(), server.requests()[1].json());
    for field in ["monotonic", "random", "insecure", "seed"] {
        assert_ne!(first[field], fresh[field], "{field}");
    }
    assert!(first["seconds"].as_u64() > Some(1_700_000_000), "{first}");
}

#[test]
fn a_post_of_unknown_outcome_waits_for_a_decision() {
    let server = Server::new(|request| if request.nth == 1 { Reply::hang_up() } else { Reply::ok("booked") });
    let project = requesting("wasi_book", &server, "/api");
    project.run("{}").paused();
    assert_eq!(server.count("/api"), 1);
    assert_eq!(pluck(&project.answer(r#""retry""#).paused(), "value"), json!(["keep it?"]));
    assert_eq!(project.answer(true).done()["found"][1], "booked");
    let [first, second] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((&first.body, first.header("idempotency-key")), (&second.body, second.header("idempotency-key")));
}

#[test]
fn prints_become_the_tasks_log_line_by_line() {
    let outcome = stranger("wasi_print", "").stream("{}").finish();
    assert_eq!(pluck(&outcome.events("log"), "data"), json!(["aside \u{fffd}", "one, two", "unfinished"]));
    outcome.done();
}
