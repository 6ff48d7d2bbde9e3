//! Stores that release 0.1.0 wrote open whole. `tests/fixtures/format-1/record.py` made them, and saved what that
//! release answered when it read them.

use std::fs;

use osier::graph::Digest;

use crate::support::*;

const GRAPHS: [&str; 4] = ["count.toml", "shop.toml", "dice.toml", "queue.toml"];

struct Restored {
    project: Project,
    /// What the release answered.
    saved: Value,
    /// Both the model and the payment service.
    world: Server,
}

fn fixture(name: &str) -> String {
    fs::read_to_string(repository("tests/fixtures/format-1").join(name)).unwrap()
}

fn component(version: &str) -> Vec<u8> {
    wat::parse_str(fixture("node.wat").replace("VERSION", version)).unwrap()
}

/// The graph files are as they were, except that `pay.wasm` has been updated.
fn restore() -> Restored {
    let world = Server::new(|_| model::says("Live reply"));
    let project = Project::empty().with_server(&world).with_model(&world);
    // With a cache of its own, pinned and swapped code can come only from the store.
    let cache = project.path("cache");
    let project = project.with_env("OSIER_CACHE_DIR", cache.to_str().unwrap());
    for graph in GRAPHS.into_iter().chain(["checkout.toml"]) {
        project.write(graph, fixture(graph));
    }
    project.write("initial.wasm", component("initial"));
    project.write("pay.wasm", component("updated"));

    let engine = if project.database.url().is_some() { "postgres" } else { "sqlite" };
    let saved: Value = serde_json::from_str(&fixture(&format!("{engine}.json"))).unwrap();
    project.database.restore(&repository(&format!("tests/fixtures/format-1/{engine}.sql")));
    for version in items(&saved["files"]).iter().map(text) {
        let bytes = component(version);
        let digest = Digest::of(&bytes);
        let recorded = format!("sha256:{}", text(&saved["digests"][version]));
        assert_eq!(digest.to_string(), recorded, "node.wat no longer assembles to the bytes that were recorded");
        let database = &project.database;
        database.execute(&format!(
            "INSERT INTO files VALUES ({}, {})",
            database.blob(&digest.0),
            database.blob(&bytes)
        ));
    }
    Restored { project, saved, world }
}

