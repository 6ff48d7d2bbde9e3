//! `osier backup` and `osier copy`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::postgres::Postgres;
use crate::support::rollback::stored_rows;
use crate::support::*;

/// A thread that has paid and is paused, with memory, a cached result and awkward text.
fn paused(server: &Server) -> Project {
    let project = Project::new(
        "start = 'a'\nstate = { log = 'append', text = 'replace' }\n[nodes]\na = { cache = true, next = 'pay' }\n\
         pay = { allow = { http = ['${SERVER}'], memory = ['notes'] } }",
        &format!(
            "import {{ post }} from './server.js'; {LOGGERS}
             export async function pay(_, ctx) {{
               ctx.memory.put('notes', 'k', 'kept');
               const paid = await post(ctx, '/pay');
               return {{ log: [paid, ctx.interrupt('ok?'), ctx.interrupt('sure?'), ctx.memory.get('notes', 'k')] }};
             }}"
        ),
    )
    .with_server(server);
    project.run(json!({ "text": "é\u{0}'\"" })).paused();
    project
}

fn store_of(project: &Project) -> String {
    match &*project.database {
        Database::Sqlite(file) => file.to_str().unwrap().to_owned(),
        postgres => postgres.url().unwrap(),
    }
}

/// The same project, on the SQLite file `name`.
fn in_file(project: &Project, name: &str) -> Project {
    project.clone().with_database(Database::Sqlite(project.path(name))).with_env("OSIER_STORE", name)
}

#[track_caller]
fn assert_resumes(project: &Project) {
    project.answer(1).paused();
    let state = project.answer(2).done();
    assert_eq!(state, json!({ "log": ["a", "1", 1, 2, "kept"], "text": "é\u{0}'\"" }));
}

#[test]
fn a_store_is_copied_to_postgres_and_back_and_each_copy_resumes() {
    let (server, postgres) = (Server::counting(), Postgres::new());
    let original = paused(&server);
    let (there, back) = (postgres.holding(original.clone()), in_file(&original, "back é.db"));
    for (from, to) in [(&original, &there), (&there, &back)] {
        let copied = original.osier(&["copy", &store_of(from), &store_of(to), "--json"]).ok();
        assert_eq!((&copied["threads"], &copied["checkpoints"]), (&json!(1), &json!(2)));
        assert_eq!(stored_rows(to), stored_rows(&original));
    }
    // The pinned code can come only from the store.
    original.edit("nodes.js", "'sure?'", "'changed?'");
    assert_resumes(&there);
    assert_resumes(&back);
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn a_copy_that_cannot_be_made_changes_nothing_and_says_why() {
    let server = Server::counting();
    let project = paused(&server);
    let store = store_of(&project);
    let copy = |from: &str, to: &str| project.osier(&["copy", from, to]);
    copy("missing.db", "new.db").exits(2).mentions(&["no store at", "missing.db"]);
    assert!(!project.path("missing.db").exists() && !project.path("new.db").exists());
    let before = stored_rows(&project);
    copy(&store, &store).exits(2).mentions(&["not empty"]);
    assert_eq!(stored_rows(&project), before);
    let unreachable = copy(&store, "postgres://ada:hunter2@127.0.0.1:1/db");
    assert!(!unreachable.exits(1).to_string().contains("hunter2"), "{unreachable}");

    let target = in_file(&project, "target.db");
    target.on("gone").run("{}").paused();
    target.on("gone").exec("delete", &[]).exits(0);
    target.database.execute("DELETE FROM memory");
    target.database.install_fault();
    target.database.allow_rows(Some(3));
    copy(&store, "target.db").exits(1).mentions(&["injected fault"]);
    assert_eq!(["cache", "checkpoints", "threads"].map(|table| target.database.count(table)), [0; 3]);
}

#[test]
fn a_backup_of_a_store_in_use_is_consistent_private_and_never_overwrites() {
    let project = paused(&Server::counting());
    project.write(
        "loop.toml",
        "start = 'count'\nmax_steps = 1_000_000_000\nstate.n = 'sum'\nnodes.count = { run = 'loop.js', next = 'count' }",
    );
    project.write("loop.js", "export default (_, ctx) => ctx.sleep(1).then(() => ({ n: 1 }));");
    let mut running =
        Process::start(&mut project.command(&["run", "loop.toml", "--thread", "loop", "--stream", "--json"]));
    running.event("update", "count");
    project.osier(&["backup", "--out", "my backup.db"]).exits(0);
    running.kill();

    let backup = fs::read(project.path("my backup.db")).unwrap();
    assert_eq!(fs::metadata(project.path("my backup.db")).unwrap().permissions().mode() & 0o777, 0o600);
    project.osier(&["backup", "--out", "my backup.db"]).exits(2).mentions(&["exists already"]);
    assert_eq!(fs::read(project.path("my backup.db")).unwrap(), backup);
    project.osier(&["backup", "--out", "nowhere/b.db"]).exits(2).mentions(&["nowhere/b.db"]);
    project.osier(&["backup", "--store", "graph.toml", "--out", "b.db"]).exits(1).mentions(&["not an Osier store"]);
    let names = Vec::from_iter(fs::read_dir(project.root()).unwrap().map(|entry| entry.unwrap().file_name()));
    assert!(!format!("{names:?}").contains(".backup") && !project.path("b.db").exists(), "{names:?}");

    let restored = in_file(&project, "my backup.db");
    let looped = restored.osier(&["history", "loop.toml", "--thread", "loop", "--json"]).ok();
    let state = restored.osier(&["state", "loop.toml", "--thread", "loop", "--json"]).json();
    assert_eq!(state["state"]["n"], items(&looped).len() - 1);
    assert_resumes(&restored);
}
