//! The C and Go examples, built by their own scripts. `scripts/test` installs the compilers.

use std::env;

use crate::examples::example;
use crate::support::{Process, Project, Reply, Server, json, repository};

fn built(name: &str) -> Project {
    let project = example(name);
    let tools = [".tools/go/bin", ".tools/node_modules/.bin"].map(repository);
    let path = env::join_paths(tools.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut build = project.program("sh");
    Process::start(build.arg("build.sh").env("PATH", path).env("WIT", repository("wit"))).finish().exits(0);
    project
}

#[test]
fn a_c_node_reads_state_prints_and_fails() {
    let project = built("c");
    let outcome = project.run(json!({ "n": 27 }));
    assert_eq!(outcome.done(), json!({ "n": 1, "steps": 111, "peak": 9232 }));
    outcome.mentions(&["27 -> 82"]);
    project.on("unset").run("{}").failed("node", &["`n` is unset"]);
    project.on("huge").run(json!({ "n": u64::MAX })).failed("node", &["64 bits"]);
}

#[test]
fn a_go_node_overlaps_its_calls_within_its_grant() {
    let together = std::sync::Barrier::new(2);
    let site = Server::new(move |request| {
        together.wait();
        match &*request.path {
            "/" => Reply::ok(format!("<title>Saule &amp; 柳</title>{}", " ".repeat(1 << 20))),
            _ => Reply::status(404, ""),
        }
    });
    let project = built("go").with_env("SITE", site.url());
    let [home, gone] = ["/", "/gone"].map(|path| format!("{}{path}", site.url()));
    assert_eq!(
        project.run(json!({ "urls": [home, gone] })).done()["pages"],
        json!([{ "url": home, "status": 200, "title": "Saule & 柳" }, { "url": gone, "status": 404, "title": "" }])
    );

    let elsewhere = Server::counting();
    project.on("denied").run(json!({ "urls": [elsewhere.url()] })).failed("denied", &["allow.http"]);
    assert!(elsewhere.requests().is_empty());
}
