//! Tasks that wait while instances or memory are short.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt as _;
use futures::future::join_all;
use osier_graph::{Json, Tenant};
use osier_sandbox::capability::{Capabilities, Repeat};
use osier_sandbox::{LiveEvent, Options, Sandbox, Task};
use serde_json::json;
use tokio::sync::Barrier;

use crate::support::{Bench, CALL, done, failed};

/// Takes 625 MiB without writing to it. That is more than guests have between them, so each needs the overdraft.
const GROW: &str = "(drop (memory.grow (i32.const 10000)))";

fn with_little_memory() -> Bench {
    let mut bench = Bench::new();
    let options = Options { cache_dir: bench.folder.path().into(), compiler: None, max_memory: Some(1 << 30) };
    bench.sandbox = Sandbox::new(options).unwrap().with_capabilities(bench.sandbox.capabilities().clone());
    bench.limits.memory = 1 << 30;
    bench
}

/// Grants `meet`, an unsafe call that returns once `crowd` tasks have made it. Gives the number of calls.
fn grant_meeting(bench: &mut Bench, crowd: usize) -> Arc<AtomicUsize> {
    let calls = Arc::new(AtomicUsize::new(0));
    let shared = (calls.clone(), Arc::new(Barrier::new(crowd)));
    let mut capabilities = Capabilities::default();
    capabilities.register_fn("meet", Repeat::Unsafe, move |call| {
        let (calls, everyone) = shared.clone();
        async move {
            calls.fetch_add(1, Relaxed);
            everyone.wait().await;
            Ok(call.request)
        }
    });
    bench.sandbox = bench.sandbox.with_capabilities(capabilities);
    bench.grants.capabilities.insert("meet".to_owned(), Json::empty_object());
    calls
}

#[tokio::test]
async fn more_tasks_wait_at_once_than_there_is_room_for_and_nothing_is_repeated() {
    const SPEAK: &str = "(call $log (call $input)) (call $emit (call $input))";
    for (crowd, grow) in [(1200, ""), (5, GROW)] {
        let mut bench = with_little_memory();
        let calls = grant_meeting(&mut bench, crowd);
        let plugin = bench.plugin(&format!("{grow} {SPEAK} {CALL} {SPEAK} {CALL}")).await;
        let tasks: Vec<_> = (0..crowd).map(|n| bench.task("meet", &json!(n))).collect();
        let outcomes = join_all(tasks.into_iter().map(|task| bench.sandbox.run(&plugin, task))).await;
        assert!(outcomes.into_iter().map(done).eq((0..crowd).map(|n| json!(n))));
        assert_eq!(calls.load(Relaxed), 2 * crowd);
        let events = bench.run.events.lock();
        let logs = events.iter().filter(|event| matches!(event, LiveEvent::Log(_))).count();
        assert_eq!((logs, events.len()), (2 * crowd, 4 * crowd));
        let load = bench.sandbox.instance_load();
        assert!(load.given_up > 0 && (load.in_use, load.queued) == (0, 0), "{load:?}");
        assert_eq!(bench.sandbox.memory().guest_bytes(), 0);
    }
}

#[tokio::test]
async fn a_crowd_that_fits_does_not_run_again_after_each_short_wait() {
    let (tasks, waits) = (600, 6);
    let bench = Bench::new();
    let plugin = bench.plugin(&CALL.repeat(waits)).await;
    let crowd: Vec<_> = (0..tasks).map(|_| bench.task("sleep", &json!(100))).collect();
    for outcome in join_all(crowd.into_iter().map(|task| bench.sandbox.run(&plugin, task))).await {
        assert_eq!(done(outcome), json!(null));
    }
    let given_up = bench.sandbox.instance_load().given_up;
    assert!(given_up <= tasks, "{given_up}");
}

#[tokio::test]
async fn the_timeout_counts_while_a_task_has_no_instance() {
    let mut bench = with_little_memory();
    bench.limits.timeout = Duration::from_millis(300);
    grant_meeting(&mut bench, 4);
    let plugin = bench.plugin(&format!("{GROW} {CALL}")).await;
    let tasks: Vec<_> = (0..3).map(|_| bench.task("meet", &json!(null))).collect();
    for outcome in join_all(tasks.into_iter().map(|task| bench.sandbox.run(&plugin, task))).await {
        assert!(failed(outcome).contains("timeout limit of 300ms"));
    }
    assert!(bench.sandbox.instance_load().given_up > 0);
}

#[tokio::test]
async fn running_again_gains_a_task_no_more_than_its_cpu_limit() {
    let mut bench = with_little_memory();
    bench.limits.cpu = Duration::from_millis(40);
    let plugin = bench.plugin(&format!("{GROW} {}", CALL.repeat(30))).await;
    let tasks: Vec<_> = (0..3).map(|_| bench.task("sleep", &json!(20))).collect();
    for outcome in join_all(tasks.into_iter().map(|task| bench.sandbox.run(&plugin, task))).await {
        assert_eq!(done(outcome), json!(null));
    }
    // Each instance counts for at least 2 ms.
    let given_up = bench.sandbox.instance_load().given_up;
    assert!((1..=3 * 20).contains(&given_up), "{given_up}");
}

#[tokio::test]
async fn another_graph_or_user_starts_while_one_has_tasks_queued() {
    for (tasks, grow) in [(2300, ""), (20, "(drop (memory.grow (i32.const 3800)))")] {
        let bench = with_little_memory();
        let (sleeper, healthy) = (bench.plugin(&format!("{grow} {CALL}")).await, bench.plugin("").await);
        let task = |graph, user, function| Task {
            tenant: Tenant::new(graph, Some(user)),
            ..bench.task(function, &json!(3000))
        };
        let tasks: Vec<_> = (0..tasks).map(|_| task("a", "greedy", "sleep")).collect();
        let mut sleepers: Vec<_> = tasks.into_iter().map(|task| Box::pin(bench.sandbox.run(&sleeper, task))).collect();
        while bench.sandbox.instance_load().queued == 0 {
            for sleeper in &mut sleepers {
                assert!(tokio::task::unconstrained(sleeper).now_or_never().is_none());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        // The sleepers are no longer polled, so they give up nothing. The room that they had to leave is enough.
        for (graph, user) in [("b", "greedy"), ("a", "other")] {
            let run = bench.sandbox.run(&healthy, task(graph, user, ""));
            assert_eq!(done(tokio::time::timeout(Duration::from_secs(20), run).await.unwrap()), json!({}));
        }
    }
}
