//! A server with one async worker, beside a graph that would keep it.

use super::component;
use crate::support::*;

const FOREVER: &str = "limits = { cpu = '1h', timeout = '1h' }";
const NODES: &str = "
    export const healthy = () => ({ n: 1 });
    export const write = () => ({ best: 1 });
    export const read = (state) => void state.best;
    export const count = (state, ctx) => { for (;;) ctx.count('list'); };
    export const spin = () => { for (;;); };
    export const split = () => ({ list: Array(200).fill(0) });
    export function always() { for (;;); }
    export function onSecond(current, write) { while (current); return write; }";

/// Starts two runs of the graph `neighbour`, and shows that the server answers and runs another before they end.
fn check(neighbour: &str, input: Value, wasm: &[u8]) {
    let project = Project::empty()
        .with("nodes.js", NODES)
        .with("node.wasm", wasm)
        .with("healthy.toml", "name = 'healthy'\nstart = 'a'\nstate.n = 'sum'\nnodes.a.run = 'nodes.js#healthy'")
        .with("neighbour.toml", format!("name = 'neighbour'\n{neighbour}"))
        .with_env("TOKIO_WORKER_THREADS", "1");
    let server = project.serve(&["healthy.toml", "neighbour.toml"]);
    let runs = ["first", "second"].map(|thread| {
        let body = json!({ "assistant_id": "neighbour", "input": input, "if_not_exists": "create" });
        let run = server.request("POST", &format!("/threads/{thread}/runs"), &body);
        format!("/threads/{thread}/runs/{}", text(&run["run_id"]))
    });
    for n in 1..=30 {
        server.get("/ok");
        let body = json!({ "assistant_id": "healthy", "input": {}, "if_not_exists": "create" });
        assert_eq!(server.request("POST", "/threads/healthy/runs/wait", &body), json!({ "n": n }));
    }
    for run in runs {
        let run = server.get(&run);
        assert!(["pending", "running"].contains(&text(&run["status"])), "{run}");
    }
}

#[test]
fn a_spinning_reducer_holds_up_nobody() {
    let graph = "start = 'a'\nstate.best = 'nodes.js#always'\nnodes.a.run = 'nodes.js#write'";
    check(graph, json!({}), &[]);
    check(graph, json!({ "best": 1 }), &[]);
}

/// The early task's read folds two writes under the scheduler's lock, which `count` keeps asking for.
#[test]
fn nor_do_the_tasks_that_wait_for_it() {
    let graph = format!(
        "start = ['a', 'b', 'count']
         schedule = 'eager'
         state = {{ best = 'nodes.js#onSecond', list = 'append' }}
         nodes.a = {{ run = 'nodes.js#write', writes = ['best'], next = 'read' }}
         nodes.b = {{ run = 'nodes.js#write', writes = ['best'] }}
         nodes.count = {{ run = 'nodes.js#count', writes = [], {FOREVER} }}
         nodes.read = {{ run = 'nodes.js#read' }}"
    );
    check(&graph, json!({}), &[]);
}

#[test]
fn nor_do_host_calls_with_no_loop_between_them() {
    // Each call parses 8 MiB of spaces around a digit.
    let pad = "(drop (memory.grow (i32.const 128)))
               (memory.fill (i32.const 65536) (i32.const 32) (i32.const 8388608))
               (i32.store8 (i32.const 65536) (i32.const 49))";
    let calls = "(call $emit (i32.const 65536) (i32.const 8388608))".repeat(10_000);
    let graph = format!("start = 'a'\nnodes.a = {{ run = 'node.wasm', reads = [], writes = [], {FOREVER} }}");
    check(&graph, json!({}), &component("", &format!("{pad}{calls}")));
}

#[test]
fn nor_does_a_fan_out_of_spinners() {
    let graph = format!(
        "start = 'split'
         state.list = 'replace'
         nodes.split = {{ run = 'nodes.js#split', route = [{{ to = 'spin', each = 'state.list' }}] }}
         nodes.spin = {{ run = 'nodes.js#spin', {FOREVER} }}"
    );
    check(&graph, json!({}), &[]);
}

#[test]
fn nor_does_a_route_that_its_input_makes_long() {
    let graph = "start = 'a'
         state = { list = 'replace', n = 'sum' }
         [nodes.a]
         run = 'nodes.js#healthy'
         route = [{ when = 'state.list.all(x, state.list.all(y, x == y))', to = 'end' }, { to = 'end' }]";
    check(graph, json!({ "list": vec![0; 50_000] }), &[]);
}
