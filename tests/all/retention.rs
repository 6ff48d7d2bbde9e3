//! What a server sweeps from its store, and deleting from a store whose disk is full.
//!
//! A thread is made old by setting its time back in the store, so no test waits for a TTL.

use std::time::Duration;

use osier::catalog::{Catalog, Role, Swept};
use osier::graph::{Expiry, Ttl};
use osier::{Run, Runtime};

use crate::support::*;

const DAY_MS: u64 = 86_400_000;

fn keeping(retention: &str) -> Project {
    Project::new(
        &format!(
            "{retention}\nstart = 'a'\nstate = {{ log = 'append', ask = 'replace', n = 'sum', steps = 'replace' }}\n\
             [nodes]\na.next = 'count'\n\
             count.route = [{{ when = 'has(state.steps) && state.n < state.steps', to = 'count' }}, {{ to = 'end' }}]"
        ),
        &format!("{LOGGERS} export const count = (state, ctx) => (state.ask && ctx.interrupt('ok?'), {{ n: 1 }});"),
    )
}

fn age(project: &Project, thread: &str, days: u64) {
    let back = days * DAY_MS;
    project.database.execute(&format!(
        "UPDATE threads SET updated = updated - {back} WHERE name = '{thread}';
         UPDATE thread_ttls SET due = due - {back} WHERE thread = '{thread}'"
    ));
}

