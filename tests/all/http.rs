//! `ctx.http`: each grant beside its denial. Every request goes to a loopback server that the test owns.

use std::sync::Barrier;

use crate::support::*;

const SECRET: &str = "s3cr3t-w1ll0w";

/// A node that makes the request in its input, under `grants`.
fn requesting(server: &Server, grants: &str) -> Project {
    Project::new(
        &format!(
            "start = 'call'\nstate = {{ request = 'replace', response = 'replace' }}\nnodes.call.allow.http = [{grants}]"
        ),
        "export const call = async (state, ctx) => ({ response: await ctx.http(state.request) });",
    )
    .with_server(server)
}

fn get(project: &Project, url: String) -> Outcome {
    project.run(json!({ "request": { "url": url } }))
}

#[test]
fn a_request_and_its_response_arrive_whole() {
    let server = Server::new(|request| Reply::status(418, &request.body).header("x-kind", "teapot"));
    let url = format!("{}/brew?kind=green", server.url());
    let request = json!({ "method": "PUT", "url": url, "headers": { "x-cups": "2" }, "body": "thé 🍵" });
    let response = requesting(&server, "'${SERVER}'").run(json!({ "request": request })).done()["response"].take();
    assert_eq!((&response["status"], &response["body"]), (&json!(418), &json!("thé 🍵")));
    assert_eq!(response["headers"]["x-kind"], "teapot");
    let seen = &server.requests_to("/brew?kind=green")[0];
    assert_eq!((seen.method.as_str(), seen.header("x-cups")), ("PUT", Some("2")));
}

#[test]
fn without_a_grant_nothing_is_sent() {
    let server = Server::counting();
    get(&requesting(&server, ""), server.url().to_owned()).failed("denied", &["allow"]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_grant_covers_whole_normalised_path_segments() {
    let server = Server::counting();
    let project = requesting(&server, "'${SERVER}/v1'");
    let get = |path| get(&project, format!("{}{path}", server.url()));
    for path in ["/", "/v10", "/v1.json", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin", "/admin?/v1"] {
        get(path).failed("denied", &[]);
    }
    for path in ["/v1", "/v1/orders?page=2", "/other/../v1/a"] {
        get(path).done();
    }
    let paths: Vec<_> = server.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/v1", "/v1/orders?page=2", "/v1/a"]);
}

#[test]
fn a_grant_covers_one_origin_and_redirects_are_not_followed() {
    let other = Server::counting();
    let target = other.url().to_owned();
    let server = Server::new(move |_| Reply::status(302, "").header("location", &target));
    let project = requesting(&server, "'${SERVER}'");
    get(&project, other.url().to_owned()).failed("denied", &[]);
    get(&project, other.url().replace("http://", &format!("{}@", server.url()))).failed("node", &["user"]);
    get(&project, server.url().replace("http:", "https:")).failed("denied", &[]);
    assert_eq!(get(&project, server.url().to_owned()).done()["response"]["status"], 302);
    assert_eq!((server.requests().len(), other.requests().len()), (1, 0));
}

fn with_secret(server: &Server) -> Project {
    requesting(server, "{ url = '${SERVER}', headers.Authorization = 'Bearer ${API_KEY}' }")
}

#[test]
fn a_secret_reaches_the_server_and_nothing_else() {
    let server = Server::new(|request| if request.nth == 1 { Reply::hang_up() } else { Reply::ok("fine") });
    let project = with_secret(&server).with_env("API_KEY", SECRET);
    let outcomes = [
        project.stream(json!({ "request": { "method": "POST", "url": server.url() } })).finish(),
        project.answer(json!("retry")),
        project.exec("history", &["--all"]),
        project.exec("explain", &["response"]),
        project.osier(&["check", "."]),
        project.osier(&["draw", "."]),
    ];
    let expected = format!("Bearer {SECRET}");
    assert_eq!(
        server.requests().iter().filter(|request| request.header("authorization") == Some(&expected)).count(),
        2
    );
    for outcome in outcomes {
        assert!(!outcome.exits(0).to_string().contains(SECRET), "{outcome}");
    }
    assert!(!String::from_utf8_lossy(&project.stored_bytes()).contains(SECRET));
}

#[test]
fn a_node_cannot_override_a_secret_header() {
    let server = Server::counting();
    let project = with_secret(&server).with_env("API_KEY", SECRET);
    project.run(json!({ "request": { "url": server.url(), "headers": { "AUTHORIZATION": "mine" } } })).done();
    let headers = &server.requests()[0].headers;
    assert_eq!(headers.get_all("authorization").iter().collect::<Vec<_>>(), [&format!("Bearer {SECRET}")]);
}

#[test]
fn an_unset_variable_is_named_and_nothing_is_sent() {
    let server = Server::counting();
    let outcome = get(&with_secret(&server), server.url().to_owned());
    assert_mentions(text(&outcome.json()["error"]["message"]), &["API_KEY"]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_header_cannot_smuggle_another() {
    let server = Server::counting();
    let request = json!({ "url": server.url(), "headers": { "x-note": "hi\r\nx-admin: yes" } });
    requesting(&server, "'${SERVER}'").run(json!({ "request": request })).failed("node", &["x-note"]);
    assert!(server.requests().is_empty());
}

#[test]
fn an_oversized_body_and_a_stalled_request_name_their_limits() {
    let server = Server::new(|_| Reply::ok("x".repeat(17 << 20)));
    get(&requesting(&server, "'${SERVER}'"), server.url().to_owned()).failed("limit", &["16 MiB"]);

    let (server, _gate) = Server::gated();
    let project = requesting(&server, "'${SERVER}'");
    project.edit("graph.toml", "[nodes.call]", "[nodes.call]\nlimits.timeout = '200ms'");
    get(&project, format!("{}/gate", server.url())).failed("limit", &["timeout"]);
}

#[test]
fn calls_started_together_overlap_in_js_and_rust() {
    for run in ["'nodes.js#gather'".to_owned(), rust_node("gather")] {
        // No request is answered until all three have arrived.
        let all_arrived = Barrier::new(3);
        let server = Server::new(move |request| {
            all_arrived.wait();
            Reply::ok(&request.path)
        });
        let project = Project::new(
            &format!(
                "start = 'gather'\nstate = {{ urls = 'replace', log = 'append' }}
                 nodes.gather = {{ run = {run}, allow.http = ['${{SERVER}}'], limits.timeout = '1m' }}"
            ),
            r#"export async function gather(state, ctx) {
                 const responses = await Promise.all(state.urls.map((url) => ctx.http({ url })));
                 return { log: responses.map((response) => response.body) };
               }"#,
        );
        let paths = ["/x", "/y", "/z"];
        let urls = paths.map(|path| format!("{}{path}", server.url()));
        assert_eq!(project.with_server(&server).run(json!({ "urls": urls })).done()["log"], json!(paths));
    }
}
