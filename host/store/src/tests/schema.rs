//! The statements are shared, so the two schemas must agree.

use super::support::*;
use crate::{Role, Store};

/// These are for a cluster, which needs Postgres.
const POSTGRES_ONLY: [&str; 3] = ["dispatches", "osier_store", "parts"];

#[test]
fn both_backends_have_the_same_tables_and_columns_in_the_same_order() {
    let sqlite = TestStore::file().texts(
        "SELECT tables.name || '.' || columns.name || ' ' || columns.type || iif(\"notnull\" OR pk, ' NOT NULL', '')
         FROM sqlite_schema tables, pragma_table_info(tables.name) columns
         WHERE tables.type = 'table' ORDER BY tables.name, cid",
    );
    let mut postgres = TestStore::postgres().texts(
        "SELECT CAST(table_name || '.' || column_name || ' '
             || CASE data_type WHEN 'bigint' THEN 'INTEGER' WHEN 'bytea' THEN 'BLOB' ELSE upper(data_type) END
             || CASE is_nullable WHEN 'NO' THEN ' NOT NULL' ELSE '' END AS TEXT)
         FROM information_schema.columns WHERE table_schema = 'osier' ORDER BY table_name, ordinal_position",
    );
    postgres.retain(|column| !POSTGRES_ONLY.contains(&column.split_once('.').unwrap().0));
    assert!(sqlite.contains(&"threads.key INTEGER NOT NULL".to_owned()));
    assert_eq!(sqlite, postgres);
}

#[test]
fn a_store_is_not_upgraded_under_a_running_server() {
    on_durable_stores(|test| {
        let server = test.store.lock_server(Role::Sole).unwrap();
        let back_to_format_1 =
            if test.store.is_shared() { "UPDATE osier_store SET format = 1" } else { "PRAGMA user_version = 1" };
        test.execute(back_to_format_1, &[]);
        let refusal = || Store::open(&test.location).err().unwrap().message;
        assert!(refusal().contains("in use by a server or worker of an older Osier"), "{}", refusal());
        // Now the migration is tried, and finds that its first column is there already.
        drop(server);
        assert!(refusal().contains("position"), "{}", refusal());
    });
}
