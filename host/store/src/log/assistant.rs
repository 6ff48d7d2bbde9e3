//! The statements that write assistants.

use osier_graph::FailureKind;

use super::{Commit, Outcome};
use crate::backend::{Lock, StoreError, encode, values};
use crate::listing::labels_of;
use crate::{Assistant, AssistantOp, CRON_TIMER};

impl Commit<'_> {
    pub(super) fn write_assistant_op(&self, op: &AssistantOp) -> Result<Outcome, StoreError> {
        let sql = "SELECT revision FROM assistants WHERE id = ?";
        let stored = self.connection.row(sql, values![op.id()], |row| row.integer(0))?;
        let (before, after) = match op {
            AssistantOp::Put { assistant, follows } => (*follows, Some(assistant.revision)),
            AssistantOp::Delete { follows, .. } => (Some(*follows), None),
        };
        if self.is_in_doubt && stored == after {
            return Ok(Ok(()));
        }
        if stored != before {
            return Ok(Err(FailureKind::Busy.because(format!("the assistant `{}` has changed meanwhile", op.id()))));
        }
        match op {
            AssistantOp::Put { assistant, .. } => self.put_assistant(assistant),
            AssistantOp::Delete { id, .. } => self.delete_assistant(id).map(Ok),
        }
    }

    fn put_assistant(&self, assistant: &Assistant) -> Result<Outcome, StoreError> {
        let Assistant { id, current, .. } = assistant;
        // A cron's timer fires only where its graph is served.
        let sql = "SELECT 1 FROM crons WHERE assistant = ? AND graph <> ? LIMIT 1";
        if self.connection.any(sql, values![id, &current.graph])? {
            let problem = format!("the assistant `{id}` has crons; delete them before you give it another graph");
            return Ok(Err(FailureKind::Input.because(problem)));
        }
        let labels = labels_of(&current.metadata);
        let (body, crc) = encode(current)?;
        let sql = "INSERT INTO assistant_versions VALUES (?, ?, ?, ?, ?) ON CONFLICT (assistant, version) DO NOTHING";
        self.send(sql, values![id, current.number, &labels, crc, body])?;

        let (body, crc) = encode(assistant)?;
        let sql = "INSERT INTO assistants VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
                   ON CONFLICT (id) DO UPDATE SET graph = ?2, is_shared = ?4, revision = ?5, name = ?6, folded_name = ?7,
                       updated = ?9, labels = ?10, crc = ?11, body = ?12";
        let row = values![
            id,
            &current.graph,
            assistant.user.as_deref().unwrap_or_default(),
            current.is_shared,
            assistant.revision,
            &current.name,
            current.name.to_lowercase(),
            assistant.created,
            assistant.updated,
            labels,
            crc,
            body
        ];
        self.send(sql, row).map(Ok)
    }

    fn delete_assistant(&self, id: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM timers WHERE kind = ? AND id IN (SELECT id FROM crons WHERE assistant = ?)";
        self.send(sql, values![CRON_TIMER, id])?;
        self.send("DELETE FROM crons WHERE assistant = ?", values![id])?;
        self.send("DELETE FROM assistant_versions WHERE assistant = ?", values![id])?;
        self.send("DELETE FROM assistants WHERE id = ?", values![id])
    }
}

/// Keeps other transactions from changing the assistant, or writing a cron of it.
pub(super) fn lock(id: &str) -> Lock<'static> {
    Lock::Value(crc32fast::hash(id.as_bytes()))
}
