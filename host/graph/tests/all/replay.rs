//! Stored writes, snapshots and composed deltas all lead to the state that the live fold made.

use osier_graph::Json;
use osier_graph::state::{Occasion, State, Write, compose, delta_json};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

use crate::support::{Thread, shown, with_state, written};

const REDUCERS: [&str; 9] = ["replace", "append", "union", "merge", "sum", "min", "max", "messages", "n.js#f"];

/// A thread with a key for each reducer, named after it.
fn thread() -> Thread {
    let key = |reducer: &&str| format!("'{reducer}' = {{ reducer = '{reducer}', scope = 'run' }}\n");
    Thread::new(with_state(&REDUCERS.iter().map(key).collect::<String>()))
}

fn random_delta(rng: &mut StdRng) -> String {
    let mut delta = Map::new();
    for reducer in REDUCERS.sample(rng, 3) {
        let mut list =
            |item: fn(&mut StdRng) -> Value| Value::from_iter((0..rng.random_range(0..4)).map(|_| item(rng)));
        let value = match *reducer {
            "sum" | "min" | "max" => json!(rng.random_range(-9..9)),
            "merge" => json!({ word(rng).to_string(): word(rng) }),
            "messages" => list(message),
            _ => list(word),
        };
        delta.insert(reducer.to_string(), if rng.random_bool(0.1) { json!({ "__overwrite__": value }) } else { value });
    }
    Value::from(delta).to_string()
}

fn word(rng: &mut StdRng) -> Value {
    json!(["é", "è", "😀", "😁", "\0", "\"", ""].choose(rng))
}

fn message(rng: &mut StdRng) -> Value {
    match (rng.random_range(0..12), ["a", "b", "c"].choose(rng)) {
        (0, _) => json!({ "type": "remove", "id": "__remove_all__" }),
        (1 | 2, id) => json!({ "type": "remove", "id": id }),
        (3 | 4, _) => json!({ "role": "user", "content": word(rng) }),
        (_, id) => json!({ "role": "user", "content": word(rng), "id": id }),
    }
}

/// Takes `steps` steps. Those that are refused, as for a conflict, change nothing.
fn advance(thread: &mut Thread, rng: &mut StdRng, steps: usize) -> usize {
    let mut step = || thread.step(&Vec::from_iter((0..rng.random_range(1..4)).map(|_| random_delta(rng))));
    (0..steps).filter(|_| step().is_ok()).count()
}

fn replayed(writes: &[Write]) -> State {
    let mut state = State::default();
    Json::of(writes).to::<Vec<Write>>().unwrap().iter().for_each(|write| state.apply(write).unwrap());
    state
}

#[test]
fn the_log_and_any_snapshot_replay_to_the_live_state() {
    let mut taken = 0;
    for seed in 0..300 {
        let (mut thread, mut rng) = (thread(), StdRng::seed_from_u64(seed));
        taken += advance(&mut thread, &mut rng, 6);
        let (snapshot, since) = (thread.state.snapshot(), thread.log.len());
        if seed % 4 == 0 {
            thread.take_up(thread.graph.clone(), Occasion::NewInput).unwrap();
        }
        taken += advance(&mut thread, &mut rng, 6);
        for state in [replayed(&thread.log), replayed(&[&snapshot, &thread.log[since..]].concat())] {
            assert_eq!((shown(&state), state.bytes()), (shown(&thread.state), thread.state.bytes()), "seed {seed}");
        }
    }
    assert!(taken > 2_000, "only {taken} steps were taken");
}

#[test]
fn composed_writes_have_the_effect_of_the_writes_in_order() {
    for seed in 0..500 {
        let (mut child, mut parent, mut rng) = (thread(), thread(), StdRng::seed_from_u64(seed));
        advance(&mut child, &mut rng, 3);
        parent.state = child.state.clone();
        let since = child.log.len();
        advance(&mut child, &mut rng, 5);
        parent.commit(&[compose(child.log[since..].to_vec()).unwrap()]).unwrap();
        assert_eq!(shown(&parent.state), shown(&child.state), "seed {seed}");
    }
}

#[test]
fn a_composed_delta_holds_only_what_was_written() {
    let check = |key: &str, writes: &[&str], expected: &str| {
        let log = written(key, writes).unwrap().log;
        let delta = delta_json(&compose(log[log.len() - writes.len()..].to_vec()).unwrap());
        assert_eq!(delta.get("k").unwrap().text(), expected);
    };
    check("{ reducer = 'append', default = [0] }", &["[1]", "[2]"], "[1,2]");
    check("{ reducer = 'sum', default = 10 }", &["1", "2"], "3");
    check("'replace'", &["1", "2"], "2");
    check("'append'", &["[1]", r#"{"__overwrite__":[]}"#, "[2]"], r#"{"__overwrite__":[2]}"#);
}

#[test]
fn history_keeps_its_meaning_when_a_reducer_changes() {
    let mut thread = written("'append'", &["[1]", "[1]"]).unwrap();
    let before = thread.log.len();
    thread.take_up(with_state("k = 'replace'"), Occasion::NewInput).unwrap();
    thread.step(&[r#"{"k":[2]}"#]).unwrap();
    assert_eq!(shown(&replayed(&thread.log[..before])), r#"{"k":[1,1]}"#);
    assert_eq!(shown(&replayed(&thread.log)), r#"{"k":[2]}"#);
}
