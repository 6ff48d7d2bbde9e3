//! Copying a whole store: into another, or into a backup.
//!
//! The tables and their columns are read from the database itself, so a new one is copied without a change here.

use std::path::Path;

use osier_graph::{Failure, FailureKind};
use serde::Serialize;

use crate::backend::{self, Connection, Damaged, Role, Row, StoreError, Value};
use crate::log::Rows;
use crate::{Location, Store};

/// Postgres's own tables: its format, and a cluster's queue and streams, which a server makes again from the open runs.
const NOT_COPIED: [&str; 3] = ["osier_store", "dispatches", "parts"];

/// What was copied.
#[derive(Debug, Default, Serialize)]
pub struct Copied {
    pub threads: u64,
    pub checkpoints: u64,
    /// Those of all tables.
    pub rows: u64,
}

struct Table {
    name: String,
    columns: Vec<(String, ColumnType)>,
}

#[derive(Clone, Copy, PartialEq)]
enum ColumnType {
    Integer,
    Text,
    Bytes,
}

/// A table's rows, in a form that does not depend on their order.
#[derive(Default, PartialEq)]
struct Tally {
    rows: u64,
    checksum: u64,
}

/// Copies one snapshot of the store `from` into `to`, which must be new or empty. It gets all of it, or nothing.
pub fn copy(from: &Location, to: &Location) -> Result<Copied, Failure> {
    check_exists(from)?;
    if matches!(to, Location::Memory) {
        return Err(FailureKind::Input.because("a copy in `:memory:` would be lost at once; give a path or a URL"));
    }
    let (source, target) = (Store::open(from)?, Store::open(to)?);
    let _no_server = target.lock_server(Role::Sole)?;
    let source = source.0.backend.reader(None)?;
    Ok(target.0.write_connection.with(|target| copy_tables(&*source, target))?)
}

/// Writes a consistent copy of a store, which may be in use, to a new SQLite file that only its owner can read.
pub fn back_up(store: &Location, to: &Path) -> Result<(), Failure> {
    check_exists(store)?;
    if let Location::Url(url) = store
        && backend::Postgres::needs_upgrade(url)?
    {
        return Err(FailureKind::Input.because(
            "the store is of an older format, and reading it would upgrade it; back it up with `pg_dump --schema=osier`",
        ));
    }
    let unwritable = |error| FailureKind::Input.because(format!("{} cannot be written: {error}", to.display()));
    let to = std::path::absolute(to).map_err(unwritable)?;
    if to.exists() {
        return Err(
            FailureKind::Input.because(format!("{} exists already; remove it, or choose another name", to.display()))
        );
    }
    let folder = to.parent().unwrap_or(&to);
    let scratch = tempfile::Builder::new().prefix(".backup-").tempdir_in(folder).map_err(unwritable)?;
    let unfinished = scratch.path().join("store.db");
    match store {
        Location::File(path) => backend::write_snapshot(&std::path::absolute(path).map_err(unwritable)?, &unfinished)?,
        _ => {
            let copied = scratch.path().join("copy.db");
            copy(store, &Location::File(copied.clone()))?;
            backend::write_snapshot(&copied, &unfinished)?;
        }
    }
    publish(&unfinished, &to, folder).map_err(unwritable)
}

/// Gives the finished file its name, unless that has been taken meanwhile.
fn publish(file: &Path, to: &Path, folder: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o600))?;
    std::fs::File::open(file)?.sync_all()?;
    tempfile::TempPath::try_from_path(file)?.persist_noclobber(to)?;
    std::fs::File::open(folder)?.sync_all()
}

fn check_exists(store: &Location) -> Result<(), Failure> {
    match store {
        Location::File(path) if !path.exists() => {
            Err(FailureKind::Input.because(format!("there is no store at {}", path.display())))
        }
        Location::Memory => Err(FailureKind::Input.because("a store in `:memory:` cannot be read by another process")),
        Location::Url(url) => backend::Postgres::check_exists(url),
        Location::File(_) => Ok(()),
    }
}

