//! Copying a SQLite store into a new file, as it is.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{BUSY_TIMEOUT, classify, schema};
use crate::backend::StoreError;

/// Writes one consistent snapshot of `store` to `to`. The store is not migrated, so this can precede an upgrade.
pub(crate) fn write_snapshot(store: &Path, to: &Path) -> Result<(), StoreError> {
    let name = store.display().to_string();
    let failed = |error| classify(&name, &error);
    let connection = Connection::open_with_flags(store, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(failed)?;
    connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
    if schema::format_of(&connection).map_err(failed)?.is_none_or(|format| format == 0) {
        return Err(StoreError::left_alone(&name, "is not an Osier store"));
    }
    // As bytes, since a path need not be UTF-8.
    let written = connection.execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_encoded_bytes()]);
    written.map(drop).map_err(|error| classify(&format!("{name} or its backup"), &error))
}