/// Later releases may add fields to an object. All else must be equal.
#[track_caller]
fn assert_includes(actual: &Value, saved: &Value, place: &str) {
    match (actual, saved) {
        (Value::Object(actual), Value::Object(saved)) => {
            for (name, saved) in saved {
                let Some(actual) = actual.get(name) else { panic!("{place} has lost `{name}`") };
                assert_includes(actual, saved, &format!("{place}.{name}"));
            }
        }
        (Value::Array(actual), Value::Array(saved)) if actual.len() == saved.len() => {
            for (index, (actual, saved)) in actual.iter().zip(saved).enumerate() {
                assert_includes(actual, saved, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(actual, saved, "{place}"),
    }
}

#[test]
fn threads_read_as_they_did() {
    let Restored { project, saved, .. } = &restore();
    assert!(project.database.count("snapshots") > 0);
    for command in items(&saved["commands"]) {
        let mut arguments: Vec<_> = items(&command["arguments"]).iter().map(text).collect();
        arguments.push("--json");
        assert_includes(&project.osier(&arguments).ok(), &command["output"], &arguments.join(" "));
    }
    let forked = project.osier(&["state", "count.toml", "--thread", "forked", "--json"]);
    assert_mentions(forked.exact(&["state", "notes"]), &["123456789012345678901234567890"]);
}

#[test]
fn a_finished_thread_runs_on_from_its_snapshot_and_is_pruned() {
    let Restored { project, .. } = &restore();
    let run = || project.osier(&["run", "count.toml", "--thread", "long", "--json"]).done();
    assert_eq!(run()["n"], 61);
    project.osier(&["prune", "count.toml", "--keep", "1"]).exits(0);
    assert_eq!(items(&run()["notes"]).len(), 62);
}

#[test]
fn a_paused_task_finishes_on_its_pinned_code_and_repeats_no_call() {
    let Restored { project, saved, world } = restore();
    let state = project.osier(&["resume", "shop.toml", "--thread", "paused", "--answer", "\"yes\"", "--json"]).done();
    assert_includes(&state, &saved["resumed"], "state");
    assert!(items(&state["log"]).contains(&json!("pinning")));
    assert_eq!(world.requests().len(), 0);
}

#[test]
fn it_is_copied_to_postgres_where_it_reads_the_same_and_its_paused_thread_resumes() {
    let Restored { project, saved, world } = restore();
    let postgres = crate::postgres::Postgres::new();
    let copy = postgres.holding(project.clone());
    let from = project.database.url().unwrap_or(".".to_owned());
    project.osier(&["copy", &from, &copy.database.url().unwrap()]).exits(0);
    for command in items(&saved["commands"]) {
        let arguments: Vec<_> = items(&command["arguments"]).iter().map(text).chain(["--json"]).collect();
        assert_includes(&copy.osier(&arguments).ok(), &command["output"], &arguments.join(" "));
    }
    let state = copy.osier(&["resume", "shop.toml", "--thread", "paused", "--answer", "\"yes\"", "--json"]).done();
    assert_includes(&state, &saved["resumed"], "state");
    assert_eq!(world.requests().len(), 0);
    assert_eq!(copy.osier(&["run", "dice.toml", "--json"]).done()["log"][2], "swapped");

    let server = copy.serve(&GRAPHS);
    let statuses = || pluck(&server.get("/threads/queued/runs"), "status");
    eventually("the open runs end", || statuses() == json!(vec!["success"; 3]));
}

#[test]
fn a_backup_leaves_a_sqlite_store_in_its_format() {
    let project = Project::empty().in_sqlite();
    project.database.restore(&repository("tests/fixtures/format-1/sqlite.sql"));
    project.osier(&["backup", "--out", "backup.db"]).exits(0);
    for file in [project.store_path(), project.path("backup.db")] {
        assert_eq!(Database::Sqlite(file).count("pragma_user_version WHERE user_version = 1"), 1);
    }
}

#[test]
fn a_backup_does_not_upgrade_a_postgres_store() {
    let postgres = crate::postgres::Postgres::new();
    let project = postgres.holding(Project::empty());
    project.database.restore(&repository("tests/fixtures/format-1/postgres.sql"));
    project.osier(&["backup", "--out", "backup.db"]).exits(2).mentions(&["older format", "pg_dump"]);
    assert_eq!(project.database.count("osier_store WHERE format = 1"), 1);
}

#[test]
fn cached_results_and_swaps_still_apply() {
    let Restored { project, saved, .. } = &restore();
    let state = project.osier(&["run", "dice.toml", "--json"]).done();
    let log = items(&state["log"]);
    assert_eq!(log[..2], *items(&saved["cached"]), "the cached result was not used");
    assert_eq!(log[2], "swapped");
}

#[test]
fn a_server_answers_as_it_did_and_finishes_the_open_runs_in_order() {
    let Restored { project, saved, .. } = &restore();
    let server = project.serve(&GRAPHS);
    for request in items(&saved["requests"]) {
        let path = text(&request["path"]);
        assert_includes(&server.request(text(&request["method"]), path, &request["body"]), &request["reply"], path);
    }

    let mut queues = vec![("queued", vec!["first", "second", "third"])];
    if project.database.url().is_some() {
        queues.push(("dispatched", vec!["first", "second"]));
    }
    for (thread, requests) in queues {
        let statuses = || pluck(&server.get(&format!("/threads/{thread}/runs")), "status");
        eventually("its runs end", || items(&statuses()).iter().all(|it| it != "pending" && it != "running"));
        assert_eq!(statuses(), json!(vec!["success"; requests.len()]));

        let state = server.get(&format!("/threads/{thread}/state"));
        let reply = json!({"content": "Live reply"});
        let log = requests.iter().flat_map(|request| [json!("begun"), json!("initial"), json!(request), reply.clone()]);
        assert_includes(&state["values"]["log"], &log.collect(), thread);
    }
}
