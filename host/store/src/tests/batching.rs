//! Group commit: what shares a transaction, in what order, and what is left out.

use osier_graph::Json;
use osier_graph::state::State;

use super::support::*;
use crate::{CheckpointId, Op, ScopeId, TaskEvent};

fn result_of_step(step_index: u64) -> Op {
    Op::TaskEvent(task_of_step(step_index), TaskEvent::Finished(Default::default()))
}

fn close_step(step_index: u64) -> Op {
    Op::DropResults { scope: ScopeId(1), step_index, task: None }
}

/// A thread can have only one snapshot at a checkpoint, so the database rejects a second.
fn snapshot() -> Op {
    Op::Snapshot { at: CheckpointId(1), state: State::default(), context: Json::null() }
}

#[test]
fn what_many_leases_have_queued_commits_together_and_in_order() {
    on_all_stores(|test| {
        let names = ["a", "b", "c"];
        let leases = names.map(|name| begin(&test.store, name));
        let words: Vec<_> = (0..100).map(|number| number.to_string()).collect();
        test.while_writer_is_busy(|| {
            for word in &words {
                for lease in &leases {
                    lease.write([journal_entry(word)]);
                }
            }
        });
        for lease in &leases {
            block_on(lease.flush()).unwrap();
        }
        assert_eq!(test.spy.count("COMMIT"), 1);
        for name in names {
            assert_eq!(test.journal(name), words);
        }
    });
}

#[test]
fn after_a_failure_a_lease_writes_nothing_and_others_go_on() {
    on_all_stores(|test| {
        let failing = begin(&test.store, "failing");
        let healthy = begin(&test.store, "healthy");
        failing.write([snapshot()]);
        write(&failing, "before").unwrap();
        test.while_writer_is_busy(|| {
            failing.write([journal_entry("with"), snapshot()]);
            healthy.write([journal_entry("beside")]);
        });
        let failure = block_on(failing.flush()).unwrap_err();
        assert_eq!(write(&failing, "after").unwrap_err().message, failure.message);
        assert!(finish(&failing).is_err());
        write(&healthy, "later").unwrap();

        assert_eq!(test.journal("failing"), ["before"]);
        assert_eq!(test.journal("healthy"), ["beside", "later"]);
        eventually("the failed lease's thread is free", || !test.store.is_busy(&test.thread("failing")));
    });
}

#[test]
fn the_results_of_a_step_that_has_closed_are_never_written() {
    on_all_stores(|test| {
        let lease = begin(&test.store, "t");
        let stored_steps = || test.texts("SELECT CAST(turn AS TEXT) FROM notes WHERE is_result = 1 ORDER BY turn");
        test.while_writer_is_busy(|| lease.write([result_of_step(1), close_step(1), result_of_step(2), close_step(2)]));
        block_on(lease.flush()).unwrap();
        assert_eq!(test.spy.count("INSERT INTO notes"), 0);

        // A result is kept if its step is open, or has been opened again.
        lease.write([result_of_step(3), close_step(4), result_of_step(4)]);
        block_on(lease.flush()).unwrap();
        assert_eq!(stored_steps(), ["3", "4"]);
        lease.write([close_step(3)]);
        block_on(lease.flush()).unwrap();
        assert_eq!(stored_steps(), ["4"]);
    });
}

#[test]
fn closing_a_store_commits_what_is_queued() {
    on_durable_stores(|test| {
        let other = test.open_again();
        let lease = begin(&other, "t");
        lease.write([journal_entry("queued")]);
        drop((lease, other));
        assert_eq!(test.journal("t"), ["queued"]);
        assert!(!test.store.is_busy(&test.thread("t")));
    });
}
