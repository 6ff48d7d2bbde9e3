//! State rebuilt from the store equals the live state and a simple model, under any mix of commands.
//!
//! This goes through the library, where a runtime keeps a thread in memory between runs.

use std::collections::HashMap;

use osier::{Cause, Resume, Run, Runtime, Update};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const GRAPH: &str = r#"
    start = "a"
    [nodes]
    a.next = "b"
    b = { pause = "before", calls = "relay" }
    relay.calls = "note"
    note = { writes = ["log"], tool.description = "Notes the log's length" }
    [state]
    log = "append"
    tags = "union"
    table = "merge"
    messages = "messages"
    highest = "nodes.js#highest"
    draft = "replace"
    rounds = { reducer = "sum", scope = "run" }"#;

const NODES: &str = r#"
    export const a = (state) => ({ log: [state.log.length], rounds: 1 });
    export const b = async (_, ctx) => (await ctx.call("relay"), { rounds: 1 });
    export const relay = (_, ctx) => ctx.call("note");
    export { a as note };
    export const highest = (current = 0, write) => Math.max(current, write);"#;

#[derive(Clone, Debug)]
enum Command {
    Run(Edit),
    /// With an index, from that checkpoint of any branch.
    Resume(Option<Index>),
    Update(Edit, Option<Index>),
    Prune(usize),
    /// Hands over to the other runtime, whose memory of the thread is then stale.
    Switch,
}

#[derive(Clone, Debug)]
struct Edit {
    n: u8,
    clears: bool,
}

impl Edit {
    fn delta(&self) -> Value {
        let Self { n, clears } = *self;
        json!({
            "log": if clears { json!({ "__overwrite__": [] }) } else { json!([n]) },
            "tags": [n % 5],
            "table": { (n % 3).to_string(): n },
            "messages": self.message(),
            "highest": n,
            // Long and short by turns, which makes snapshots fall due.
            "draft": n.to_string().repeat(usize::from(n % 2) * 40_000),
        })
    }

    fn message(&self) -> Value {
        json!({ "role": "user", "content": self.n.to_string(), "id": format!("m{}", self.n % 4) })
    }

    fn apply(&self, state: &mut Value) {
        let n = self.n;
        let log = list(state, "log");
        if self.clears {
            log.clear()
        } else {
            log.push(json!(n))
        }
        put(list(state, "tags"), json!(n % 5), |tag| tag.clone());
        put(list(state, "messages"), self.message(), |message| message["id"].clone());
        state["table"][(n % 3).to_string()] = json!(n);
        state["highest"] = json!(state["highest"].as_u64().unwrap_or(0).max(n.into()));
        state["draft"] = self.delta()["draft"].take();
    }
}

fn list<'a>(state: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    state[key].as_array_mut().unwrap()
}

fn put(list: &mut Vec<Value>, item: Value, identity: fn(&Value) -> Value) {
    match list.iter().position(|other| identity(other) == identity(&item)) {
        Some(index) => list[index] = item,
        None => list.push(item),
    }
}

fn commands() -> impl Strategy<Value = Vec<Command>> {
    let edit = || (any::<u8>(), prop::bool::weighted(0.1)).prop_map(|(n, clears)| Edit { n, clears });
    let checkpoint = || prop::option::weighted(0.4, any::<Index>());
    let command = prop_oneof![
        5 => edit().prop_map(Command::Run),
        3 => checkpoint().prop_map(Command::Resume),
        5 => (edit(), checkpoint()).prop_map(|(edit, at)| Command::Update(edit, at)),
        1 => (1..8_usize).prop_map(Command::Prune),
        1 => Just(Command::Switch),
    ];
    vec(command, 1..60)
}

/// One thread beside its model, which is the whole state at each checkpoint.
struct Subject<'a> {
    project: &'a Project,
    runtimes: [&'a Runtime; 2],
    states: HashMap<String, Value>,
    head: Option<String>,
}

