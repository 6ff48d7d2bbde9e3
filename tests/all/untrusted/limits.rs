//! The limits on time, and those default limits that no misbehaving case reaches.

use std::fs::File;
use std::time::{Duration, Instant};

use super::{component, open, prebuilt, stranger};
use crate::support::{Reply, Server, json};

#[test]
fn a_spin_a_sleep_and_a_stalled_request_each_stop_at_their_limit() {
    let (server, gate) = Server::gated();
    let spin = component("", "(loop (br 0))");
    let waiting = format!("limits.timeout = '1s'\nallow.http = ['{0}']\nconfig.url = '{0}/gate'", server.url());
    let spins = ["cpu", "timeout"].map(|limit| (limit, prebuilt(&spin, &format!("limits.{limit} = '1s'"))));
    let waits = ["nap", "wasi_nap", "get", "wasi_get"].map(|function| ("timeout", stranger(function, &waiting)));
    for (limit, project) in spins.into_iter().chain(waits) {
        project.osier(&["check", "."]).exits(0);
        let began = Instant::now();
        project.run("{}").failed("limit", &[&format!("{limit} limit of 1s"), &format!("raise `limits.{limit}`")]);
        assert!(began.elapsed() >= Duration::from_secs(1));
    }
    gate.open();
}

#[test]
fn by_default_a_task_has_ten_seconds_of_cpu_and_ten_minutes_in_all() {
    let project = prebuilt(&component("", "(loop (br 0))"), "");
    project.run("{}").failed("limit", &["cpu limit of 10s"]);
    let runtime = open(&project);
    let graph = runtime.graph();
    assert_eq!(graph.node(graph.node_id("a").unwrap()).limits.timeout, Duration::from_secs(600));
}

#[test]
fn an_input_a_response_and_a_component_that_are_too_large_are_refused() {
    let server = Server::new(|_| Reply::ok("x".repeat(17 << 20)));
    let project = stranger("wasi_get", &format!("allow.http = ['{0}']\nconfig.url = '{0}/'", server.url()));
    project.run("{}").failed("limit", &["body size limit of 16 MiB"]);

    project.write("input.json", json!({ "text": "x".repeat(16 << 20) }).to_string());
    project.on("input").run("@input.json").refused("input", &["limit of 16 MiB"]);

    File::create(project.path("node.wasm")).unwrap().set_len((256 << 20) + 1).unwrap();
    project.on("component").run("{}").refused("graph", &["size limit of 256 MiB"]);
}
