use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use osier_graph::Tenant;
use proptest::prelude::*;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, yield_now};

use super::fair_queue::{FairQueue, Lane};
use super::pool::Pool;
use super::{SLICE, Shared, move_to_pool, pace, wait};

const LONGEST_TURN: Duration = Duration::from_millis(4);

/// Work that always wants another turn.
#[derive(Clone)]
struct Spinner {
    tenant: Tenant,
    cost: Duration,
}

/// Gives out `turns` turns on one core, and returns the time that each tenant got.
fn simulate(queue: &mut FairQueue<Spinner>, turns: usize) -> BTreeMap<Tenant, Duration> {
    let mut used = BTreeMap::new();
    for _ in 0..turns {
        let spinner = queue.pop(|_| true).unwrap();
        *used.entry(spinner.tenant.clone()).or_default() += spinner.cost;
        queue.charge(&spinner.tenant, Lane::Yielded, spinner.cost);
        queue.push(&spinner.tenant.clone(), Lane::Yielded, spinner);
    }
    used
}

fn spread(times: impl Iterator<Item = Duration> + Clone) -> Duration {
    times.clone().max().unwrap() - times.min().unwrap()
}

/// Each is a graph, a user, how many spinners they have, and the microseconds that each of their turns takes.
fn groups() -> impl Strategy<Value = Vec<(u8, u8, usize, u64)>> {
    prop::collection::vec((0..4_u8, 0..4_u8, 1..50_usize, 100..=LONGEST_TURN.as_micros() as u64), 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 48, ..ProptestConfig::default() })]

    /// Neither more tasks, longer turns, more users nor having been away earns a tenant more time.
    #[test]
    fn time_is_equal_between_graphs_and_then_between_users(early in groups(), late in groups()) {
        let mut queue = FairQueue::new();
        let mut users: BTreeMap<_, Vec<Tenant>> = BTreeMap::new();
        for groups in [early, late] {
            for (graph, user, count, cost) in groups {
                let tenant = Tenant::new(&graph.to_string(), Some(&user.to_string()));
                let spinner = Spinner { tenant: tenant.clone(), cost: Duration::from_micros(cost) };
                (0..count).for_each(|_| queue.push(&tenant, Lane::Yielded, spinner.clone()));
                let known = users.entry(graph).or_default();
                if !known.contains(&tenant) {
                    known.push(tenant);
                }
            }
            let used = simulate(&mut queue, 1000);
            let time_of = |tenant| used.get(tenant).copied().unwrap_or_default();
            let tolerance = 2 * LONGEST_TURN + SLICE;
            prop_assert!(spread(users.values().map(|users| users.iter().map(time_of).sum())) <= tolerance);
            for users in users.values() {
                prop_assert!(spread(users.iter().map(time_of)) <= tolerance);
            }
        }
    }
}

#[test]
fn a_newcomer_goes_ahead_of_a_thousand_spinners() {
    let spinning = Tenant::new("busy", Some("ann"));
    for newcomer in [Tenant::new("other", None), Tenant::new("busy", Some("bob")), spinning.clone()] {
        let mut queue = FairQueue::new();
        for _ in 0..1000 {
            queue.push(&spinning, Lane::Yielded, Spinner { tenant: spinning.clone(), cost: LONGEST_TURN });
        }
        simulate(&mut queue, 10);
        queue.push(&newcomer, Lane::Woken, Spinner { tenant: newcomer.clone(), cost: Duration::ZERO });
        assert_eq!(queue.pop(|_| true).unwrap().cost, Duration::ZERO, "{newcomer:?}");
    }
}

fn one_core() -> &'static Pool {
    Box::leak(Box::new(Pool::new(1)))
}

/// Credit is by graph and for the whole process, so each test has graphs of its own.
fn on<T: Send + 'static>(
    pool: &'static Pool,
    graph: &str,
    future: impl Future<Output = T> + Send + 'static,
) -> Shared<T> {
    Shared::new(pool, &Tenant::new(graph, None), Box::pin(future))
}

fn is_in_pool() -> bool {
    thread::current().name() == Some("osier-guest")
}

#[tokio::test]
async fn a_first_slice_is_inline_and_what_follows_a_long_one_is_not() {
    let slices = on(one_core(), "long", async {
        let first = is_in_pool();
        thread::sleep(SLICE);
        yield_now().await;
        (first, is_in_pool())
    });
    assert_eq!(slices.await, (false, true));
    let moved = on(one_core(), "moved", async {
        move_to_pool().await;
        // Timers still work there.
        let is_in_pool = is_in_pool();
        tokio::time::sleep(Duration::from_millis(1)).await;
        is_in_pool
    });
    assert!(moved.await);
}

#[tokio::test]
async fn many_short_futures_use_up_their_graphs_credit_and_no_others() {
    let pool = one_core();
    let short = || async {
        thread::sleep(SLICE / 3);
        is_in_pool()
    };
    let mut inline = 0;
    while !on(pool, "many", short()).await {
        inline += 1;
        assert!(inline < 10_000);
    }
    assert!(!on(pool, "few", short()).await);
}

