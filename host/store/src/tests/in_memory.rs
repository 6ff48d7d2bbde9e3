//! What is particular to a store in memory.

use std::sync::atomic::{AtomicBool, Ordering};

use osier_graph::Json;

use super::support::*;
use crate::{Location, Role, Store};

#[test]
fn two_stores_in_one_process_are_apart() {
    let first = Store::open(&":memory:".into()).unwrap();
    let second = Store::open(&Location::Memory).unwrap();
    let _served = [&first, &second].map(|store| store.lock_server(Role::Sole).unwrap());
    assert!(first.lock_server(Role::Sole).is_err());
    let _lease = begin(&first, "t");
    assert!(first.clone().read(|reader| reader.thread(GRAPH, "t")).unwrap().is_some());
    assert!(second.read(|reader| reader.thread(GRAPH, "t")).unwrap().is_none());
}

#[test]
fn a_reader_and_the_writer_do_not_wait_for_each_other() {
    let test = TestStore::memory();
    let lease = begin(&test.store, "t");
    let count = "SELECT count(*) FROM notes";
    let counts = test.store.read(|reader| {
        let before = reader.number(count, &[])?;
        write(&lease, "during a read")?;
        Ok([before, reader.number(count, &[])?])
    });
    assert_eq!(counts.unwrap(), [0, 0]);
    test.while_writer_is_busy(|| {
        assert_eq!(test.journal("t"), ["during a read"]);
        assert!(test.texts("SELECT body FROM memory").is_empty());
    });
}

#[test]
fn readers_see_whole_commits_while_the_store_grows_and_shrinks() {
    let test = TestStore::memory();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    // Every commit gives both keys the same value.
                    let distinct =
                        test.texts("SELECT DISTINCT body FROM memory WHERE namespace = CAST('pair' AS BLOB)");
                    assert!(distinct.len() <= 1);
                }
            });
        }
        let write_all = scope.spawn(|| {
            for round in 0..120 {
                let value = Json::of(&format!("{round} ").repeat(10_000));
                let mut ops = vec![remember("pair", "a", value.clone()), remember("pair", "b", value.clone())];
                ops.push(remember("bulk", &round.to_string(), value));
                block_on(test.store.commit(ops)).unwrap();
                if round % 50 == 49 {
                    test.execute("DELETE FROM memory", &[]);
                    test.store.shrink(true).unwrap();
                }
            }
        });
        let outcome = write_all.join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    assert_eq!(test.texts("PRAGMA integrity_check"), ["ok"]);
    assert_eq!(test.texts("PRAGMA journal_mode"), ["wal"]);
    assert_eq!(test.texts("SELECT body FROM memory").len(), 22);
}
