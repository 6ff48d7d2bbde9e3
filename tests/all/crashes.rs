//! Runs that are stopped anywhere, by a failing store or a kill, and then resumed.
//!
//! Nothing acknowledged may be lost, the final state must be that of an undisturbed run, and no request may
//! arrive twice without a `"retry"` decision.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Each round posts from a lone task, a fan-out and a subgraph, and ends at a join. That posts through nested calls:
/// to a node, which calls a tool and a subgraph at once.
fn paying(server: &Server, schedule: &str) -> Project {
    let graph = r#"start = "open"
           state = { rounds = "replace", round = "sum", log = "append" }
           [nodes]
           open = { writes = ["log"], allow.http = ["${SERVER}"], next = ["spread", "child"] }
           spread.writes = []
           spread.route = [{ to = "item", each = "['left', 'right']" }]
           item = { writes = ["log"], allow.http = ["${SERVER}"], next = "close" }
           child = { run = "child.toml", next = "close" }
           close.calls = ["middle"]
           close.route = [{ when = "state.round < state.rounds", to = "open" }, { to = "end" }]
           middle.calls = ["tool", "called"]
           tool = { writes = ["log"], allow.http = ["${SERVER}"], tool.description = "Pays" }
           called.run = "called.toml"
           "#;
    Project::new(
        &format!("schedule = '{schedule}'\n{graph}"),
        r#"import { post } from "./server.js";
           const pay = (state, ctx, what) => post(ctx, `/${what}-${state.round}/`, [crypto.randomUUID(), Date.now()]);
           export const open = async (state, ctx) => ({ log: [await pay(state, ctx, "open")] });
           export const item = async (state, ctx) => ({ log: [await pay(state, ctx, ctx.input)] });
           export const inner = async (state, ctx) => ({ log: [await pay(state, ctx, "inner")] });
           export function spread() {}
           export const close = async (state, ctx) => ({ log: await ctx.call("middle", crypto.randomUUID()), round: 1 });
           export const middle = (state, ctx) =>
             Promise.all([ctx.call("tool"), ctx.call("called", { round: state.round })]).then(([, output]) => output.log);
           export const tool = async (state, ctx) => ({ log: [await pay(state, ctx, "tool")] });
           export const deep = async (state, ctx) => ({ log: [await pay(state, ctx, "deep")] });"#,
    )
    .with_graph(
        "called.toml",
        r#"start = "deep"
           state = { round = "sum", log = "append" }
           nodes.deep.allow.http = ["${SERVER}"]"#,
    )
    .with_graph(
        "child.toml",
        r#"start = "inner"
           state = { round = "sum", log = "append" }
           nodes = { inner = { allow.http = ["${SERVER}"], next = "spread" }, spread = {} }"#,
    )
    .with_server(server)
}

/// One thread, from its input to its end, through any number of crashes.
struct Trial<'a> {
    project: Project,
    server: &'a Server,
    rounds: usize,
    /// How many requests the server had before this trial.
    earlier: usize,
    retries: BTreeMap<String, usize>,
    acknowledged: Vec<Value>,
    /// The questions of the last command, if it ended in a pause.
    pending: Vec<Value>,
    state: Option<Value>,
}

impl<'a> Trial<'a> {
    fn new(project: Project, server: &'a Server, rounds: usize) -> Self {
        let earlier = server.requests().len();
        let (retries, acknowledged, pending) = Default::default();
        Self { project, server, rounds, earlier, retries, acknowledged, pending, state: None }
    }

    fn paths(&self) -> Vec<String> {
        (0..self.rounds)
            .flat_map(|n| ["open", "inner", "left", "right", "tool", "deep"].map(|what| format!("/{what}-{n}/")))
            .collect()
    }

    fn arrivals(&self, path: &str) -> Vec<Request> {
        self.server.requests().into_iter().skip(self.earlier).filter(|request| request.path == path).collect()
    }

