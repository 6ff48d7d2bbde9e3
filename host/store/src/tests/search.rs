//! Thread searches find the right threads, with work that is linear at worst.

use osier_graph::{Digest, Json};
use rusqlite::{StatementStatus, params_from_iter};

use super::support::*;
use crate::backend::values;
use crate::listing::entry_digest;
use crate::{Location, Order, Search, Status};

/// Enough that half of them count as many.
const THREADS: i64 = 12_000;

/// Thread `n` is named `t` and `n`. Each label is `true` or `false` for it by the rule here.
const LABELS: [(&str, &str); 4] =
    [("even", "key % 2 = 0"), ("odd", "key % 2 = 1"), ("late", "key > 100"), ("rare", "key % 1000 = 0")];

fn fill(test: &TestStore) {
    let sql = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {THREADS})
         INSERT INTO threads (key, graph, name, head, last, version, status, created, updated)
         SELECT n, '{GRAPH}', 't' || n, 0, 0, 1, 'done', n, -n FROM numbers"
    );
    test.execute(&sql, &[]);
    for (label, rule) in LABELS {
        let sql =
            format!("INSERT INTO labels SELECT name, ?, CASE WHEN {rule} THEN ? ELSE ? END, created FROM threads");
        let entry = |value: bool| entry_digest(label, &Json::of(&value));
        test.execute(&sql, values![Digest::of(label), entry(true), entry(false)]);
    }
}

fn search_for(labels: &[&str], order: Order) -> Search {
    let metadata = labels.iter().map(|label| (label.to_string(), Json::of(&true))).collect();
    Search { graphs: vec![GRAPH.to_owned()], metadata, order, limit: 3, ..Search::default() }
}

/// Runs the queries that the spy has seen again, and counts SQLite's instructions or the rows that Postgres reads.
fn take_work(test: &TestStore) -> i64 {
    let mut statements = std::mem::take(&mut *test.spy.statements.lock());
    statements.retain(|(sql, _)| sql.starts_with("SELECT"));
    if let Location::File(path) = &test.location {
        let connection = rusqlite::Connection::open(path).unwrap();
        let mut instructions = 0;
        for (sql, values) in statements {
            let mut statement = connection.prepare(&sql).unwrap();
            statement.query_map(params_from_iter(values), |_| Ok(())).unwrap().for_each(Result::unwrap);
            instructions += i64::from(statement.get_status(StatementStatus::VmStep));
        }
        return instructions;
    }
    let connection = test.connection();
    let sql = "SELECT CAST(sum(pg_stat_get_xact_tuples_returned(oid)) AS BIGINT) FROM pg_class
               WHERE relnamespace = 'osier'::regnamespace";
    let rows_read = || connection.row(sql, &[], |row| row.integer(0)).unwrap().unwrap();
    connection.execute("BEGIN", &[]).unwrap();
    let before = rows_read();
    for (sql, values) in statements {
        connection.execute(&sql, &values).unwrap();
    }
    let work = rows_read() - before;
    connection.commit().unwrap();
    work
}

fn check_searches(test: &TestStore) {
    assert_eq!(test.store.read(|reader| reader.count(&search_for(&[], Order::Created))).unwrap(), THREADS);
    let counting = take_work(test);

    for (labels, order, expected, count) in [
        (&["even", "odd"][..], Order::Created, &[][..], 0),
        (&["even", "odd"], Order::Updated, &[], 0),
        (&["late", "even", "odd"], Order::Name, &[], 0),
        (&["odd", "late"], Order::Created, &[11_999, 11_997, 11_995], 5_950),
        (&["odd", "late"], Order::Updated, &[101, 103, 105], 5_950),
        (&["even"], Order::Created, &[12_000, 11_998, 11_996], 6_000),
        (&["even"], Order::Updated, &[2, 4, 6], 6_000),
        (&["even", "rare"], Order::Created, &[12_000, 11_000, 10_000], 12),
        (&["odd", "rare"], Order::Name, &[], 0),
    ] {
        let search = search_for(labels, order);
        let found = test.store.read(|reader| reader.search(&search)).unwrap();
        assert_eq!(found.iter().map(|key| key.0).collect::<Vec<_>>(), expected, "{search:?}");
        let work = take_work(test);
        println!("{labels:?} by {order:?}: {work} against {counting} for counting");
        assert!(work < counting * 3 * labels.len() as i64, "{search:?}");
        assert_eq!(test.store.read(|reader| reader.count(&search)).unwrap(), count, "{search:?}");
        test.spy.statements.lock().clear();
    }

    // Labels that often agree fill a page early, so the rest of their threads are not read.
    test.store.read(|reader| reader.search(&search_for(&["odd", "late"], Order::Created))).unwrap();
    test.spy.statements.lock().retain(|(sql, _)| !sql.starts_with("SELECT count"));
    assert!(take_work(test) < counting / 20);
}

#[test]
fn a_search_by_common_labels_costs_about_what_counting_does() {
    on_durable_stores(|test| {
        fill(test);
        check_searches(test);
        // The planner must not do worse once it has statistics.
        test.execute(if test.store.is_shared() { "VACUUM ANALYZE" } else { "ANALYZE" }, &[]);
        check_searches(test);
    });
}

#[test]
fn a_search_of_one_users_threads_reads_only_those() {
    on_durable_stores(|test| {
        fill(test);
        test.execute("UPDATE threads SET user_name = CASE WHEN key <= 10 THEN 'ada' ELSE 'bob' END", &[]);
        for has_statistics in [false, true] {
            if has_statistics {
                test.execute(if test.store.is_shared() { "VACUUM ANALYZE" } else { "ANALYZE" }, &[]);
            }
            test.spy.statements.lock().clear();
            test.store.read(|reader| reader.count(&search_for(&[], Order::Created))).unwrap();
            let counting = take_work(test);
            for (labels, order, status, or_asking, expected) in [
                (&[][..], Order::Created, None, false, &[10, 9, 8][..]),
                (&["even"], Order::Updated, Some(Status::Done), false, &[2, 4, 6]),
                (&["late"], Order::Name, None, false, &[]),
                (&["odd"], Order::Status, Some(Status::Done), true, &[9, 7, 5]),
            ] {
                let search = Search { user: Some("ada".to_owned()), status, or_asking, ..search_for(labels, order) };
                let found = test.store.read(|reader| reader.search(&search)).unwrap();
                assert_eq!(found.iter().map(|key| key.0).collect::<Vec<_>>(), expected, "{search:?}");
                assert!(take_work(test) < counting / 50, "{search:?}");
            }
        }
    });
}

#[test]
fn listings_are_loaded_in_the_order_asked_for_and_only_as_many_as_fit() {
    on_durable_stores(|test| {
        for name in ["a", "b", "c", "d"] {
            finish(&begin(&test.store, name)).unwrap();
        }
        let keys = ["d", "a", "c", "b"].map(|name| test.thread(name).key);
        test.execute("UPDATE threads SET metadata = ?", values![format!(r#"{{"text": "{}"}}"#, "x".repeat(10_000))]);
        test.execute("DELETE FROM threads WHERE name = 'a'", &[]);
        for (max_bytes, expected, expected_used) in [(0, "d", 1), (25_000, "dc", 3), (usize::MAX, "dcb", 4)] {
            let (listings, used) = test.store.read(|reader| reader.listings_by_key(&keys, max_bytes)).unwrap();
            let names: String = listings.iter().map(|listing| listing.thread.name.as_str()).collect();
            assert_eq!((names.as_str(), used), (expected, expected_used));
        }
    });
}
