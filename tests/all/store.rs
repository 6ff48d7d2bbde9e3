//! Stores that are shared, foreign, damaged or out of room.

use std::fs;

use crate::support::*;

fn logging() -> Project {
    Project::new("start = 'a'\nstate.log = 'append'\nnodes = { a.next = 'b', b = {} }", LOGGERS)
}

#[track_caller]
fn assert_refused_and_untouched(project: &Project, words: &[&str]) {
    let before = fs::read(project.store_path()).unwrap();
    project.run("{}").failed("store", words);
    project.exec("state", &[]).failed("store", words);
    project.osier(&["prune", ".", "--keep", "1"]).exits(1).mentions(words);
    assert!(fs::read(project.store_path()).unwrap() == before, "the file was changed");
}

#[test]
fn a_file_that_is_no_store_is_refused() {
    let project = logging().in_sqlite().with(".osier/osier.db", "Dear diary,\n".repeat(100));
    assert_refused_and_untouched(&project, &["osier.db", "not an Osier store"]);
}

#[test]
fn another_programs_database_is_refused() {
    let project = logging().in_sqlite().with(".osier/osier.db", "");
    project.database.execute("CREATE TABLE invoices (total); INSERT INTO invoices VALUES (10)");
    assert_refused_and_untouched(&project, &["osier.db", "not an Osier store"]);
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    let project = logging().in_sqlite();
    project.run("{}").done();
    project.database.execute("PRAGMA user_version = 999");
    assert_refused_and_untouched(&project, &["osier.db", "newer"]);
}

#[test]
fn a_truncated_or_overwritten_store_is_refused() {
    let damages: [fn(&mut Vec<u8>); 2] = [|file| file.truncate(file.len() / 2), |file| file[4096..].fill(0xA5)];
    for damage in damages {
        let project = logging().in_sqlite();
        project.run("{}").done();
        project.database.execute("PRAGMA wal_checkpoint(TRUNCATE)");
        let mut file = fs::read(project.store_path()).unwrap();
        damage(&mut file);
        fs::write(project.store_path(), file).unwrap();
        assert_refused_and_untouched(&project, &["osier.db", "damaged"]);
    }
}

#[test]
fn one_damaged_value_names_its_checkpoint_and_spares_other_threads() {
    let project = logging();
    project.run(json!({ "log": ["Wednesday"] })).done();
    project.on("other").run("{}").done();
    let damaged = project.checkpoint_after("__input__");
    // Still valid JSON, so only a checksum can tell.
    project.database.execute("UPDATE checkpoints SET body = replace(body, 'Wednesday', 'Wodnesday')");
    for verb in ["state", "history", "run"] {
        project.exec(verb, &[]).failed("store", &[text(&damaged)]);
    }
    assert_eq!(project.on("other").run("{}").done()["log"], json!(["a", "b", "a", "b"]));
    project.exec("delete", &[]).exits(0);
}

