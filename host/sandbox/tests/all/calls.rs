use std::sync::Arc;

use osier_graph::{Json, MemoryGrant};
use osier_sandbox::TaskOutcome;
use serde_json::json;

use crate::support::{Bench, CALL, Run, done, failed};

const CLOCK_AND_RANDOM: &str = "(drop (call $now)) (drop (call $random))";

#[tokio::test]
async fn the_seed_and_clock_are_stored_only_by_a_task_that_pauses() {
    let bench = Bench::new();
    assert!(matches!(bench.run(CLOCK_AND_RANDOM, "", &json!(null)).await, TaskOutcome::Done { cacheable: true, .. }));
    assert!(bench.run.journal.lock().is_empty());

    let body = format!("{CLOCK_AND_RANDOM} (call $ask)");
    let TaskOutcome::Paused(question) = bench.run(&body, "", &json!("ok?")).await else { panic!("it did not pause") };
    assert_eq!((question.value(), bench.run.journal.lock().len()), (&Json::of("ok?"), 2));
    bench.run.journal.lock().push(question.answer(Json::of(&false)).unwrap());
    let outcome = bench.run(&body, "", &json!("ok?")).await;
    assert!(matches!(outcome, TaskOutcome::Done { delta, cacheable: false, .. } if delta.text() == "false"));
}

#[tokio::test]
async fn an_early_task_blocks_before_anything_that_lasts() {
    let mut bench = Bench::new();
    bench.run = Arc::new(Run { is_early: true, ..Run::default() });
    bench.grants.memory.push(MemoryGrant { namespace: "a".into(), read_only: false, shared: false });
    for body in ["(call $read (i32.const 0) (i32.const 0) (i32.const 64))", "(call $ask)", CALL] {
        let outcome = bench.run(body, "memory.delete", &json!({"namespace": "a", "key": "k"})).await;
        assert!(matches!(outcome, TaskOutcome::Blocked), "{body}: {outcome:?}");
    }
    assert!(bench.run.journal.lock().is_empty());
}

#[tokio::test]
async fn a_memory_write_happens_once_and_only_where_granted() {
    let mut bench = Bench::new();
    bench.grants.memory.push(MemoryGrant { namespace: "a".into(), read_only: false, shared: false });
    let put = json!({"namespace": ["a", "b"], "key": "k", "value": [1], "ttl": 60});
    for _ in 0..2 {
        assert_eq!(done(bench.run(CALL, "memory.put", &put).await), json!(null));
    }
    assert_eq!(bench.run.memory.lock().len(), 1);
    assert_eq!(done(bench.run(CALL, "memory.get", &json!({"namespace": "a/b", "key": "k"})).await), json!([1]));
    assert_eq!(
        failed(bench.run(CALL, "memory.search", &json!({"namespace": "b"})).await),
        "denied: reading the namespace `b` is not granted: `allow.memory` has `a`"
    );
}

#[tokio::test]
async fn a_failure_says_what_happened_and_what_was_logged() {
    let bench = Bench::new();
    let cases = [
        ("(call $log (call $input)) unreachable", "", "node: panicked or aborted\nits log ends:\n  -1"),
        (CALL, "htttp", "node: there is no capability `htttp`; did you mean `http`?"),
        (CALL, "sleep", "node: bad `sleep` request: expected milliseconds, from 0 up, and got -1"),
        ("(call $finish)", "", "node: waited for a call that is not under way"),
        ("(i32.store (i32.const 12) (i32.const 1))", "", "delta: the delta is not valid JSON"),
    ];
    for (body, function, expected) in cases {
        let failure = failed(bench.run(body, function, &json!(-1)).await);
        assert!(failure.starts_with(expected), "{failure}");
    }
}
