//! Making a database's tables, and bringing them up to date.

use tokio_postgres::{Client, GenericClient};

use super::classify;
use super::connection::{LOCK_SCHEMA, ROLE_LOCK};
use crate::backend::{StoreError, due_migrations};

/// A store's format is the number of these that it has had.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];

/// Nothing is written unless the schema is empty, or a store of an earlier format that no server is using.
pub(super) async fn migrate(client: &mut Client, store: &str) -> Result<(), StoreError> {
    let failed = |error| classify(store, &error);
    let mut format = format_of(client).await.map_err(failed)?;
    if !due_migrations(MIGRATIONS, format).is_empty() {
        format = upgrade(client).await.map_err(failed)?;
    }
    match format {
        Some(format) if format == MIGRATIONS.len() as i64 => Ok(()),
        Some(1..) if !due_migrations(MIGRATIONS, format).is_empty() => Err(StoreError::served_by_older(store)),
        Some(format) => Err(StoreError::too_new(store, format, MIGRATIONS.len())),
        None => Err(StoreError::left_alone(store, "is not an Osier store: its schema `osier` has other tables")),
    }
}

pub(super) async fn is_empty(client: &Client, store: &str) -> Result<bool, StoreError> {
    Ok(format_of(client).await.map_err(|error| classify(store, &error))? == Some(0))
}

pub(super) async fn needs_upgrade(client: &Client, store: &str) -> Result<bool, StoreError> {
    let format = format_of(client).await.map_err(|error| classify(store, &error))?;
    Ok(!due_migrations(MIGRATIONS, format).is_empty())
}

/// Returns the format that the store then has.
async fn upgrade(client: &mut Client) -> Result<Option<i64>, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(LOCK_SCHEMA).await?;
    // Another process may have migrated it while this one waited for the lock.
    let due = due_migrations(MIGRATIONS, format_of(&transaction).await?);
    if !due.is_empty() && !is_served(&transaction).await? {
        transaction.batch_execute(&due.join(";")).await?;
        transaction.execute("UPDATE osier_store SET format = $1", &[&(MIGRATIONS.len() as i64)]).await?;
    }
    let format = format_of(&transaction).await?;
    transaction.commit().await?;
    Ok(format)
}

/// Looks for the lock without taking it, which would turn away a server that starts at the same time.
async fn is_served(client: &impl GenericClient) -> Result<bool, tokio_postgres::Error> {
    let sql = format!(
        "SELECT EXISTS (
             SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid
             WHERE datname = current_database() AND locktype = 'advisory' AND (classid, objid, objsubid) = ({ROLE_LOCK}, 2)
         )"
    );
    client.query_typed_one(&sql, &[]).await?.try_get(0)
}

/// An empty schema is of format 0, and another program's has none.
async fn format_of(client: &impl GenericClient) -> Result<Option<i64>, tokio_postgres::Error> {
    let tables = "SELECT bool_or(tablename = 'osier_store') FROM pg_tables WHERE schemaname = 'osier'";
    match client.query_typed_one(tables, &[]).await?.try_get(0)? {
        None => Ok(Some(0)),
        Some(false) => Ok(None),
        Some(true) => client.query_typed_one("SELECT format FROM osier.osier_store", &[]).await?.try_get(0),
    }
}
