//! `HTTP_PROXY` and its like. The proxy is a loopback server that answers in the origin's place.

use crate::support::model::{MODELS, says, scripted};
use crate::support::{Project, Reply, Server, json};

fn through(proxy: &Server, project: Project) -> Project {
    let url = proxy.url().replace("//", "//ada:hunter2@");
    let unset = ["ALL_PROXY", "all_proxy", "http_proxy", "https_proxy", "no_proxy"];
    let project = unset.iter().fold(project, |project, name| project.with_env(name, ""));
    project.with_env("HTTP_PROXY", &url).with_env("HTTPS_PROXY", &url).with_env("NO_PROXY", "")
}

/// A node that calls `function` of `ctx` with the state's `request`.
fn calling(function: &str, rest: &str) -> Project {
    let project = Project::new(
        &format!("start = 'a'\nstate = {{ request = 'replace', reply = 'replace' }}\n[nodes.a]\n{rest}"),
        &format!("export const a = async (state, ctx) => ({{ reply: await ctx.{function}(state.request) }});"),
    );
    // Build tools may have to be downloaded, which the test's proxy cannot do.
    project.osier(&["check", "."]).exits(0);
    project
}

#[test]
fn a_hosted_model_is_reached_through_the_proxy_and_a_local_one_directly() {
    let proxy = scripted([says("from afar")]);
    let local = scripted([says("from here")]);
    let project = through(&proxy, calling("chat", &format!("allow.models = ['default']{MODELS}")).with_model(&local));
    let input = json!({"request": {"messages": [{"role": "user", "content": "hello"}]}});
    assert_eq!(project.run(&input).done()["reply"]["content"], "from here");
    assert!(proxy.requests().is_empty());

    let hosted = project.with_env("MODEL_URL", "http://model.invalid/v1");
    assert_eq!(hosted.run(&input).done()["reply"]["content"], "from afar");
    assert_eq!(proxy.requests()[0].path, "http://model.invalid/v1/chat/completions");
}

#[test]
fn grants_hold_through_a_proxy() {
    let proxy =
        Server::new(|request| if request.method == "CONNECT" { Reply::status(403, "") } else { Reply::ok("hi") });
    // A label of over 63 bytes fails to resolve without any query being sent.
    let unresolvable = format!("http://{}.invalid", "a".repeat(64));
    let grants = format!(
        "allow.http = ['{unresolvable}', {{ url = 'http://api.invalid/v1', private = true }}, \
         {{ url = 'https://api.invalid', private = true }}]"
    );
    let project = through(&proxy, calling("http", &grants));
    let get = |url: &str| project.run(json!({"request": {"url": url, "headers": {"proxy-authorization": "mine"}}}));

    get("http://api.invalid/admin").failed("denied", &["allow.http"]);
    get(&unresolvable).failed("node", &["cannot be checked for a private address", "`private = true`"]);
    assert!(proxy.requests().is_empty());

    assert_eq!(get("http://api.invalid/v1/a").done()["reply"]["body"], "hi");
    get("https://api.invalid/").failed("node", &["could not be sent", "tunnel"]);
    let [plain, tunnel] = &proxy.requests()[..] else { panic!("{:?}", proxy.requests()) };
    assert_eq!(plain.path, "http://api.invalid/v1/a");
    assert_eq!((tunnel.method.as_str(), tunnel.path.as_str()), ("CONNECT", "api.invalid:443"));
    for request in [plain, tunnel] {
        assert_eq!(request.header("proxy-authorization"), Some("Basic YWRhOmh1bnRlcjI="));
    }

    let exempt = project.clone().with_env("NO_PROXY", ".invalid").run(json!({"request": {"url": unresolvable}}));
    exempt.failed("node", &["could not be sent: failed to lookup"]);
}
