//! Reading the webhooks that have yet to be delivered.

use osier_graph::Failure;

use super::Reader;
use crate::backend::values;
use crate::run::StoredRun;
use crate::{RunOutcome, RunRecord, Webhook, WebhookReport};

const REPORT: &str = "the report of a webhook";

impl Reader {
    pub fn webhook(&self, run: &str) -> Result<Option<Webhook>, Failure> {
        let sql =
            "SELECT graph, user_name, url, ended, attempts, octet_length(body) + coalesce(octet_length(output), 0)
                   FROM webhooks WHERE run = ?";
        self.row(sql, values![run], |row| {
            Ok(Webhook {
                run: run.to_owned(),
                graph: row.text(0)?,
                user: row.maybe_text(1).map(str::to_owned),
                url: row.text(2)?,
                ended: row.integer(3)?,
                attempts: row.integer(4)?,
                report_bytes: row.integer(5)? as usize,
            })
        })
    }

    /// Those of one graph and user. With no user, the operator's.
    pub fn count_webhooks(&self, graph: &str, user: Option<&str>) -> Result<i64, Failure> {
        match user {
            Some(user) => {
                self.number("SELECT count(*) FROM webhooks WHERE graph = ? AND user_name = ?", values![graph, user])
            }
            None => self.number("SELECT count(*) FROM webhooks WHERE graph = ? AND user_name IS NULL", values![graph]),
        }
    }

    pub fn webhook_report(&self, run: &str) -> Result<Option<WebhookReport>, Failure> {
        self.row("SELECT body, crc, ending, started, ended, output FROM webhooks WHERE run = ?", values![run], |row| {
            let (run, request) = row.decode::<StoredRun>(|| REPORT.to_owned())?.into_run(0);
            let outcome: RunOutcome = row.json(2, REPORT)?.unwrap_or_default();
            let record = RunRecord { run, request, stage: outcome.stage(), updated: row.integer(4)?, outcome };
            Ok(WebhookReport { record, started: row.integer(3)?, values: row.json(5, REPORT)? })
        })
    }
}