fn copy_tables(source: &(dyn Connection + 'static), target: &(dyn Connection + 'static)) -> Result<Copied, StoreError> {
    source.execute(source.dialect().begin_read, &[])?;
    let tables = tables_of(source)?;
    target.execute(target.dialect().begin_write, &[])?;
    for Table { name, .. } in &tables {
        if target.any(&format!("SELECT 1 FROM {name} LIMIT 1"), &[])? {
            let problem =
                format!("the store {} is not empty, and was left as it is; copy into a new one", target.name());
            return Err(FailureKind::Input.because(problem).into());
        }
    }

    let mut copied = Copied::default();
    for table in &tables {
        let rows = copy_table(source, target, table)?;
        copied.rows += rows;
        match table.name.as_str() {
            "threads" => copied.threads = rows,
            "checkpoints" => copied.checkpoints = rows,
            _ => {}
        }
    }
    if let Some(sql) = target.dialect().after_copy {
        target.execute(sql, &[])?;
    }
    target.commit()?;
    source.roll_back()?;
    Ok(copied)
}

/// Copies a table's rows, reads them back, and returns how many there are.
fn copy_table(
    source: &(dyn Connection + 'static),
    target: &(dyn Connection + 'static),
    table: &Table,
) -> Result<u64, StoreError> {
    let insert = format!("INSERT INTO {} ({}) {} VALUES", table.name, table.column_list(), target.dialect().as_given);
    let mut rows = Rows::new(target, &insert, "");
    let read = table.scan(source, |row| {
        rows.add(row)?;
        // Otherwise a database that is slower than the source would have the whole table queued for it.
        if rows.is_empty() {
            target.settle()?;
        }
        Ok(())
    })?;
    rows.flush()?;
    if table.scan(target, |_| Ok(()))? != read {
        return Err(StoreError::damaged(
            target.name(),
            format!("its copy of `{}` differs, so none was kept", table.name),
        ));
    }
    Ok(read.rows)
}

fn tables_of(store: &(dyn Connection + 'static)) -> Result<Vec<Table>, StoreError> {
    let columns = store.rows(store.dialect().columns, &[], |row| {
        let kind = match row.text(2)?.to_lowercase().as_str() {
            "integer" | "bigint" => ColumnType::Integer,
            "text" => ColumnType::Text,
            "blob" | "bytea" => ColumnType::Bytes,
            other => return Err(Damaged(format!("it has a column of the type `{other}`"))),
        };
        Ok((row.text(0)?, (row.text(1)?, kind)))
    })?;
    let tables = columns.chunk_by(|(table, _), (next, _)| table == next).map(|columns| Table {
        name: columns[0].0.clone(),
        columns: columns.iter().map(|(_, column)| column.clone()).collect(),
    });
    Ok(tables.filter(|table| !NOT_COPIED.contains(&table.name.as_str())).collect())
}

impl Table {
    fn column_list(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|(name, _)| format!("\"{name}\""))).join(", ")
    }

    fn scan(
        &self,
        store: &(dyn Connection + 'static),
        mut visit: impl FnMut(Vec<Value<'static>>) -> Result<(), StoreError>,
    ) -> Result<Tally, StoreError> {
        let mut tally = Tally::default();
        store.scan(&format!("SELECT {} FROM {}", self.column_list(), self.name), &[], &mut |row| {
            let damaged = || StoreError::damaged(store.name(), format!("a row of `{}` cannot be read", self.name));
            let values = self.values_of(row).ok_or_else(damaged)?;
            tally.add(&values);
            visit(values)
        })?;
        Ok(tally)
    }

    fn values_of(&self, row: &dyn Row) -> Option<Vec<Value<'static>>> {
        let value = |(index, (_, kind)): (usize, &(String, ColumnType))| {
            Some(match kind {
                ColumnType::Integer => row.maybe_integer(index).into(),
                ColumnType::Text => {
                    row.maybe_bytes(index).map(str::from_utf8).transpose().ok()?.map(str::to_owned).into()
                }
                ColumnType::Bytes => Value::Bytes(row.maybe_bytes(index)?.to_vec().into()),
            })
        };
        self.columns.iter().enumerate().map(value).collect()
    }
}

impl Tally {
    fn add(&mut self, row: &[Value<'_>]) {
        let mut hasher = crc32fast::Hasher::new();
        std::hash::Hash::hash(row, &mut hasher);
        self.rows += 1;
        self.checksum = self.checksum.wrapping_add(hasher.finalize().into());
    }
}