impl Subject<'_> {
    fn checkpoints(&self) -> Vec<String> {
        self.runtimes[0].history_with_forks("t").unwrap().into_iter().map(|entry| entry.checkpoint).collect()
    }

    async fn obey(&mut self, command: &Command) {
        let live = self.runtimes[0];
        let base = match command {
            Command::Resume(Some(at)) | Command::Update(_, Some(at)) => Some(at.get(&self.checkpoints()).clone()),
            _ => self.head.clone(),
        };
        let at = || base.clone().unwrap();
        let (result, edit) = match command {
            Command::Run(edit) => (live.run(Run::new(edit.delta()).thread("t").abandon(true)).await, Some(edit)),
            Command::Resume(_) => (live.resume(Resume::new("t").checkpoint(at())).await, None),
            Command::Update(edit, _) => {
                (live.update(Update::new("t", edit.delta()).checkpoint(at())).await, Some(edit))
            }
            Command::Prune(keep) => {
                live.prune(*keep).await.unwrap();
                assert!(live.history("t").unwrap().last().is_some_and(|entry| entry.checkpoint == at()));
                return self.check_every_checkpoint();
            }
            Command::Switch => return self.runtimes.reverse(),
        };
        let result = result.unwrap();
        assert!(result.error.is_none(), "{:?}", result.error);
        self.head = base;
        self.follow_history(edit);
        assert_eq!(self.head.as_ref(), Some(&result.checkpoint));
        assert_eq!(json!(result.state), self.states[&result.checkpoint], "live");
        assert_eq!(json!(self.project.runtime().state("t").unwrap()), json!(result), "rebuilt");
    }

    /// Extends the model by the checkpoints that a command added.
    fn follow_history(&mut self, edit: Option<&Edit>) {
        let mut added = self.runtimes[0].history("t").unwrap();
        added.retain(|entry| !self.states.contains_key(&entry.checkpoint));
        for entry in added {
            assert_eq!(entry.parent, self.head);
            let start = || json!({ "log": [], "tags": [], "table": {}, "messages": [] });
            let mut state = self.head.as_ref().map_or_else(start, |head| self.states[head].clone());
            match entry.cause {
                Cause::Input => {
                    state["rounds"] = json!(0);
                    edit.unwrap().apply(&mut state);
                }
                Cause::Update => edit.unwrap().apply(&mut state),
                Cause::Step => {
                    let log = list(&mut state, "log");
                    log.push(json!(log.len()));
                    state["rounds"] = json!(state["rounds"].as_u64().unwrap() + 1);
                }
                Cause::Fork => {}
                Cause::Partial => panic!("no step of this graph has siblings"),
            }
            self.states.insert(entry.checkpoint.clone(), state);
            self.head = Some(entry.checkpoint);
        }
    }

    fn check_every_checkpoint(&self) {
        let fresh = self.project.runtime();
        for checkpoint in self.checkpoints() {
            assert_eq!(
                json!(fresh.state_at("t", &checkpoint).unwrap().state),
                self.states[&checkpoint],
                "{checkpoint}"
            );
        }
    }
}

#[test]
fn rebuilt_state_equals_live_state_and_the_model() {
    let project = Project::new(GRAPH, NODES);
    let (tokio, first, second) = (tokio::runtime::Runtime::new().unwrap(), project.runtime(), project.runtime());
    let snapshots = std::cell::Cell::new(0);
    let config = Config { cases: 30, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&commands(), |commands| {
        let mut subject =
            Subject { project: &project, runtimes: [&first, &second], states: HashMap::new(), head: None };
        tokio.block_on(async {
            // There is nothing to delete in the first case.
            _ = first.delete("t").await;
            for command in [Command::Run(Edit { n: 0, clears: false })].iter().chain(&commands) {
                subject.obey(command).await;
            }
        });
        subject.check_every_checkpoint();
        snapshots.update(|seen| seen + count_snapshots(&project));
        Ok(())
    });
    outcome.unwrap();
    assert!(snapshots.get() >= 10, "the cases crossed only {} snapshots", snapshots.get());
}

fn count_snapshots(project: &Project) -> u32 {
    project.database.count("snapshots") as u32
}

#[test]
fn a_rollback_leaves_every_row_as_it_was() {
    use rand::{RngExt, SeedableRng};
    use rollback::{Action, Recorder, siblings, stored_rows};

    let mut random = rand::rngs::StdRng::seed_from_u64(4);
    let mut saved_notes = 0;
    let mut saved_checkpoints = 0;
    for schedule in ["barrier", "eager"] {
        let project = siblings(schedule);
        let live = project.runtime();
        let catalog = live.catalog(osier::catalog::Role::Sole).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            Action::Start.perform(&live, None).await.unwrap();
            for _ in 0..40 {
                let mut history = live.history_with_forks("t").unwrap();
                // A subgraph that ran ahead of its step has no checkpoint around it to fork from.
                history.retain(|entry| entry.path.is_empty() || entry.outer.is_some());
                let action = match random.random_range(0..8) {
                    0 | 1 => Action::Start,
                    2 => Action::Fork(history[random.random_range(0..history.len())].checkpoint.clone()),
                    3..=5 => Action::Edit(random.random_range(0..3)),
                    _ => Action::Answer(random.random_range(0..3)),
                };
                let before = (stored_rows(&project), json!(live.state("t").unwrap()));
                let rolls_back_with_end = random.random_bool(0.3);
                let recorder = Recorder::new(&live, rolls_back_with_end);
                let undone = action.perform(&live, Some(&recorder)).await.unwrap();
                assert!(undone.error.is_none(), "{action:?}: {:?}", undone.error);
                if !rolls_back_with_end {
                    saved_notes += project.database.count("deleted_notes");
                    saved_checkpoints += project.database.count("deleted_checkpoints");
                    recorder.roll_back(catalog.store()).await.unwrap();
                }
                assert_eq!((stored_rows(&project), json!(live.state("t").unwrap())), before, "{action:?}");

                if random.random_bool(0.5) {
                    let kept = action.perform(&live, None).await.unwrap();
                    assert_eq!((kept.status, kept.interrupts.len()), (undone.status, undone.interrupts.len()));
                    assert_eq!(json!(project.runtime().state("t").unwrap()), json!(kept), "rebuilt after {action:?}");
                }
            }
        });
    }
    assert!(saved_notes > 0 && saved_checkpoints > 0, "restored {saved_notes} notes, {saved_checkpoints} checkpoints");
}
