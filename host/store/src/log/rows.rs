//! Inserting many rows in few statements, since a statement costs Postgres more than a row does.

use crate::backend::{Connection, StoreError, Value};

/// A statement has one of these numbers of rows, so that there are few statements to prepare.
const STATEMENT_ROWS: [usize; 3] = [64, 8, 1];
const MAX_BUFFERED_BYTES: usize = 1 << 20;

/// A buffer of rows for one table. Call [`Rows::flush`] at the end.
pub(super) struct Rows<'a, const COLUMNS: usize> {
    connection: &'a (dyn Connection + 'static),
    sql_before: &'static str,
    sql_after: &'static str,
    rows: Vec<[Value<'a>; COLUMNS]>,
    bytes: usize,
}

impl<'a, const COLUMNS: usize> Rows<'a, COLUMNS> {
    /// The statement is `sql_before`, the rows, and then `sql_after`.
    pub fn new(connection: &'a (dyn Connection + 'static), sql_before: &'static str, sql_after: &'static str) -> Self {
        Self { connection, sql_before, sql_after, rows: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, row: [Value<'a>; COLUMNS]) -> Result<(), StoreError> {
        for value in &row {
            if let Value::Text(Some(text)) = value {
                self.bytes += text.len();
            }
        }
        self.rows.push(row);
        if self.rows.len() >= STATEMENT_ROWS[0] || self.bytes >= MAX_BUFFERED_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), StoreError> {
        let mut unsent = &self.rows[..];
        while let Some(count) = STATEMENT_ROWS.into_iter().find(|count| *count <= unsent.len()) {
            let row = format!("({})", ["?"; COLUMNS].join(","));
            let sql = format!("{} {} {}", self.sql_before, vec![row; count].join(","), self.sql_after);
            self.connection.send(&sql, unsent[..count].as_flattened())?;
            unsent = &unsent[count..];
        }
        self.rows.clear();
        self.bytes = 0;
        Ok(())
    }
}
