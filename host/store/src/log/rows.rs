//! Adding many rows to a table in few statements, since a statement costs Postgres more than a row does.

use crate::engine::{Connection, Done, Value};

/// Only these many rows are ever sent at once, so that there are few statements to prepare.
const SIZES: [usize; 3] = [64, 8, 1];
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Rows<'a, const COLUMNS: usize> {
    connection: &'a (dyn Connection + 'static),
    /// What comes before the rows in the statement, and what comes after.
    sql: (&'static str, &'static str),
    rows: Vec<[Value<'a>; COLUMNS]>,
    bytes: usize,
}

impl<'a, const COLUMNS: usize> Rows<'a, COLUMNS> {
    pub fn new(connection: &'a (dyn Connection + 'static), before: &'static str, after: &'static str) -> Self {
        Self { connection, sql: (before, after), rows: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, row: [Value<'a>; COLUMNS]) -> Done {
        let text = row.iter().filter_map(|value| if let Value::Text(text) = value { text.as_deref() } else { None });
        self.bytes += text.map(str::len).sum::<usize>();
        self.rows.push(row);
        if self.rows.len() < SIZES[0] && self.bytes < MAX_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Done {
        let ((before, after), mut rest) = (self.sql, &self.rows[..]);
        while let Some(size) = SIZES.into_iter().find(|size| *size <= rest.len()) {
            let row = format!("({})", ["?"; COLUMNS].join(","));
            self.connection
                .send(&format!("{before} {} {after}", vec![row; size].join(",")), rest[..size].as_flattened())?;
            rest = &rest[size..];
        }
        self.rows.clear();
        self.bytes = 0;
        Ok(())
    }
}
