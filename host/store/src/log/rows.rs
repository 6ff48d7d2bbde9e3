//! Inserting many rows in few statements, since a statement costs Postgres more than a row does.

use crate::backend::{Connection, StoreError, Value};

/// A statement has one of these numbers of rows, so that there are few statements to prepare.
const STATEMENT_ROWS: [usize; 3] = [64, 8, 1];
const MAX_BUFFERED_BYTES: usize = 1 << 20;

/// A buffer of rows for one table. Call [`Rows::flush`] at the end.
pub(crate) struct Rows<'a> {
    connection: &'a (dyn Connection + 'static),
    sql_before: &'a str,
    sql_after: &'a str,
    /// Those of all the rows, one row after another.
    values: Vec<Value<'a>>,
    count: usize,
    bytes: usize,
}

impl<'a> Rows<'a> {
    /// The statement is `sql_before`, the rows, and then `sql_after`.
    pub fn new(connection: &'a (dyn Connection + 'static), sql_before: &'a str, sql_after: &'a str) -> Self {
        Self { connection, sql_before, sql_after, values: Vec::new(), count: 0, bytes: 0 }
    }

    /// Each row has the same number of values.
    pub fn add(&mut self, row: impl IntoIterator<Item = Value<'a>>) -> Result<(), StoreError> {
        for value in row {
            self.bytes += match &value {
                Value::Text(Some(text)) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
                _ => 0,
            };
            self.values.push(value);
        }
        self.count += 1;
        if self.count >= STATEMENT_ROWS[0] || self.bytes >= MAX_BUFFERED_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn flush(&mut self) -> Result<(), StoreError> {
        let columns = self.values.len() / self.count.max(1);
        let mut unsent = &self.values[..];
        while let Some(count) = STATEMENT_ROWS.into_iter().find(|count| *count <= self.count) {
            let row = format!("({})", vec!["?"; columns].join(","));
            let sql = format!("{} {} {}", self.sql_before, vec![row; count].join(","), self.sql_after);
            self.connection.send(&sql, &unsent[..count * columns])?;
            unsent = &unsent[count * columns..];
            self.count -= count;
        }
        self.values.clear();
        self.bytes = 0;
        Ok(())
    }
}
