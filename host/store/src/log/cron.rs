//! The statements that write crons.

use osier_graph::FailureKind;

use super::{Commit, Outcome};
use crate::backend::{Lock, StoreError, encode, values};
use crate::listing::labels_of;
use crate::writer::Batch;
use crate::{CRON_TIMER, Cron, CronOp, Op, TimerOp};

impl Commit<'_> {
    /// Decides, before any of a batch is written, whether its changes to crons are refused.
    pub(super) fn check_crons(&self, batch: &Batch) -> Result<Outcome, StoreError> {
        for op in batch.ops() {
            if let Op::Cron(CronOp::Put { cron, max_of_user }) = op
                && let Err(refusal) = self.check_cron(cron, *max_of_user)?
            {
                return Ok(Err(refusal));
            }
        }
        Ok(Ok(()))
    }

    pub(super) fn write_cron_op(&self, op: &CronOp) -> Result<(), StoreError> {
        let clear = |id: &str| TimerOp::Clear { kind: CRON_TIMER.to_owned(), id: id.to_owned(), due: None };
        let timer = match op {
            CronOp::Put { cron, .. } => {
                self.put_cron(cron)?;
                cron.timer().map_or_else(|| clear(&cron.id), TimerOp::Set)
            }
            CronOp::Delete { id } => {
                self.send("DELETE FROM crons WHERE id = ?", values![id])?;
                clear(id)
            }
        };
        self.write_timer_op(&timer)
    }

    /// A graph file's crons stay, and create their thread again.
    pub(super) fn delete_crons_of(&self, thread: i64) -> Result<(), StoreError> {
        let sql = "DELETE FROM crons WHERE thread = (SELECT name FROM threads WHERE key = ?) AND is_declared = 0";
        self.send(sql, values![thread])
    }

    fn check_cron(&self, cron: &Cron, max_of_user: u32) -> Result<Outcome, StoreError> {
        let sql = "SELECT version, crc FROM crons WHERE id = ?";
        let stored = self.connection.row(sql, values![&cron.id], |row| Ok((row.integer(0)?, row.integer(1)?)))?;
        if self.is_in_doubt && stored == Some((cron.version, encode(cron)?.1)) {
            return Ok(Ok(()));
        }
        if stored.map_or(0, |(version, _)| version) != cron.version - 1 {
            return Ok(Err(FailureKind::Busy.because(format!("the cron `{}` has changed meanwhile", cron.id))));
        }
        if stored.is_some() || cron.name.is_some() {
            return Ok(Ok(()));
        }
        if let Some(thread) = &cron.thread
            && !self.connection.any("SELECT 1 FROM threads WHERE name = ?", values![thread])?
        {
            return Ok(Err(FailureKind::Input.because(format!("thread `{thread}` does not exist"))));
        }
        if let Some(id) = &cron.assistant
            && !self.connection.any("SELECT 1 FROM assistants WHERE id = ? AND graph = ?", values![id, &cron.graph])?
        {
            return Ok(Err(FailureKind::Input.because(format!("the assistant `{id}` has been changed or deleted"))));
        }
        let sql = "SELECT 1 FROM crons WHERE user_name = ? LIMIT 1 OFFSET ?";
        if self.connection.any(sql, values![user_of(cron), max_of_user.saturating_sub(1)])? {
            let problem = format!("the limit of {max_of_user} crons has been reached; delete one first");
            return Ok(Err(FailureKind::Limit.because(problem)));
        }
        Ok(Ok(()))
    }

    fn put_cron(&self, cron: &Cron) -> Result<(), StoreError> {
        let (body, crc) = encode(cron)?;
        let sql = "INSERT INTO crons VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
                   ON CONFLICT (id) DO UPDATE SET thread = ?3, version = ?6, updated = ?8, next_due = ?9, end_time = ?10,
                       is_enabled = ?11, labels = ?12, crc = ?13, body = ?14";
        let row = values![
            &cron.id,
            &cron.graph,
            cron.thread.as_deref(),
            user_of(cron),
            cron.name.is_some(),
            cron.version,
            cron.created,
            cron.updated,
            cron.next,
            cron.end_time,
            cron.is_enabled,
            labels_of(&cron.metadata),
            crc,
            body,
            cron.assistant.as_deref()
        ];
        self.send(sql, row)
    }
}

/// Keeps other transactions from changing the cron, deleting its thread or assistant, or adding to its user's count.
pub(super) fn locks(op: &CronOp) -> Vec<Lock<'_>> {
    let by_name = |name: &str| Lock::Value(crc32fast::hash(name.as_bytes()));
    match op {
        CronOp::Put { cron, .. } => {
            let mut locks = vec![by_name(&cron.id)];
            locks.extend(cron.thread.as_deref().map(Lock::Thread));
            locks.extend(cron.assistant.as_deref().map(super::assistant::lock));
            locks.extend((cron.version == 1).then(|| by_name(user_of(cron))));
            locks
        }
        CronOp::Delete { id } => vec![by_name(id)],
    }
}

fn user_of(cron: &Cron) -> &str {
    cron.user.as_deref().unwrap_or_default()
}
