//! Finding what is due to be swept.

use std::ops::RangeInclusive;
use std::time::Duration;

use osier_graph::{Expiry, Failure, Ttl};

use super::{Reader, THREAD_COLUMNS};
use crate::backend::{Damaged, Row, values};
use crate::log::garbage_query;
use crate::{RunOutcome, Thread, now_ms};

const PAGE: u32 = 100;

/// A page of one graph's threads that last changed within a span of time.
pub struct IdleThreads<'a> {
    pub graph: &'a str,
    pub updated: RangeInclusive<i64>,
    /// The last thread of the page before.
    pub after: Option<&'a Thread>,
    /// Whether those that have a TTL of their own are found too.
    pub with_own_ttl: bool,
    /// Only those that have more checkpoints than this.
    pub longer_than: Option<usize>,
}

impl Reader {
    pub(crate) fn has_garbage(&self) -> Result<bool, Failure> {
        Ok(self.connection.any(&garbage_query(), values![now_ms()])?)
    }

    /// Oldest first.
    pub fn idle_threads(&self, query: &IdleThreads<'_>) -> Result<Vec<Thread>, Failure> {
        let unindexed = self.connection.dialect().unindexed;
        let sql = format!(
            "SELECT {THREAD_COLUMNS} FROM threads
             WHERE updated BETWEEN ?1 AND ?2 AND (updated > ?1 OR key > ?3)
                 AND ({unindexed}graph = ?4 OR ({unindexed}graph = '' AND intended = ?4))
                 AND (?5 = 1 OR NOT EXISTS (SELECT 1 FROM thread_ttls WHERE thread = name))
                 AND (?6 = 0 OR EXISTS (SELECT 1 FROM checkpoints WHERE thread = key AND leg >= 0 LIMIT 1 OFFSET ?6))
             ORDER BY updated, key LIMIT {PAGE}"
        );
        let (from, key) = query.after.map_or((*query.updated.start(), i64::MIN), |last| (last.updated, last.key.0));
        let longer_than = query.longer_than.map_or(0, |count| count.try_into().unwrap_or(i64::MAX));
        let values = values![from, *query.updated.end(), key, query.graph, query.with_own_ttl, longer_than];
        Ok(self.with_threads(&sql, values, |_| Ok(()))?.into_iter().map(|(thread, ())| thread).collect())
    }

    /// A page of the names whose own TTL is due to be looked at, after the name `after`.
    pub fn due_ttls(&self, now: i64, after: &str) -> Result<Vec<(String, Ttl)>, Failure> {
        let unindexed = self.connection.dialect().unindexed;
        let sql = format!(
            "SELECT ttl, keeps_latest, thread FROM thread_ttls WHERE due <= ? AND {unindexed}thread > ?
             ORDER BY {unindexed}thread LIMIT {PAGE}"
        );
        self.rows(&sql, values![now, after], |row| Ok((row.text(2)?, ttl(row)?)))
    }

    pub fn own_ttl(&self, thread: &str) -> Result<Option<Ttl>, Failure> {
        self.row("SELECT ttl, keeps_latest FROM thread_ttls WHERE thread = ?", values![thread], ttl)
    }

    pub fn has_open_run(&self, thread: &str) -> Result<bool, Failure> {
        Ok(self.connection.any("SELECT 1 FROM runs WHERE thread = ? AND ending IS NULL LIMIT 1", values![thread])?)
    }

    /// The id and outcome of each of a thread's runs that has ended, in order.
    pub fn ended_runs(&self, thread: &str) -> Result<Vec<(String, RunOutcome)>, Failure> {
        let sql = "SELECT id, ending FROM runs WHERE thread = ? AND ending IS NOT NULL ORDER BY position";
        self.rows(sql, values![thread], |row| {
            Ok((row.text(0)?, row.json(1, "the record of a run")?.unwrap_or_default()))
        })
    }
}

fn ttl(row: &dyn Row) -> Result<Ttl, Damaged> {
    let expiry = if row.integer(1)? == 0 { Expiry::Delete } else { Expiry::KeepLatest };
    Ok(Ttl { after: Duration::from_millis(row.integer(0)? as u64), expiry })
}
