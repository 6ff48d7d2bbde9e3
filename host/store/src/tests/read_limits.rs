//! A read stops when its caller has gone, or when it has read too much.

use std::time::Duration;

use osier_graph::FailureKind;
use tokio_util::sync::CancellationToken;

use super::support::*;
use crate::{ReadLimits, ScopeId};

#[test]
fn cancelling_interrupts_a_statement_that_would_never_end() {
    const ENDLESS: &str =
        "WITH RECURSIVE endless (n) AS (SELECT 1 UNION ALL SELECT n FROM endless) SELECT count(*) FROM endless";
    on_all_stores(|test| {
        let cancel = CancellationToken::new();
        let limits = ReadLimits::new(cancel.clone(), usize::MAX);
        let running =
            "SELECT query FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'WITH RECURSIVE endless%'";
        let is_running_on_server = || test.store.is_shared() && !test.texts(running).is_empty();
        std::thread::scope(|scope| {
            let read = scope.spawn(|| limits.apply(|| test.store.read(|reader| reader.number(ENDLESS, &[]))));
            eventually("it has begun", || test.spy.count(ENDLESS) > 0);
            eventually("the server has it", || !test.store.is_shared() || is_running_on_server());
            std::thread::sleep(Duration::from_millis(10));
            cancel.cancel();
            assert_eq!(read.join().unwrap().unwrap_err().kind, FailureKind::Cancelled);
        });
        eventually("the server has stopped too", || !is_running_on_server());

        let count = || test.store.read(|reader| reader.thread_keys(GRAPH));
        assert_eq!(limits.apply(count).unwrap_err().kind, FailureKind::Cancelled);
        assert!(!limits.is_exceeded());
        assert!(count().unwrap().is_empty());
    });
}

#[test]
fn rows_are_charged_as_they_arrive() {
    on_durable_stores(|test| {
        let lease = begin(&test.store, "t");
        lease.write((0..60).map(|_| journal_entry(&"x".repeat(100_000))));
        finish(&lease).unwrap();
        let key = test.thread("t").key;
        let read_all = || test.store.read(|reader| reader.task_events(key, ScopeId(1), 0));

        // Postgres reads and drops the rest of a small result, and gives up the connection for a large one.
        for max_bytes in [250_000, 5_000_000] {
            test.spy.bytes_read.store(0, std::sync::atomic::Ordering::Relaxed);
            let limits = ReadLimits::new(CancellationToken::new(), max_bytes);
            assert_eq!(limits.apply(read_all).unwrap_err().kind, FailureKind::Limit);
            assert!(limits.is_exceeded());
            assert!(test.spy.bytes_read.load(std::sync::atomic::Ordering::Relaxed) < max_bytes + 110_000);
        }
        let limits = ReadLimits::new(CancellationToken::new(), 7_000_000);
        assert_eq!(limits.apply(read_all).unwrap().len(), 60);
        assert_eq!(limits.apply(read_all).unwrap_err().kind, FailureKind::Limit);
    });
}
