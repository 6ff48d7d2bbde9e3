use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use osier_graph::Json;
use serde_json::json;

use crate::support::{BEGIN, Bench, CALL, Run, done, failed};

#[tokio::test]
async fn each_limit_is_named() {
    let flood = |call: &str| format!("(loop {call} (br 0))");
    let cases = [
        ("(call $recurse)".to_owned(), "stack limit"),
        (flood("(drop (memory.grow (i32.const 100)))"), "memory limit of 256 MiB"),
        (flood("(drop (table.grow (ref.null func) (i32.const 9999)))"), "table limit"),
        (flood("(call $log (i32.const 0) (i32.const 9999))"), "log limit of 1 MiB"),
        (flood("(call $emit (i32.const 32) (i32.const 2))"), "event limit of 16 MiB"),
        (flood(BEGIN), "outside call limit of 1000"),
        ("(drop (memory.grow (i32.const 999))) (i32.store (i32.const 12) (i32.const 17000000))".into(), "size limit"),
        ("(drop (memory.grow (i32.const 999))) (i32.store (i32.const 12) (i32.const 60000000))".into(), "size limit"),
    ];
    let mut bench = Bench::new();
    bench.limits.cpu = Duration::from_secs(120);
    for (body, expected) in cases {
        let failure = failed(bench.run(&body, "sleep", &json!(1)).await);
        assert!(failure.starts_with("limit: ") && failure.contains(expected), "{body}: {failure}");
    }
}

#[tokio::test]
async fn waiting_counts_against_the_timeout_and_not_the_cpu() {
    let mut bench = Bench::new();
    (bench.limits.cpu, bench.limits.timeout) = (Duration::from_millis(300), Duration::from_millis(600));
    assert!(failed(bench.run(CALL, "sleep", &json!(60_000)).await).contains("timeout limit of 600ms"));
}

#[tokio::test]
async fn time_off_the_processor_is_not_cpu_time() {
    let mut bench = Bench::new();
    bench.limits.cpu = Duration::from_millis(200);
    bench.run = Arc::new(Run { stall: bench.limits.cpu, ..Run::default() });
    let stall_then_yield = "(call $log (call $input)) (loop)";
    assert_eq!(done(bench.run(&stall_then_yield.repeat(4), "", &json!(null)).await), json!({}));
}

#[tokio::test]
async fn a_guest_that_spins_as_it_starts_is_stopped_and_starves_no_other() {
    let mut bench = Bench::new();
    bench.limits.cpu = Duration::from_millis(500);
    let spinner = bench.sandbox.load(&bench.code("(func $spin (loop (br 0))) (start $spin)", "")).await.unwrap();
    let healthy = bench.plugin(CALL).await;
    let mut spinning = std::pin::pin!(bench.sandbox.run(&spinner, bench.task("", &json!(null))));
    tokio::select! {
        biased;
        outcome = &mut spinning => panic!("the spinner kept the only thread: {outcome:?}"),
        outcome = bench.sandbox.run(&healthy, bench.task("sleep", &json!(1))) => assert_eq!(done(outcome), json!(null)),
    }
    assert!(failed(spinning.await).contains("cpu limit of 500ms"));
}

#[tokio::test]
async fn work_past_the_slots_or_the_memory_queues() {
    let bench = Bench::new();
    let grow = "(drop (memory.grow (i32.const 2000)))";
    for (tasks, body) in [(2500, CALL.to_owned()), (80, format!("{grow} {CALL} {grow}"))] {
        bench.new_task();
        let plugin = bench.plugin(&body).await;
        let tasks: Vec<_> = (0..tasks).map(|_| bench.task("sleep", &json!(300))).collect();
        for outcome in join_all(tasks.into_iter().map(|task| bench.sandbox.run(&plugin, task))).await {
            assert_eq!(done(outcome), json!(null));
        }
    }
}

#[tokio::test]
async fn nothing_is_left_from_the_last_task() {
    let bench = Bench::new();
    let body = "(if (i32.load (i32.const 999)) (then unreachable)) (i32.store (i32.const 999) (i32.const 1))";
    let plugin = bench.plugin(body).await;
    for _ in 0..300 {
        assert_eq!(done(bench.sandbox.run(&plugin, bench.task("", &json!(null))).await), json!({}));
    }
}

#[tokio::test]
async fn a_reducer_takes_large_values_and_makes_no_calls() {
    let bench = Bench::new();
    let (first, large) = (bench.plugin("").await, Json::of(&"[".repeat(17 << 20)));
    assert_eq!(bench.sandbox.reduce(&first, "", None, &Json::of(&1)).unwrap(), Json::of(&1));
    assert!(bench.sandbox.reduce(&first, "", Some(&large), &Json::null()).unwrap() == large);
    let failure = bench.sandbox.reduce(&bench.plugin(CALL).await, "sleep", None, &Json::null()).unwrap_err();
    assert!(failure.message.contains("a reducer has just its arguments"), "{failure}");
}
