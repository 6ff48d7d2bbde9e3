//! Reading where dispatched runs stand, and their streams.

use osier_graph::{Failure, Json};

use super::Reader;
use crate::engine::{Connection, Damaged, Fault, Row, values};
use crate::{CancelMode, Dispatch, PartId};

const DISPATCHES: &str =
    "SELECT run, thread, graph, streams, attempt, halt, closed, result, is_temporary FROM dispatches";

impl Reader {
    /// Tells this store from any other that uses the same dispatcher.
    pub fn id(&self) -> Result<String, Failure> {
        self.row("SELECT id FROM osier_store", &[], |row| row.text(0))?.ok_or_else(|| self.damaged("it has no id"))
    }

    pub fn dispatch(&self, run: &str) -> Result<Option<Dispatch>, Failure> {
        Ok(dispatch(&*self.connection, run)?)
    }

    /// The runs that are not closed, of one thread or of all, each thread's in order.
    pub fn line(&self, thread: Option<&str>) -> Result<Vec<Dispatch>, Failure> {
        Ok(line(&*self.connection, thread)?)
    }

    /// The first run in each line, if it was accepted before `time`.
    pub fn first_in_lines(&self, time: i64) -> Result<Vec<Dispatch>, Failure> {
        let sql = format!(
            "{DISPATCHES} first WHERE closed IS NULL AND created < ?
             AND NOT EXISTS (SELECT 1 FROM dispatches WHERE thread = first.thread AND place < first.place AND closed IS NULL)"
        );
        self.rows(&sql, values![time], read)
    }

    pub fn count_in_lines(&self) -> Result<i64, Failure> {
        self.number("SELECT count(*) FROM dispatches WHERE closed IS NULL", &[])
    }

    /// The next parts of a run's stream.
    pub fn parts(&self, run: &str, (attempt, number): PartId, limit: u32) -> Result<Vec<(PartId, Json)>, Failure> {
        let sql = "SELECT body, crc, attempt, number FROM parts WHERE run = ? AND (attempt, number) > (?, ?)
                   ORDER BY attempt, number LIMIT ?";
        self.rows(sql, values![run, attempt, number, limit], |row| {
            Ok(((row.integer(2)?, row.integer(3)?), row.decode(|| "a part of a stream".to_owned())?))
        })
    }
}

pub(crate) fn dispatch(connection: &(dyn Connection + 'static), run: &str) -> Result<Option<Dispatch>, Fault> {
    connection.row(&format!("{DISPATCHES} WHERE run = ?"), values![run], read)
}

pub(crate) fn line(connection: &(dyn Connection + 'static), thread: Option<&str>) -> Result<Vec<Dispatch>, Fault> {
    match thread {
        Some(thread) => connection.rows(
            &format!("{DISPATCHES} WHERE closed IS NULL AND thread = ? ORDER BY place"),
            values![thread],
            read,
        ),
        None => connection.rows(&format!("{DISPATCHES} WHERE closed IS NULL ORDER BY thread, place"), &[], read),
    }
}

fn read(row: &dyn Row) -> Result<Dispatch, Damaged> {
    let halt = row.integer(5)?;
    Ok(Dispatch {
        run: row.text(0)?,
        thread: row.text(1)?,
        graph: row.text(2)?,
        streams: row.integer(3)? == 1,
        is_temporary: row.integer(8)? == 1,
        is_taken: row.integer(4)? > 0,
        halt: [CancelMode::Stop, CancelMode::RollBack].into_iter().find(|known| *known as i64 == halt),
        is_closed: row.maybe_integer(6).is_some(),
        result: row.json(7, "the result of a run")?,
    })
}
