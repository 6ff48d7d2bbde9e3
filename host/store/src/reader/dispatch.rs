//! Reading a cluster's run queue, and the streams of its runs.

use std::sync::Arc;

use osier_graph::{Failure, Json, Tenant};

use super::Reader;
use crate::backend::{Connection, Damaged, Row, StoreError, values};
use crate::{CancelMode, Dispatch, EventId, QueuedRun, StoredEvent};

const DISPATCHES: &str = "SELECT run, thread, graph, is_temporary, created, streams, attempt, halt, closed,
                              parked_by, is_dormant, user_name, webhook FROM dispatches";
/// A page of events has at most this many, and ends with the one that takes it past the size.
const PAGE_EVENTS: u32 = 128;
const PAGE_BYTES: u32 = 1 << 20;
/// How many of a thread's newest runs are searched for held events.
const MAX_RUNS_SEARCHED: u32 = 512;

impl Reader {
    /// Tells this store from any other that uses the same dispatcher.
    pub fn id(&self) -> Result<String, Failure> {
        self.row("SELECT id FROM osier_store", &[], |row| row.text(0))?.ok_or_else(|| self.damaged("it has no id"))
    }

    pub fn dispatch(&self, run: &str) -> Result<Option<Dispatch>, Failure> {
        Ok(dispatch(&*self.connection, run)?)
    }

    /// The result that a run was closed with, if any.
    pub fn dispatch_result(&self, run: &str) -> Result<Option<Json>, Failure> {
        let sql = "SELECT result FROM dispatches WHERE run = ?";
        Ok(self.row(sql, values![run], |row| row.json(0, "the result of a run"))?.flatten())
    }

    pub fn first_in_queue(&self, thread: &str) -> Result<Option<Dispatch>, Failure> {
        Ok(first_in_queue(&*self.connection, thread)?)
    }

    /// A thread's runs that are not closed, in order.
    pub fn queued(&self, thread: &str) -> Result<Vec<Dispatch>, Failure> {
        self.rows(&format!("{DISPATCHES} WHERE closed IS NULL AND thread = ? ORDER BY place"), values![thread], read)
    }

    /// The runs that are not closed, of one user or of all, each thread's in order.
    pub fn all_queued(&self, user: Option<&str>) -> Result<Vec<Dispatch>, Failure> {
        let open = format!("{DISPATCHES} WHERE closed IS NULL");
        match user {
            Some(user) => self.rows(&format!("{open} AND user_name = ? ORDER BY thread, place"), values![user], read),
            None => self.rows(&format!("{open} ORDER BY thread, place"), &[], read),
        }
    }

    /// The first run in each thread's queue, unless it is dormant.
    pub fn first_in_each_queue(&self) -> Result<Vec<Dispatch>, Failure> {
        let sql = format!(
            "{DISPATCHES} WHERE closed IS NULL AND is_dormant = 0
             AND place = (SELECT min(place) FROM dispatches same WHERE same.thread = dispatches.thread AND closed IS NULL)"
        );
        self.rows(&sql, &[], read)
    }

    /// Dormant runs are not counted.
    pub fn count_queued(&self) -> Result<i64, Failure> {
        self.number("SELECT count(*) FROM dispatches WHERE closed IS NULL AND is_dormant = 0", &[])
    }

    /// Those of them that no worker has taken since they were accepted or woke.
    pub fn count_untaken(&self) -> Result<i64, Failure> {
        let sql = "SELECT count(*) FROM dispatches WHERE closed IS NULL AND is_dormant = 0 AND attempt <= parked_by";
        self.number(sql, &[])
    }

    /// As [`Reader::count_queued`], for each graph and user that has any. The second number is how many of them have woken.
    pub fn count_queued_by_tenant(&self) -> Result<Vec<(Tenant, i64, i64)>, Failure> {
        let sql = "SELECT graph, user_name, count(*), count(*) FILTER (WHERE has_woken = 1)
                   FROM dispatches WHERE closed IS NULL AND is_dormant = 0 GROUP BY graph, user_name";
        self.rows(sql, &[], |row| Ok((Tenant::new(&row.text(0)?, row.maybe_text(1)), row.integer(2)?, row.integer(3)?)))
    }

    /// The next page of a run's stream. It is empty only if no more events are stored.
    pub fn run_events(&self, run: &str, after: EventId) -> Result<Vec<StoredEvent>, Failure> {
        let sql = "SELECT body, crc, attempt, number, serial, time FROM (
                       SELECT *, sum(octet_length(body)) OVER (ORDER BY attempt, number) - octet_length(body) AS earlier
                       FROM (
                           SELECT * FROM parts WHERE run = ? AND (attempt, number) > (?, ?)
                           ORDER BY attempt, number LIMIT ?
                       ) page
                   ) measured WHERE earlier < ? ORDER BY attempt, number";
        self.rows(sql, values![run, after.attempt, after.number, PAGE_EVENTS, PAGE_BYTES], |row| {
            let id = EventId { attempt: row.integer(2)?, number: row.integer(3)? };
            let body = row.decode(|| "an event of a stream".to_owned())?;
            Ok(StoredEvent { id, serial: row.integer(4)?, time: row.integer(5)?, body })
        })
    }

    /// The runs of a thread that have stored events, in order, each with the serial of its last.
    pub fn last_serials(&self, thread: &str) -> Result<Vec<(String, i64)>, Failure> {
        let sql = "SELECT id, serial
                   FROM (SELECT id, position FROM runs WHERE thread = ? ORDER BY position DESC LIMIT ?) newest,
                       LATERAL (SELECT serial FROM parts WHERE run = id ORDER BY attempt DESC, number DESC LIMIT 1) latest
                   ORDER BY position";
        self.rows(sql, values![thread, MAX_RUNS_SEARCHED], |row| Ok((row.text(0)?, row.integer(1)?)))
    }
}

pub(crate) fn dispatch(connection: &(dyn Connection + 'static), run: &str) -> Result<Option<Dispatch>, StoreError> {
    connection.row(&format!("{DISPATCHES} WHERE run = ?"), values![run], read)
}

pub(crate) fn first_in_queue(
    connection: &(dyn Connection + 'static),
    thread: &str,
) -> Result<Option<Dispatch>, StoreError> {
    let sql = format!("{DISPATCHES} WHERE closed IS NULL AND thread = ? ORDER BY place LIMIT 1");
    connection.row(&sql, values![thread], read)
}

fn read(row: &dyn Row) -> Result<Dispatch, Damaged> {
    let run = QueuedRun {
        id: row.text(0)?,
        thread: row.text(1)?,
        graph: row.text(2)?,
        is_temporary: row.integer(3)? == 1,
        created: row.integer(4)?,
        position: None,
        attempt: None,
        user: row.maybe_text(11).map(str::to_owned),
        not_before: None,
        webhook: row.maybe_text(12).map(str::to_owned),
    };
    let cancel = row.integer(7)?;
    Ok(Dispatch {
        run: Arc::new(run),
        is_streamed: row.integer(5)? == 1,
        is_taken: row.integer(6)? > row.integer(9)?,
        parked_by: row.integer(9)?,
        is_dormant: row.integer(10)? == 1,
        cancel: [CancelMode::Stop, CancelMode::RollBack].into_iter().find(|mode| *mode as i64 == cancel),
        is_closed: row.maybe_integer(8).is_some(),
    })
}
