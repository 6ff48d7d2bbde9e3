//! Reading the records of runs.

use osier_graph::{Failure, Json};

use super::Reader;
use crate::engine::{Damaged, Row, Value, values};
use crate::{RunRecord, Stage};

const RUNS: &str = "SELECT body, crc, stage, updated, ending FROM runs";

impl Reader {
    pub fn run(&self, thread: &str, id: &str) -> Result<Option<RunRecord>, Failure> {
        self.row(&format!("{RUNS} WHERE thread = ? AND id = ?"), values![thread, id], record)
    }

    /// Newest first. With no `stages`, those at any stage.
    pub fn runs(&self, thread: &str, stages: &[Stage], limit: u32, offset: u32) -> Result<Vec<RunRecord>, Failure> {
        let list = self.connection.dialect().list;
        let sql =
            format!("{RUNS} WHERE thread = ? AND (? = 1 OR stage IN {list}) ORDER BY position DESC LIMIT ? OFFSET ?");
        let names = Value::List(stages.iter().map(Stage::to_string).collect());
        self.rows(&sql, values![thread, stages.is_empty(), names, limit, offset], record)
    }

    /// The runs that have been accepted and have not ended, oldest first.
    pub fn open_runs(&self) -> Result<Vec<RunRecord>, Failure> {
        self.rows(&format!("{RUNS} WHERE ending IS NULL ORDER BY thread, stage = 'pending', position"), &[], record)
    }
}

fn record(row: &dyn Row) -> Result<RunRecord, Damaged> {
    let name = "the record of a run";
    let stage = Json::of(&row.text(2)?).to().map_err(|_| Damaged(format!("{name} has no stage")))?;
    let ending = row.json(4, name)?.unwrap_or_default();
    Ok(RunRecord { ticket: row.decode(|| name.to_owned())?, stage, updated: row.integer(3)?, ending })
}