    /// Starts whichever command a person would type next.
    fn go_on(&mut self, random: &mut StdRng) -> Process {
        if let Some(question) = self.pending.first() {
            let path =
                self.paths().into_iter().find(|path| text(&question["value"]["request"]).contains(path)).unwrap();
            let decision = if self.arrivals(&path).is_empty() || random.random_bool(0.2) {
                *self.retries.entry(path).or_default() += 1;
                json!("retry")
            } else {
                json!({ "response": { "body": path } })
            };
            let args = ["--stream", "--interrupt", text(&question["id"]), "--answer", &decision.to_string()];
            return self.project.start("resume", &args);
        }
        let stored = self.project.exec("state", &[]);
        if stored.code == Some(2) {
            assert!(self.acknowledged.is_empty() && self.server.requests().len() == self.earlier, "{stored}");
            return self.project.stream(json!({ "rounds": self.rounds }));
        }
        let log = stored.ok()["state"]["log"].take();
        assert!(
            self.acknowledged.iter().all(|item| items(&log).contains(item)),
            "lost some of {:?}: {log}",
            self.acknowledged
        );
        self.project.start("resume", &["--stream"])
    }

    fn record(&mut self, outcome: &Outcome) {
        self.pending.clear();
        // A kill may cut the last line short.
        for mut event in outcome.stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            if event["event"] == "update" && event["path"] == json!([]) {
                self.acknowledged.extend(event["data"]["log"].as_array().into_iter().flatten().cloned());
            } else if event["status"] == "paused" {
                self.pending = items(&event["interrupts"]).to_vec();
            } else if event["status"] == "done" {
                self.state = Some(event["state"].take());
            }
        }
    }

    fn finish(mut self, random: &mut StdRng) {
        while self.state.is_none() {
            let outcome = self.go_on(random).finish();
            self.record(outcome.exits(0));
        }
        assert_eq!(self.state, Some(json!({ "rounds": self.rounds, "round": self.rounds, "log": self.paths() })));
        for path in self.paths() {
            let (arrivals, retries) = (self.arrivals(&path), self.retries.get(&path).unwrap_or(&0));
            assert!((1..=1 + retries).contains(&arrivals.len()), "after {retries} retries: {arrivals:#?}");
            let distinct: BTreeSet<_> =
                arrivals.iter().map(|sent| (sent.header("idempotency-key"), &sent.body)).collect();
            assert_eq!(distinct.len(), 1, "a retry differs from the first request: {distinct:?}");
        }
    }
}

#[test]
fn a_run_survives_a_failure_of_each_store_write() {
    fail_each_write("barrier");
}

#[test]
fn an_eager_run_survives_a_failure_of_each_store_write() {
    fail_each_write("eager");
}

fn fail_each_write(schedule: &str) {
    let mut random = StdRng::seed_from_u64(1);
    let server = Server::new(|request| Reply::ok(&request.path));
    let project = paying(&server, schedule);
    Trial::new(project.on("undisturbed"), &server, 1).finish(&mut random);
    let database = &project.database;
    database.install_fault();

    for row in 0.. {
        let mut trial = Trial::new(project.on(row), &server, 1);
        // The second fault strikes the recovery from the first.
        for (attempt, rows) in [row, random.random_range(0..12)].into_iter().enumerate() {
            database.allow_rows(Some(rows));
            let outcome = trial.go_on(&mut random).finish();
            trial.record(&outcome);
            if outcome.code != Some(0) {
                outcome.failed("store", &["injected fault"]);
            } else if attempt == 0 {
                assert!(row > 20, "the run wrote only {row} rows");
                return trial.finish(&mut random);
            }
        }
        database.allow_rows(None);
        trial.finish(&mut random);
    }
}

