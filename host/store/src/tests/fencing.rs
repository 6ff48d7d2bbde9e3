//! Only one lease writes a thread, and each of its commits holds exactly once.

use osier_graph::FailureKind;

use super::support::*;
use crate::Thread;

#[test]
fn a_thread_that_is_being_written_cannot_be_leased() {
    on_durable_stores(|test| {
        let other = test.open_again();
        let lease = begin(&test.store, "t");
        for store in [&test.store, &other] {
            let thread = store.read(|reader| reader.thread(GRAPH, "t")).unwrap().unwrap();
            assert_eq!(store.lease(&thread).err().unwrap().kind, FailureKind::Busy);
        }
        finish(&lease).unwrap();
        write(&other.lease(&test.thread("t")).unwrap(), "next").unwrap();
    });
}

#[test]
fn of_two_processes_that_claim_a_thread_only_the_first_writes() {
    on_durable_stores(|test| {
        let other = test.open_again();
        finish(&begin(&test.store, "old")).unwrap();
        let old = test.thread("old");
        for (mine, theirs) in [(old.clone(), old), (Thread::new(GRAPH, "new"), Thread::new(GRAPH, "new"))] {
            let loser = test.store.lease(&mine).unwrap();
            let winner = other.lease(&theirs).unwrap();
            write(&winner, "winner").unwrap();
            assert_eq!(write(&loser, "loser").unwrap_err().kind, FailureKind::Busy);
            assert!(finish(&loser).is_err());
            write(&winner, "still").unwrap();
            assert_eq!(test.journal(&mine.name), ["winner", "still"]);
        }
    });
}

#[test]
fn a_lease_that_has_lost_its_thread_writes_nothing() {
    on_durable_stores(|test| {
        let stale = begin(&test.store, "t");
        write(&stale, "before").unwrap();
        // This is what others see when the owner's connection has dropped.
        test.execute("UPDATE threads SET owner = NULL", &[]);
        let other = test.open_again();
        let successor = other.lease(&test.thread("t")).unwrap();
        write(&successor, "successor").unwrap();

        stale.write([remember("stale", "key", osier_graph::Json::null())]);
        assert!(write(&stale, "stale").unwrap_err().message.contains("taken over"));
        assert!(block_on(stale.confirm()).is_err());
        assert!(finish(&stale).is_err());
        write(&successor, "still").unwrap();
        assert_eq!(test.journal("t"), ["before", "successor", "still"]);
        assert!(test.texts("SELECT body FROM memory").is_empty());
        let thread = test.thread("t");
        assert!(thread.end.is_none() && test.store.is_busy(&thread));
    });
}

#[test]
fn a_commit_whose_answer_was_lost_is_written_once() {
    on_all_stores(|test| {
        for has_held in [true, false] {
            let name = has_held.to_string();
            let lease = test.store.lease(&Thread::new(GRAPH, &name)).unwrap();
            for word in ["claim", "middle"] {
                test.spy.lose_next_commit(has_held);
                write(&lease, word).unwrap();
            }
            test.spy.lose_next_commit(has_held);
            finish(&lease).unwrap();
            assert_eq!(test.journal(&name), ["claim", "middle"]);
            assert!(test.thread(&name).end.is_some());
        }
    });
}

#[test]
fn a_lost_commit_is_not_mistaken_for_another_leases() {
    on_all_stores(|test| {
        let lease = begin(&test.store, "t");
        // The commit fails, and another lease's takes the thread to the very version that it would have.
        test.spy.on_next_commit(|connection| {
            connection.roll_back()?;
            connection.execute("UPDATE threads SET version = version + 1, lease = 1", &[])?;
            Err(crate::backend::StoreError::new(crate::backend::StoreErrorKind::ConnectionLost, "the connection broke"))
        });
        assert!(write(&lease, "lost").unwrap_err().message.contains("whether it was stored is unknown"));
        assert!(test.journal("t").is_empty());
    });
}