#[tokio::test]
async fn another_graph_waits_for_no_round_of_spinners() {
    let (pool, slices) = (one_core(), Arc::new(AtomicUsize::new(0)));
    let mut spinners = JoinSet::new();
    for slices in vec![slices.clone(); 1000] {
        let spin = async move {
            loop {
                slices.fetch_add(1, SeqCst);
                thread::sleep(SLICE);
                yield_now().await;
            }
        };
        spinners.spawn(on::<()>(pool, "spinning", spin).in_pool());
    }
    while slices.load(SeqCst) < 10 {
        yield_now().await;
    }
    let counter = slices.clone();
    let mut healthy = on(pool, "healthy", async move { counter.load(SeqCst) }).in_pool();
    assert!(futures::poll!(&mut healthy).is_pending());
    let when_queued = slices.load(SeqCst);
    assert!(healthy.await < when_queued + 20);
}

#[tokio::test]
async fn spinners_leave_a_core_to_a_graph_with_short_work() {
    let pool: &'static Pool = Box::leak(Box::new(Pool::new(2)));
    let mut spinners = JoinSet::new();
    for _ in 0..100 {
        let spin = async {
            loop {
                thread::sleep(SLICE);
                yield_now().await;
            }
        };
        spinners.spawn(on::<()>(pool, "heavy", spin).in_pool());
    }
    for tries in 0.. {
        assert!(tries < 10_000, "{:?}", pool.load());
        on(pool, "light", async {}).await;
        tokio::time::sleep(SLICE).await;
        let load = pool.load();
        if load.running == 1 && load.held == 0 && load.queued == 99 {
            break;
        }
    }
}

/// Starts code that stays in one slice until it is told to stop, and shows that the runtime and the pool still serve.
async fn check_others_go_on(graph: &'static str, is_inline: bool, until: fn(&AtomicBool)) {
    let (pool, is_done) = (one_core(), Arc::new(AtomicBool::new(false)));
    let mut stuck = JoinSet::new();
    for is_done in [is_done.clone(), is_done.clone()] {
        let (has_begun, begun) = oneshot::channel();
        let future = on(pool, graph, async move {
            has_begun.send(()).unwrap();
            until(&is_done);
        });
        stuck.spawn(if is_inline { future } else { future.in_pool() });
        begun.await.unwrap();
    }
    tokio::spawn(on(pool, "beside", async move { is_done.store(true, SeqCst) }).in_pool()).await.unwrap();
    stuck.join_all().await;
}

fn sleep_until(is_done: &AtomicBool) {
    while !is_done.load(SeqCst) {
        thread::sleep(SLICE);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn code_that_cannot_yield_keeps_neither_the_worker_nor_a_turn() {
    let pace_until = |is_done: &AtomicBool| {
        while !is_done.load(SeqCst) {
            pace();
        }
    };
    check_others_go_on("pacing", true, pace_until).await;
    check_others_go_on("waiting", true, |is_done| wait(|| sleep_until(is_done))).await;
    check_others_go_on("silent", false, sleep_until).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_tenant_holds_only_a_few_threads() {
    let (pool, is_done) = (one_core(), Arc::new(AtomicBool::new(false)));
    let (has_begun, begun) = mpsc::channel();
    let block = |(has_begun, is_done): (mpsc::Sender<()>, Arc<AtomicBool>)| async move {
        has_begun.send(()).unwrap();
        wait(|| sleep_until(&is_done));
    };
    let mut blocked: Vec<_> =
        vec![(has_begun, is_done.clone()); 50].into_iter().map(|it| on(pool, "holding", block(it)).in_pool()).collect();
    for future in &mut blocked {
        assert!(futures::poll!(future).is_pending());
    }
    assert_eq!(begun.iter().take(4).count(), 4);
    for _ in 0..50 {
        on(pool, "not holding", async { thread::sleep(SLICE) }).in_pool().await;
    }
    assert_eq!(begun.try_iter().count(), 0);
    is_done.store(true, SeqCst);
    futures::future::join_all(blocked).await;
    assert_eq!(begun.try_iter().count(), 46);
}

#[tokio::test]
async fn a_future_in_the_pool_is_dropped_and_panics_as_any_other() {
    let pool = one_core();
    let (has_begun, begun) = oneshot::channel();
    let (kept, is_dropped) = oneshot::channel::<()>();
    let spin = async move {
        let _kept = kept;
        has_begun.send(()).unwrap();
        loop {
            yield_now().await;
        }
    };
    let spinning = tokio::spawn(on::<()>(pool, "dropped", spin).in_pool());
    begun.await.unwrap();
    spinning.abort();
    assert!(is_dropped.await.is_err());

    let panicked = tokio::spawn(on::<()>(pool, "dropped", async { panic!("as expected") }).in_pool()).await;
    assert_eq!(panicked.unwrap_err().into_panic().downcast_ref(), Some(&"as expected"));
    assert!(on(pool, "dropped", async { is_in_pool() }).in_pool().await);
}