#[test]
fn an_update_prune_or_delete_that_fails_at_any_write_leaves_the_question_pending() {
    let project = Project::new(
        "start = 'a'\nstate.log = 'append'\nnodes = { a.next = ['ask', 'b'], ask = {}, b = {} }",
        &format!("{LOGGERS} export const ask = (_, ctx) => ({{ log: [ctx.interrupt('ok?')] }});"),
    );
    project.run("{}").paused();
    let database = &project.database;
    database.install_fault();
    let commands: [&[&str]; 3] = [
        &["update", ".", "--thread", "t", "--delta", r#"{"log": ["edit"]}"#],
        &["prune", ".", "--keep", "1"],
        &["delete", ".", "--thread", "t"],
    ];
    for command in commands {
        let before = (project.inspect(), project.history());
        for row in 0.. {
            database.allow_rows(Some(row));
            let outcome = project.osier(command);
            if outcome.code == Some(0) {
                assert!(row > 0, "{command:?} wrote nothing");
                break;
            }
            outcome.exits(1).mentions(&["injected fault"]);
            assert_eq!((project.inspect(), project.history()), before, "{command:?} at row {row}");
        }
    }
}

#[test]
fn a_run_survives_two_hundred_kills() {
    let mut random = StdRng::seed_from_u64(2);
    let server = Server::new(|request| Reply::ok(&request.path));
    let projects = ["barrier", "eager"].map(|schedule| paying(&server, schedule));
    let (mut kills, mut decisions) = (0, 0);
    while kills < 200 {
        let mut trial = Trial::new(projects[kills / 100].on(kills), &server, 7);
        while trial.state.is_none() {
            decisions += usize::from(!trial.pending.is_empty());
            let sent = server.requests().len();
            let mut process = trial.go_on(&mut random);
            // Timed from a request, so that kills land among the effects however slow the machine is.
            eventually("it posts or ends", || server.requests().len() > sent || process.has_ended());
            std::thread::sleep(Duration::from_micros(random.random_range(0..8000)));
            let outcome = process.kill();
            match outcome.code {
                None => kills += 1,
                Some(_) => drop(outcome.ok()),
            }
            trial.record(&outcome);
        }
        trial.finish(&mut random);
    }
    assert!(decisions > 0, "no kill landed while a request was out");
}

#[test]
fn a_run_that_fails_at_any_write_is_rolled_back_whole() {
    use rollback::{Action, Recorder, siblings, stored_rows};

    let project = siblings("eager");
    let runtime = project.runtime();
    let catalog = runtime.catalog(osier::catalog::Role::Sole).unwrap();
    let database = &project.database;
    let mut random = StdRng::seed_from_u64(3);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let paused = Action::Start.perform(&runtime, None).await.unwrap();
        let before = stored_rows(&project);
        database.install_fault();
        for row in 0.. {
            let recorder = Recorder::new(&runtime, false);
            database.allow_rows(Some(row));
            let outcome = Action::Edit(2).perform(&runtime, Some(&recorder)).await;
            // Another attempt goes on from the fault, and the rollback must undo both.
            database.allow_rows(None);
            if random.random_bool(0.5) {
                Action::Answer(2).perform(&runtime, Some(&recorder)).await.unwrap();
            }
            // The rollback may fail too, and is then made again.
            database.allow_rows(Some(random.random_range(0..40)));
            if let Err(failure) = recorder.roll_back(catalog.store()).await {
                assert_mentions(&failure.message, &["injected fault"]);
                database.allow_rows(None);
                recorder.roll_back(catalog.store()).await.unwrap();
            }
            assert_eq!(stored_rows(&project), before, "at row {row}");
            if outcome.is_ok_and(|state| state.error.is_none()) {
                assert!(row > 20, "the run wrote only {row} rows");
                break;
            }
        }
        // The tasks that had finished before the pause do not run again.
        database.allow_rows(None);
        let done = Action::Answer(2).perform(&runtime, None).await.unwrap();
        assert_eq!(done.status, osier::Status::Done);
        assert_eq!(json!(done.state)["log"][0], json!(paused.state)["log"][0]);
    });
}
