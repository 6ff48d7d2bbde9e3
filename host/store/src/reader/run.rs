//! Reading the records of runs. A request may be large, so only [`Reader::run`] loads one.

use osier_graph::{Failure, Json};

use super::Reader;
use crate::backend::{Damaged, Row, Value, values};
use crate::run::StoredRun;
use crate::{AttemptCount, RUN_TIMER, RunPlace, RunProgress, RunRecord, Stage};

const RECORD: &str = "the record of a run";
const PLACES: &str = "SELECT id, position, updated, stage FROM runs WHERE thread = ?1";
/// A run that was cancelled in its queue has ended without having had its turn.
const HAS_HAD_TURN: &str = "stage <> 'pending' AND (stage <> 'cancelled' OR lease IS NOT NULL)";

impl Reader {
    pub fn run(&self, thread: &str, id: &str) -> Result<Option<RunRecord>, Failure> {
        let sql = "SELECT body, crc, stage, updated, ending, position FROM runs WHERE thread = ? AND id = ?";
        self.row(sql, values![thread, id], |row| {
            let stored: StoredRun = row.decode(|| RECORD.to_owned())?;
            let (run, request) = stored.into_run(row.integer(5)?);
            Ok(RunRecord {
                run,
                request,
                stage: stage(row, 2)?,
                updated: row.integer(3)?,
                outcome: row.json(4, RECORD)?.unwrap_or_default(),
            })
        })
    }

    pub fn run_progress(&self, thread: &str, id: &str) -> Result<Option<RunProgress>, Failure> {
        // Counting results reads all of the thread's events, so it is done only for a run that has been attempted.
        let sql = "SELECT stage, ending, attempts, solo_attempts, attempted_at, octet_length(body),
                       (SELECT coalesce(max(last), 0) * 1000000 FROM threads WHERE name = ?1)
                       + CASE WHEN attempts = 0 THEN 0 ELSE (
                           SELECT count(*) FROM threads JOIN notes ON notes.thread = key WHERE name = ?1 AND is_result = 1
                       ) END
                   FROM runs WHERE thread = ?1 AND id = ?2";
        self.row(sql, values![thread, id], |row| {
            Ok(RunProgress {
                stage: stage(row, 0)?,
                outcome: row.json(1, RECORD)?.unwrap_or_default(),
                attempts: AttemptCount {
                    total: row.integer(2)? as u32,
                    solo: row.integer(3)? as u32,
                    mark: row.integer(4)?,
                },
                request_bytes: row.integer(5)? as usize,
                mark: row.integer(6)?,
            })
        })
    }

    /// The ids of a thread's runs, newest first. With no `stages`, those at any stage.
    pub fn run_ids(&self, thread: &str, stages: &[Stage], limit: u32, offset: u32) -> Result<Vec<String>, Failure> {
        let list = self.connection.dialect().list;
        let sql = format!(
            "SELECT id FROM runs WHERE thread = ? AND (? = 1 OR stage IN {list}) ORDER BY position DESC LIMIT ? OFFSET ?"
        );
        let names = Value::List(stages.iter().map(Stage::to_string).collect());
        self.rows(&sql, values![thread, stages.is_empty(), names, limit, offset], |row| row.text(0))
    }

    pub fn run_place(&self, thread: &str, id: &str) -> Result<Option<RunPlace>, Failure> {
        self.row(&format!("{PLACES} AND id = ?2"), values![thread, id], place)
    }

    /// The last of a thread's runs to have had its turn.
    pub fn latest_begun_run(&self, thread: &str) -> Result<Option<RunPlace>, Failure> {
        self.row(&format!("{PLACES} AND {HAS_HAD_TURN} ORDER BY position DESC LIMIT 1"), values![thread], place)
    }

    /// The run after `previous`, leaving out those that are not due yet. If `previous` is gone, a new run may have its
    /// position, so this goes by the last run that has not changed since `time`.
    pub fn run_after(&self, thread: &str, previous: &str, time: i64) -> Result<Option<RunPlace>, Failure> {
        let sql = format!(
            "{PLACES} AND position > coalesce(
                 (SELECT position FROM runs WHERE thread = ?1 AND id = ?2),
                 (SELECT position FROM runs WHERE thread = ?1 AND {HAS_HAD_TURN} AND updated <= ?3
                  ORDER BY position DESC LIMIT 1),
                 0
             )
             AND NOT (stage = 'pending' AND EXISTS (SELECT 1 FROM timers WHERE kind = ?4 AND timers.id = runs.id))
             ORDER BY position LIMIT 1"
        );
        self.row(&sql, values![thread, previous, time, RUN_TIMER], place)
    }

    /// The thread and id of each run that has not ended and is not dormant, in the order in which they must go on.
    pub fn awake_runs(&self) -> Result<Vec<(String, String)>, Failure> {
        self.open_runs(&format!("NOT EXISTS (SELECT 1 FROM timers WHERE kind = '{RUN_TIMER}' AND timers.id = runs.id)"))
    }

    /// The same for the runs that a lone server left, dormant or not, which are not in a cluster's queue.
    pub fn undispatched_runs(&self) -> Result<Vec<(String, String)>, Failure> {
        self.open_runs("NOT EXISTS (SELECT 1 FROM dispatches WHERE run = runs.id)")
    }

    fn open_runs(&self, filter: &str) -> Result<Vec<(String, String)>, Failure> {
        // Format 1 could put a run that had begun after one that had not.
        let sql = format!(
            "SELECT thread, id, CASE stage WHEN 'pending' THEN 1 ELSE 0 END, position FROM runs
             WHERE ending IS NULL AND {filter}"
        );
        let mut runs =
            self.rows(&sql, &[], |row| Ok((row.text(0)?, row.integer(2)?, row.integer(3)?, row.text(1)?)))?;
        // Sorted here, so that no planner walks the index of all runs to save itself the sort.
        runs.sort_unstable();
        Ok(runs.into_iter().map(|(thread, _, _, id)| (thread, id)).collect())
    }

    pub fn count_open_runs(&self) -> Result<i64, Failure> {
        self.number("SELECT count(*) FROM runs WHERE ending IS NULL", &[])
    }

    /// 0 if the thread has no runs.
    pub fn last_run_position(&self, thread: &str) -> Result<i64, Failure> {
        self.number("SELECT coalesce(max(position), 0) FROM runs WHERE thread = ?", values![thread])
    }

    /// The graph of each thread that has this name. It is `None` for a thread that has no checkpoint yet.
    pub fn graphs_of_thread(&self, name: &str) -> Result<Vec<Option<String>>, Failure> {
        let sql = "SELECT nullif(graph, '') FROM threads WHERE name = ? ORDER BY graph";
        self.rows(sql, values![name], |row| Ok(row.maybe_text(0).map(str::to_owned)))
    }
}

fn place(row: &dyn Row) -> Result<RunPlace, Damaged> {
    let has_ended = stage(row, 3)?.has_ended();
    Ok(RunPlace { id: row.text(0)?, position: row.integer(1)?, updated: row.integer(2)?, has_ended })
}

fn stage(row: &dyn Row, column: usize) -> Result<Stage, Damaged> {
    Json::of(&row.text(column)?).to().map_err(|_| Damaged(format!("{RECORD} has no stage")))
}
