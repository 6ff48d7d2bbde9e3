//! A read says that a thread was cut short only if it was.

use std::cell::Cell;

use super::support::*;
use crate::Store;

/// As the runtime decides it.
fn is_cut_short(store: &Store, thread: &crate::Thread) -> bool {
    thread.end.is_none() && !store.is_busy(thread)
}

/// Reads the thread `t` from a snapshot that was taken before `meanwhile`.
fn is_cut_short_around(store: &Store, meanwhile: impl FnOnce()) -> bool {
    let meanwhile = Cell::new(Some(meanwhile));
    let thread = store.read(|reader| {
        reader.swaps(GRAPH)?;
        if let Some(meanwhile) = meanwhile.take() {
            meanwhile();
        }
        reader.thread(GRAPH, "t")
    });
    is_cut_short(store, &thread.unwrap().unwrap())
}

#[test]
fn a_run_of_this_process_that_ends_around_a_read_was_not_cut_short() {
    on_all_stores(|test| {
        let lease = begin(&test.store, "t");
        let read_earlier = test.thread("t");
        assert!(!is_cut_short_around(&test.store, || finish(&lease).unwrap()));
        assert!(!is_cut_short(&test.store, &read_earlier));
    });
}

#[test]
fn a_run_whose_process_finishes_and_exits_during_a_read_was_not_cut_short() {
    on_durable_stores(|test| {
        let other = test.open_again();
        let owner = other.0.write_connection.owner;
        let lease = begin(&other, "t");
        let finish_and_exit = || {
            finish(&lease).unwrap();
            drop((lease, other));
            eventually("its lock is gone", || !test.connection().is_alive(owner).unwrap());
        };
        assert!(!is_cut_short_around(&test.store, finish_and_exit));
    });
}

#[test]
fn a_run_whose_process_has_died_was_cut_short() {
    on_all_stores(|test| {
        let _running = begin(&test.store, "running");
        drop(begin(&test.store, "t"));
        eventually("the lease is gone", || !test.store.is_busy(&test.thread("t")));
        test.execute("UPDATE threads SET owner = 1 WHERE name = 't'", &[]);

        let (listings, _) =
            test.store.read(|reader| reader.listings_by_key(&reader.thread_keys(GRAPH)?, usize::MAX)).unwrap();
        let cut_short: Vec<_> = listings.iter().map(|listing| is_cut_short(&test.store, &listing.thread)).collect();
        assert_eq!(cut_short, [false, true]);
        write(&test.store.lease(&test.thread("t")).unwrap(), "resumed").unwrap();
    });
}