fn thread_names(project: &Project) -> Value {
    pluck(&project.osier(&["threads", ".", "--json"]).ok(), "thread")
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

fn open(project: &Project) -> (Runtime, Catalog) {
    let runtime = project.runtime();
    let catalog = runtime.catalog(Role::Sole).unwrap();
    (runtime, catalog)
}

fn sweep(project: &Project) -> Swept {
    let (runtime, catalog) = open(project);
    block_on(catalog.sweeper().sweep(&[runtime])).unwrap()
}

#[test]
fn by_default_a_sweep_keeps_every_thread_and_checkpoint() {
    let project = keeping("");
    project.run("{}").done();
    age(&project, "t", 10_000);
    let before = project.history();
    assert_eq!(sweep(&project), Swept::default());
    assert_eq!(project.history(), before);
}

#[test]
fn threads_that_outlive_their_graphs_ttl_go_with_all_their_rows() {
    let project = keeping("retention.ttl = '30d'");
    project.on("long").run(json!({ "steps": 1200 })).done();
    project.on("paused").run(json!({ "ask": true })).paused();
    project.on("young").run("{}").done();
    project.write("other.toml", "start = 'a'\nstate.log = 'append'\nnodes.a.run = 'nodes.js#a'");
    project.osier(&["run", "other.toml", "--thread", "long"]).exits(0);
    for (thread, days) in [("long", 31), ("paused", 31), ("young", 29)] {
        age(&project, thread, days);
    }
    assert_eq!(sweep(&project), Swept { threads: 2, ..Swept::default() });
    assert_eq!(thread_names(&project), json!(["young"]));
    project.osier(&["state", "other.toml", "--thread", "long"]).exits(0);
    let counts =
        ["checkpoints", "notes", "uses", "files", "dropped_threads"].map(|table| project.database.count(table));
    assert_eq!(counts, [3 + 2, 0, 0, 0, 0]);
}

#[test]
fn a_run_that_ends_no_step_still_puts_off_its_threads_expiry() {
    let project = Project::new(
        "retention.ttl = '30d'\nstart = 'ask'\nnodes.ask = {}",
        "export function ask(_, ctx) { if (ctx.interrupt('ok?')) ctx.interrupt('sure?'); throw new Error('no'); }",
    );
    for thread in ["asks again", "fails", "unanswered"] {
        project.on(thread).run("{}").paused();
        age(&project, thread, 20);
    }
    project.on("asks again").answer(true).paused();
    project.on("fails").answer(false).exits(1);
    for thread in ["asks again", "fails", "unanswered"] {
        age(&project, thread, 20);
    }
    assert_eq!(sweep(&project).threads, 1);
    assert_eq!(project.database.count("threads WHERE name <> 'unanswered'"), 2);
}

#[test]
fn pruning_does_not_put_off_a_threads_expiry() {
    let project = keeping("retention = { ttl = '30d', checkpoints = 1 }");
    project.run("{}").done();
    age(&project, "t", 20);
    assert_eq!(sweep(&project), Swept { checkpoints: 2, ..Swept::default() });
    age(&project, "t", 20);
    assert_eq!(sweep(&project).threads, 1);
}

#[test]
fn a_sweep_goes_through_more_threads_than_fit_a_page() {
    let project = keeping("retention.ttl = '1d'");
    let (runtime, catalog) = open(&project);
    block_on(async {
        for index in 0..250 {
            runtime.run(Run::new(json!({})).thread(format!("t{index}"))).await.unwrap();
        }
        project.database.execute("UPDATE threads SET updated = 7");
        assert_eq!(catalog.sweeper().sweep(&[runtime]).await.unwrap().threads, 250);
    });
    assert_eq!(project.database.count("threads"), 0);
}

#[test]
fn kept_checkpoints_and_keep_latest_leave_a_paused_thread_resumable() {
    for (retention, kept) in [("checkpoints = 2", 2), ("ttl = '1d', strategy = 'keep_latest'", 1)] {
        let project = keeping(&format!("retention = {{ {retention} }}"));
        project.run("{}").done();
        project.run(json!({ "ask": true })).paused();
        age(&project, "t", 2);
        assert_eq!(sweep(&project), Swept { checkpoints: 5 - kept, ..Swept::default() });
        assert_eq!(items(&project.history()).len(), kept);
        assert_eq!(project.answer(true).done()["log"], json!(["a", "a"]));
    }
}

#[test]
fn a_threads_own_ttl_replaces_its_graphs_and_counts_from_its_last_change() {
    let project = keeping("retention.ttl = '30d'");
    let (runtime, catalog) = open(&project);
    let graphs = [runtime];
    block_on(async {
        for (name, days) in [("short", 1), ("long", 90), ("used", 1), ("empty", 1)] {
            let ttl = Ttl { after: Duration::from_millis(days * DAY_MS), expiry: Expiry::Delete };
            catalog.create(name, None, None, json!({}).into(), Some(ttl)).await.unwrap();
            if name != "empty" {
                graphs[0].run(Run::new(json!({})).thread(name)).await.unwrap();
            }
            age(&project, name, 60);
        }
        graphs[0].run(Run::new(json!({})).thread("used")).await.unwrap();
        assert_eq!(catalog.sweeper().sweep(&graphs).await.unwrap().threads, 2);
    });
    assert_eq!((thread_names(&project), project.database.count("thread_ttls")), (json!(["long", "used"]), 2));
}

#[test]
fn a_server_sweeps_by_itself_and_spares_a_thread_whose_run_is_open() {
    let project = keeping("retention.ttl = '30d'");
    let server = project.serve(&["."]);
    for thread in ["old", "queued"] {
        server.request("POST", "/threads", &json!({ "thread_id": thread, "ttl": { "ttl": 60 } }));
        server.request(
            "POST",
            &format!("/threads/{thread}/runs/wait"),
            &json!({ "assistant_id": "graph", "input": {} }),
        );
    }
    let shown = server.get("/threads/old?include=ttl")["ttl"].take();
    assert_eq!((&shown["ttl_minutes"], &shown["strategy"]), (&json!(60.0), &json!("delete")));
    assert_eq!(server.try_request("PATCH", "/threads/old", &json!({ "ttl": { "ttl": -1 } })).0, 422);

    project.database.execute("UPDATE runs SET ending = NULL WHERE thread = 'queued'");
    age(&project, "queued", 31);
    age(&project, "old", 31);
    eventually("the old thread is swept", || server.try_request("GET", "/threads/old", &Value::Null).0 == 404);
    assert_eq!((thread_names(&project), project.database.count("runs")), (json!(["queued"]), 1));
}

#[test]
fn a_thread_that_was_spared_expires_once_its_run_has_gone() {
    let project = keeping("retention.ttl = '30d'");
    let server = project.serve(&["."]);
    for thread in ["spared", "old"] {
        let request = json!({ "assistant_id": "graph", "input": {}, "if_not_exists": "create" });
        server.request("POST", &format!("/threads/{thread}/runs/wait"), &request);
    }
    let later = json!({ "assistant_id": "graph", "input": {}, "after_seconds": 3_600 });
    let run = server.request("POST", "/threads/spared/runs", &later)["run_id"].take();
    let is_gone = |thread: &str| server.try_request("GET", &format!("/threads/{thread}"), &Value::Null).0 == 404;
    age(&project, "spared", 31);
    age(&project, "old", 31);
    eventually("the old thread is swept", || is_gone("old"));
    assert!(!is_gone("spared"));

    let path = format!("/threads/spared/runs/{}/cancel?action=rollback", run.as_str().unwrap());
    assert!(server.try_request("POST", &path, &Value::Null).0 < 300);
    eventually("the spared thread is swept", || is_gone("spared"));
}

#[test]
fn pruning_drops_the_records_of_runs_whose_checkpoints_go() {
    let project = keeping("");
    let server = project.serve(&["."]);
    for _ in 0..3 {
        let request = json!({ "assistant_id": "graph", "input": {}, "if_not_exists": "create" });
        server.request("POST", "/threads/t/runs/wait", &request);
    }
    let runs = server.get("/threads/t/runs");
    project.osier(&["prune", ".", "--keep", "4"]).exits(0);
    assert_eq!(server.get("/threads/t/runs"), json!(items(&runs)[..2]));
}

#[test]
fn expired_memory_and_cached_results_are_swept_in_pieces() {
    let project = Project::new(
        "start = [{ to = 'note', each = 'state.items' }]\nstate.items = 'replace'\n\
         [nodes]\nnote = { allow.memory = ['notes'], next = 'cached' }\ncached.cache.ttl = '1h'",
        "export function note(_, ctx) { ctx.memory.put('notes', `${ctx.input}`, 1, ctx.input ? { ttl: 3600 } : {}); }
         export function cached() {}",
    );
    project.run(json!({ "items": Vec::from_iter(0..1100) })).done();
    let counts = || ["memory", "cache"].map(|table| project.database.count(table));
    sweep(&project);
    assert_eq!(counts(), [1100, 1]);
    project.database.execute("UPDATE memory SET expires = 1 WHERE expires > 0; UPDATE cache SET expires = 1");
    sweep(&project);
    assert_eq!(counts(), [1, 0]);
}

#[test]
fn bad_retention_is_refused() {
    for (retention, word) in
        [("ttl = '0s'", "zero"), ("strategy = 'delete'", "needs a `ttl`"), ("ttl = 30", "duration")]
    {
        keeping(&format!("retention = {{ {retention} }}")).run("{}").refused("graph", &[word]);
    }
    let project = keeping("retention.checkpoints = 1");
    project.write("outer.toml", "start = 'inner'\nnodes.inner.run = 'graph.toml'");
    project.osier(&["check", "outer.toml"]).exits(2).mentions(&["top graph"]);
}

/// Runs `script` with a file system of 64 MiB of its own at `disk`, in which `$OSIER_STORE` is.
fn on_small_disk(script: &str) -> Outcome {
    let project = Project::new(
        "start = 'fill'\nmax_steps = 1_000_000\nstate = { n = 'sum', steps = 'replace', padding = 'replace' }\n\
         nodes.fill.route = [{ when = 'state.n < state.steps', to = 'fill' }, { to = 'end' }]",
        "export const fill = () => ({ n: 1, padding: 'x'.repeat(3000) });",
    );
    let setup = r#"set -e; mkdir disk; mount -t tmpfs -o size=64m tmpfs disk; export OSIER_STORE=disk/osier.db
        osier() { "$0" "$@"; }
        take_the_rest() { cat /dev/zero >disk/other 2>/dev/null || true; }
        osier run . --thread kept --input '{"steps": 2}'"#;
    let mut command = project.program("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        &format!("{setup}\n{script}"),
        env!("CARGO_BIN_EXE_osier"),
    ]);
    Process::start(&mut command).finish()
}

