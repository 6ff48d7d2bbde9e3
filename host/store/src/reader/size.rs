//! How much a store holds.

use osier_graph::Failure;

use super::Reader;

impl Reader {
    pub(crate) fn has_threads(&self) -> Result<bool, Failure> {
        Ok(self.connection.any("SELECT 1 FROM threads LIMIT 1", &[])?)
    }

    /// What the tables and indexes take on disk, without the write-ahead log.
    pub fn size_in_bytes(&self) -> Result<i64, Failure> {
        self.number(self.connection.dialect().size, &[])
    }
}