#[test]
fn a_full_disk_fails_the_run_which_resumes_once_there_is_room() {
    let project = Project::new(
        r#"start = "fill"
           state = { n = "sum", padding = "replace" }
           nodes.fill.route = [{ when = "state.n < 100", to = "fill" }, { to = "end" }]"#,
        "export const fill = () => ({ n: 1, padding: 'x'.repeat(100_000) });",
    )
    .in_sqlite();
    project.osier(&["build", "."]).exits(0);
    // With the signal ignored, a write past the limit fails as it does on a full disk.
    let mut limited = project.program("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 8192; exec "$0" "$@""#, env!("CARGO_BIN_EXE_osier")]);
    let outcome = Process::start(limited.args(["run", ".", "--thread", "t", "--stream", "--json"])).finish();
    outcome.failed("store", &["osier.db"]);

    let acknowledged = items(&outcome.events("update")).len() as u64;
    assert!((acknowledged..100).contains(&project.state()["n"].as_u64().unwrap()));
    assert_eq!(project.resume().done()["n"], 100);
}

#[test]
fn a_second_writer_of_a_thread_is_told_that_it_is_busy() {
    let (server, gate) = Server::gated();
    let project = Project::new(
        "start = 'wait'\nstate.log = 'append'\nnodes.wait.allow.http = ['${SERVER}']",
        "import { get } from './server.js'; export const wait = async (_, ctx) => ({ log: [await get(ctx, '/gate')] });",
    )
    .with_server(&server);
    let first = project.start("run", &[]);
    server.wait_for("/gate", 1);
    assert_eq!(project.inspect()["status"], "running");
    for second in [project.run("{}"), project.resume(), project.update("{}"), project.exec("delete", &[])] {
        second.failed("busy", &[]);
    }
    gate.open();
    assert_eq!(first.finish().done()["log"], json!(["1"]));
}

#[test]
fn racing_processes_lose_no_write() {
    let project = logging();
    let runs: Vec<_> = (0..8).map(|n| project.start("run", &["--input", &json!({ "log": [n] }).to_string()])).collect();
    let mut accepted = Vec::new();
    for (n, outcome) in runs.into_iter().map(Process::finish).enumerate() {
        match outcome.code {
            Some(0) => accepted.push(json!([n, "a", "b"])),
            _ => drop(outcome.failed("busy", &[])),
        }
    }
    let mut stored: Vec<_> = items(&project.state()["log"]).chunks(3).map(|run| json!(run)).collect();
    stored.sort_by_key(Value::to_string);
    assert_eq!(stored, accepted);
}

#[test]
fn the_store_can_be_put_elsewhere() {
    let project = logging();
    project.exec("run", &["--store", "other place.db"]).done();
    assert!(project.path("other place.db").exists() && !project.store_path().exists());
    assert_eq!(project.exec("state", &["--store", "other place.db"]).done()["log"], json!(["a", "b"]));
}

#[test]
fn a_backup_in_progress_holds_up_neither_deleting_nor_a_servers_writes() {
    let project = logging().in_sqlite();
    let server = project.serve(&["."]);
    let run = |thread: &str| {
        let request = json!({"assistant_id": "graph", "input": {}, "if_not_exists": "create"});
        assert_eq!(server.request("POST", &format!("/threads/{thread}/runs/wait"), &request)["log"], json!(["a", "b"]));
    };
    run("t");
    run("pruned");
    let backup = rusqlite::Connection::open(project.store_path()).unwrap();
    let count_threads = || backup.query_row("SELECT count(*) FROM threads", [], |row| row.get::<_, i64>(0)).unwrap();
    backup.execute_batch("BEGIN").unwrap();
    assert_eq!(count_threads(), 2);

    let mut runs = 0;
    for arguments in [["delete", ".", "--thread", "t"], ["prune", ".", "--keep", "1"]] {
        let mut command = Process::start(&mut project.command(&arguments));
        let began = std::time::Instant::now();
        while !command.has_ended() {
            runs += 1;
            run(&format!("during-{runs}"));
        }
        command.finish().exits(0);
        // The backup does not end, so a command that waited for it would do so for its whole busy timeout.
        assert!(began.elapsed().as_secs() < 120, "{arguments:?} waited for the backup");
    }
    assert_eq!(count_threads(), 2);
}

#[test]
fn a_copy_made_by_vacuum_into_is_served_in_wal_mode() {
    let project = logging().in_sqlite();
    project.run("{}").done();
    let copy = project.path("copy.db");
    project.database.execute(&format!("VACUUM INTO '{}'", copy.display()));
    let mode = || -> String {
        rusqlite::Connection::open(&copy).unwrap().query_row("PRAGMA journal_mode", [], |row| row.get(0)).unwrap()
    };
    project.exec("state", &["--store", "copy.db"]).done();
    assert_eq!(mode(), "delete", "looking at a backup must not change it");
    let server = project.serve(&[".", "--store", "copy.db"]);
    assert_eq!(server.get("/threads/t/state")["values"]["log"], json!(["a", "b"]));
    assert_eq!(mode(), "wal");
}

#[test]
fn a_store_in_memory_is_run_and_served_and_makes_no_file() {
    let project = logging();
    let files = || fs::read_dir(project.root()).unwrap().count();
    let files_before = files();
    for _ in 0..2 {
        assert_eq!(project.exec("run", &["--store", ":memory:"]).done()["log"], json!(["a", "b"]));
    }
    let server = project.serve(&[".", "--store", ":memory:"]);
    let request = json!({"assistant_id": "graph", "input": {}, "if_not_exists": "create"});
    for _ in 0..2 {
        server.request("POST", "/threads/t/runs/wait", &request);
    }
    assert_eq!(server.get("/threads/t/state")["values"]["log"], json!(["a", "b", "a", "b"]));
    assert_eq!(server.request("POST", "/threads/count", &json!({})), 1);
    assert_eq!(files(), files_before);
}

#[test]
fn searching_sixty_values_of_eight_megabytes_keeps_the_server_small() {
    let project = Project::new(
        "start = 'find'\nstate = { limit = 'replace', keys = 'replace' }\nnodes.find.allow.memory = ['big']",
        "export const find = ({ limit }, ctx) => ({ keys: ctx.memory.search('big', { limit }).map((it) => it.key) });",
    );
    let server = project.serve(&["."]);
    let item = json!({"namespace": ["big"], "key": "00", "value": {"text": "x".repeat(8_000_000)}});
    server.request("PUT", "/store/items", &item);
    let keys: Vec<_> =
        (1..60).map(|key| format!("SELECT {} AS new", project.database.blob(format!("{key:02}").as_bytes()))).collect();
    project.database.execute(&format!(
        "INSERT INTO memory SELECT namespace, new, expires, body, crc, created, updated, NULL FROM memory, ({}) AS keys",
        keys.join(" UNION ALL ")
    ));

    let found =
        server.request("POST", "/store/items/search", &json!({"namespace_prefix": [], "limit": 1, "offset": 59}));
    assert_eq!(pluck(&found["items"], "key"), json!(["59"]));
    let find = |limit: u32| {
        server.try_request("POST", "/runs/wait", &json!({"assistant_id": "graph", "input": {"limit": limit}})).1
    };
    assert_eq!(find(1)["keys"], json!(["00"]));
    assert_mentions(&find(100).to_string(), &["memory search size limit", "32 MiB"]);

    if cfg!(target_os = "linux") {
        let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_kib: u64 = peak.trim().trim_end_matches(" kB").parse().unwrap();
        assert!(peak_kib < 400 << 10, "the server grew to {peak}");
    }
}