#[test]
fn a_full_disk_is_freed_by_deleting_on_the_command_line() {
    let script = r#"for round in 1 2; do
            osier run . --thread big --input '{"steps": 100000}' >/dev/null && exit 9
            take_the_rest
            osier delete . --thread big
        done
        osier run . --thread kept --input '{"steps": 3000}' --json"#;
    on_small_disk(script).exits(0).mentions(&["is full", r#""n":3000"#]);
}

#[test]
fn a_full_disk_is_freed_by_deleting_through_a_server() {
    let script = r#""$0" serve . --port 0 --json >address & server=$!
        trap 'kill $server' EXIT
        until grep -q url address; do sleep 0.05; done
        url=$(sed 's/.*"url":"\([^"]*\)".*/\1/' address)
        run() {
            curl -sS --noproxy '*' "$url/threads/$1/runs/wait" -H 'content-type: application/json' \
                -d '{"assistant_id": "graph", "if_not_exists": "create", "input": {"steps": '$2'}}'
        }
        # A wait that has lasted over a second reports this failure by breaking its connection, which is curl's 18.
        run big 100000 || [ $? = 18 ]
        take_the_rest
        # A deletion that fails must not leave the reserve to be used up.
        curl -sS --noproxy '*' -X DELETE "$url/threads/mistyped"
        take_the_rest
        curl -fsS --noproxy '*' -X DELETE "$url/threads/big"
        run kept 3000"#;
    on_small_disk(script).exits(0).mentions(&["is full", r#""n":3000"#]);
}
