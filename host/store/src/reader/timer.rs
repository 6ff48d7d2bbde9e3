//! Reading timers, and the dormant runs that they stand for.

use osier_graph::{Failure, Json};

use super::Reader;
use crate::backend::{Damaged, Row, values};
use crate::run::StoredRun;
use crate::{DormantRun, RUN_TIMER, Timer};

const TIMERS: &str = "SELECT kind, id, graph, thread, due, data, user_name FROM timers";

impl Reader {
    pub fn timer(&self, kind: &str, id: &str) -> Result<Option<Timer>, Failure> {
        self.row(&format!("{TIMERS} WHERE kind = ? AND id = ?"), values![kind, id], read)
    }

    /// A page of a graph's timers of one kind that are due by `until`, earliest first.
    pub fn timers_due(
        &self,
        graph: &str,
        kind: &str,
        until: i64,
        after: Option<&Timer>,
        limit: u32,
    ) -> Result<Vec<Timer>, Failure> {
        let sql = format!(
            "{TIMERS} WHERE graph = ? AND kind = ? AND due <= ? AND (due, id) > (?, ?) ORDER BY due, id LIMIT ?"
        );
        let (due, id) = after.map_or((i64::MIN, ""), |timer| (timer.due, &timer.id));
        self.rows(&sql, values![graph, kind, until, due, id, limit], read)
    }

    /// As [`Reader::timers_due`], but user by user, beginning with the user who follows that of `after`.
    pub fn timers_due_by_user(
        &self,
        graph: &str,
        kind: &str,
        until: i64,
        after: Option<&Timer>,
        limit: u32,
    ) -> Result<Vec<Timer>, Failure> {
        let follows = if after.is_some() { ">" } else { ">=" };
        let user = after.and_then(|timer| timer.user.as_deref()).unwrap_or_default();
        // `due + 0` keeps the planner from the index by time, with which it would sort all that are due.
        let sql = format!(
            "{TIMERS} WHERE graph = ? AND kind = ? AND user_name {follows} ? AND due + 0 <= ?
             ORDER BY user_name, due, id LIMIT ?"
        );
        self.rows(&sql, values![graph, kind, user, until, limit], read)
    }

    /// The earliest of a thread's timers.
    pub fn timers_of_thread(&self, thread: &str, limit: u32) -> Result<Vec<Timer>, Failure> {
        self.rows(&format!("{TIMERS} WHERE thread = ? ORDER BY due LIMIT ?"), values![thread, limit], read)
    }

    pub fn count_timers(&self, kind: &str) -> Result<i64, Failure> {
        self.number("SELECT count(*) FROM timers WHERE kind = ?", values![kind])
    }

    /// The names of those of one user, or of all. A name may come more than once.
    pub fn threads_with_dormant_runs(&self, user: Option<&str>) -> Result<Vec<String>, Failure> {
        let Some(user) = user else {
            return self.rows("SELECT thread FROM timers WHERE kind = ?", values![RUN_TIMER], |row| row.text(0));
        };
        let sql = "SELECT name FROM threads WHERE user_name = ?
                   AND EXISTS (SELECT 1 FROM timers WHERE thread = name AND kind || '' = ?)";
        self.rows(sql, values![user, RUN_TIMER], |row| row.text(0))
    }

    /// A thread's dormant runs, in order.
    pub fn dormant_runs(&self, thread: &str) -> Result<Vec<DormantRun>, Failure> {
        let read = |row: &dyn Row| {
            let stored =
                row.json::<StoredRun>(0, "a timer")?.ok_or_else(|| Damaged("a timer has no run".to_owned()))?;
            let (run, _) = stored.into_run(row.integer(1)?);
            Ok(DormantRun { run, is_parked: row.text(2)? != "pending", request_bytes: row.integer(3)? as usize })
        };
        // The kind is not compared as it is, or a planner with no statistics may go through every run's timer.
        let sql = "SELECT data, position, stage, octet_length(body)
                   FROM timers JOIN runs ON runs.thread = timers.thread AND runs.id = timers.id
                   WHERE ending IS NULL AND timers.thread = ? AND kind || '' = ?";
        let mut runs = self.rows(sql, values![thread, RUN_TIMER], read)?;
        runs.sort_by_key(|dormant| dormant.run.position);
        Ok(runs)
    }
}

fn read(row: &dyn Row) -> Result<Timer, Damaged> {
    Ok(Timer {
        kind: row.text(0)?,
        id: row.text(1)?,
        graph: row.text(2)?,
        user: Some(row.text(6)?).filter(|user| !user.is_empty()),
        thread: row.maybe_text(3).map(str::to_owned),
        due: row.integer(4)?,
        data: row.json(5, "a timer")?.unwrap_or_else(Json::null),
    })
}
