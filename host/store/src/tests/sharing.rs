//! One tenant's flood of writes beside another's single write.

use super::support::*;
use crate::Thread;

const FLOOD: usize = 2000;

/// How many rows had been written when the one with `word` was.
fn position_of(test: &TestStore, word: &str) -> usize {
    let statements = test.spy.statements.lock();
    let mut rows = statements.iter().filter(|(sql, _)| sql.starts_with("INSERT INTO notes"));
    rows.position(|(_, values)| format!("{values:?}").contains(word)).unwrap()
}

#[test]
fn a_flood_of_writes_lets_another_graph_or_user_into_the_next_commit() {
    for (graph, user) in [("other", None), (GRAPH, Some("bob"))] {
        let test = TestStore::file();
        let floods = ["a", "b"].map(|name| begin(&test.store, name));
        let healthy = test.store.lease(&Thread::new(graph, "healthy")).unwrap();
        healthy.set_user(user.map(Into::into));
        let words: Vec<_> = (0..FLOOD).map(|number| number.to_string()).collect();
        test.while_writer_is_busy(|| {
            for pair in words.chunks(2) {
                floods.iter().for_each(|flood| flood.write(pair.iter().map(|word| journal_entry(word))));
            }
            healthy.write([journal_entry("healthy")]);
        });
        for lease in floods.iter().chain([&healthy]) {
            block_on(lease.flush()).unwrap();
        }
        assert!(position_of(&test, "healthy") < FLOOD / 4);
        assert_eq!(test.journal("a"), words);
        assert_eq!(test.journal("b"), words);
    }
}

#[test]
fn ops_that_are_queued_together_commit_together_however_many() {
    let test = TestStore::file();
    let large = begin(&test.store, "large");
    let other = test.store.lease(&Thread::new("other", "t")).unwrap();
    write(&other, "makes the store a shared one").unwrap();
    test.while_writer_is_busy(|| {
        for _ in 0..2 {
            large.write((0..FLOOD).map(|number| journal_entry(&number.to_string())));
        }
    });
    block_on(large.flush()).unwrap();
    assert_eq!(test.spy.count("COMMIT"), 2);
    assert_eq!(test.journal("large").len(), 2 * FLOOD);
}
