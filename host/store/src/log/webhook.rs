//! The statements that write webhooks.

use osier_graph::FailureKind;

use super::{Commit, Outcome};
use crate::backend::{StoreError, values};
use crate::{QueuedRun, WEBHOOK_TIMER, WebhookOp};

impl Commit<'_> {
    /// Comes just before a run's end is recorded. It does nothing for a run that has ended already.
    pub(super) fn add_webhook(&self, run: &QueuedRun, ending: &str) -> Result<(), StoreError> {
        let Some(url) = &run.webhook else { return Ok(()) };
        let open_run = "FROM runs WHERE thread = ?1 AND id = ?2 AND ending IS NULL ON CONFLICT DO NOTHING";
        let sql = format!(
            "INSERT INTO webhooks (run, graph, user_name, url, started, ended, attempts, ending, crc, body)
             SELECT id, ?3, ?4, ?5, CASE stage WHEN 'pending' THEN ?6 ELSE updated END, ?6, 0, ?7, crc, body {open_run}"
        );
        self.send(&sql, values![&run.thread, &run.id, &run.graph, run.user.as_deref(), url, self.now, ending])?;
        let sql = format!(
            "INSERT INTO timers (kind, id, graph, user_name, due, data) SELECT ?3, id, ?4, ?5, ?6, 'null' {open_run}"
        );
        let user = run.user.as_deref().unwrap_or_default();
        self.send(&sql, values![&run.thread, &run.id, WEBHOOK_TIMER, &run.graph, user, self.now])
    }

    pub(super) fn write_webhook_op(&self, op: &WebhookOp) -> Result<Outcome, StoreError> {
        match op {
            WebhookOp::KeepValues { run, values } => {
                self.send(
                    "UPDATE webhooks SET output = ? WHERE run = ? AND output IS NULL",
                    values![values.text(), run],
                )?;
            }
            WebhookOp::Claim { run, attempts, due } => {
                if !self
                    .connection
                    .any("SELECT 1 FROM webhooks WHERE run = ? AND attempts = ?", values![run, *attempts])?
                {
                    return Ok(Err(FailureKind::Busy.because("another process has taken the webhook")));
                }
                self.postpone_webhook(run, *attempts, *due)?;
                self.send("UPDATE webhooks SET attempts = attempts + 1 WHERE run = ?", values![run])?;
            }
            WebhookOp::Postpone { run, attempts, due } => self.postpone_webhook(run, *attempts, *due)?,
            WebhookOp::Delete { run } => {
                self.send("DELETE FROM webhooks WHERE run = ?", values![run])?;
                self.send("DELETE FROM timers WHERE kind = ? AND id = ?", values![WEBHOOK_TIMER, run])?;
            }
        }
        Ok(Ok(()))
    }

    fn postpone_webhook(&self, run: &str, attempts: i64, due: i64) -> Result<(), StoreError> {
        let sql = "UPDATE timers SET due = ?3 WHERE kind = ?4 AND id = ?1
                   AND EXISTS (SELECT 1 FROM webhooks WHERE run = ?1 AND attempts = ?2)";
        self.send(sql, values![run, attempts, due, WEBHOOK_TIMER])
    }
}
