//! The statements that read the catalog.

use osier_graph::{Failure, Json, MemoryQuery};
use rusqlite::{Row, params, params_from_iter};

use super::{Fault, Reader, THREAD_COLUMNS, checkpoint, decode, thread};
use crate::{Checkpoint, CheckpointId, DatedMemory, Listing, Order, RunRecord, Search, Stage, ThreadKey, now_ms};

const GRAPH: &str = "coalesce(nullif(graph, ''), intended)";
const RUN_COLUMNS: &str = "body, crc, stage, updated, ending";
/// With fewer matches than this, sorting them all beats walking the threads in order until a page is full.
const FEW: i64 = 5_000;

const LABEL: &str = "label = ? AND value = ?";

/// How to find the threads that a search asks for.
struct Plan {
    /// What follows `FROM`.
    rows: String,
    values: Vec<String>,
    /// Whether it walks one label's threads, which are in the order of their making.
    follows_label: bool,
}

impl Reader {
    /// The threads of this name: one for each graph that has one.
    pub fn listings(&self, name: &str) -> Result<Vec<Listing>, Failure> {
        self.rows(&format!("SELECT {THREAD_COLUMNS}, {GRAPH}, metadata FROM threads WHERE name = ?"), [name], listing)
    }

    pub fn search(&self, search: &Search) -> Result<Vec<Listing>, Failure> {
        let Plan { rows, values, follows_label } = self.plan(search)?;
        let direction = if search.ascending { "ASC" } else { "DESC" };
        let order = match search.order {
            Order::Created if follows_label => format!("since {direction}, thread"),
            Order::Created => format!("created {direction}, key"),
            Order::Updated => format!("updated {direction}, key"),
            Order::Standing => format!("status {direction}, key"),
            Order::Name => "name".to_owned(),
        };
        let sql = format!(
            "SELECT {THREAD_COLUMNS}, {GRAPH}, metadata FROM {rows} ORDER BY {order} {direction} LIMIT {} OFFSET {}",
            search.limit, search.offset
        );
        self.rows(&sql, params_from_iter(values), listing)
    }

    pub fn count(&self, search: &Search) -> Result<i64, Failure> {
        let Plan { rows, values, .. } = self.plan(search)?;
        self.number(&format!("SELECT count(*) FROM {rows}"), &values)
    }

    /// SQLite cannot know which filters are narrow, so each is tried, and only a narrow one may use its index.
    fn plan(&self, search: &Search) -> Result<Plan, Failure> {
        let (mut values, mut has_narrow) = (search.graphs.clone(), search.names.is_some());
        let mut is_narrow = |rows: &str, values: &[String]| {
            let count = self.number(&format!("SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {FEW})"), values);
            count.map(|count| count < FEW).inspect(|is_narrow| has_narrow |= is_narrow)
        };
        let mut terms = vec![format!("coalesce({GRAPH} IN ({}), {})", marks(values.len()), search.unassigned)];
        if let Some(names) = &search.names {
            terms.push("name IN (SELECT value FROM json_each(?))".to_owned());
            values.push(Json::of(names).to_string());
        }
        if !search.standings.is_empty() {
            let names: Vec<_> = search.standings.iter().map(|standing| standing.name().to_owned()).collect();
            let term = format!("status IN ({})", marks(names.len()));
            terms.push(if is_narrow(&format!("threads WHERE {term}"), &names)? { term } else { format!("+{term}") });
            values.extend(names);
        }
        for (label, value) in &search.metadata {
            let (rows, pair) = (format!("labels WHERE {LABEL}"), [label.clone(), value.canonical()]);
            terms.push(if is_narrow(&rows, &pair)? {
                format!("name IN (SELECT thread FROM {rows})")
            } else {
                format!("EXISTS (SELECT 1 FROM {rows} AND thread = +name)")
            });
            values.extend(pair);
        }
        let follows_label = !has_narrow && !search.metadata.is_empty() && matches!(search.order, Order::Created);
        if follows_label {
            terms.pop();
            terms.push(LABEL.to_owned());
        }
        let tables = if follows_label { "labels CROSS JOIN threads ON name = thread" } else { "threads" };
        Ok(Plan { rows: format!("{tables} WHERE {}", terms.join(" AND ")), values, follows_label })
    }

    fn number(&self, sql: &str, values: &[String]) -> Result<i64, Failure> {
        Ok(self.rows(sql, params_from_iter(values), |row| Ok(row.get(0)?))?.pop().unwrap_or_default())
    }

    pub fn run(&self, thread: &str, id: &str) -> Result<Option<RunRecord>, Failure> {
        Ok(self.rows(&format!("SELECT {RUN_COLUMNS} FROM runs WHERE thread = ? AND id = ?"), [thread, id], run)?.pop())
    }

    /// Newest first. With no `stages`, those at any stage.
    pub fn runs(&self, thread: &str, stages: &[Stage], limit: u32, offset: u32) -> Result<Vec<RunRecord>, Failure> {
        let sql = format!(
            "SELECT {RUN_COLUMNS} FROM runs WHERE thread = ?1 AND (?2 = '[]' OR stage IN (SELECT value FROM json_each(?2)))
             ORDER BY id DESC LIMIT ?3 OFFSET ?4"
        );
        self.rows(&sql, params![thread, Json::of(stages).text(), limit, offset], run)
    }

    /// The runs that have been accepted and have not ended, oldest first.
    pub fn open_runs(&self) -> Result<Vec<RunRecord>, Failure> {
        self.rows(&format!("SELECT {RUN_COLUMNS} FROM runs WHERE ending IS NULL ORDER BY id"), [], run)
    }

    /// The top graph's latest checkpoints before `before`, of every branch, newest first.
    pub fn page(&self, thread: ThreadKey, before: CheckpointId, limit: u32) -> Result<Vec<Checkpoint>, Failure> {
        let sql =
            "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id < ? AND leg >= 0 ORDER BY id DESC LIMIT ?";
        self.rows(sql, [thread.0, before.0, limit.into()], |row| checkpoint(thread, row))
    }

    /// As [`Reader::recall`], with the times at which each value was written.
    pub fn recall_dated(&self, query: &MemoryQuery) -> Result<Vec<DatedMemory>, Failure> {
        let sql = "SELECT created, updated FROM memory WHERE namespace = ? AND key = ?";
        let mut found = Vec::new();
        for item in self.recall(query)? {
            let mut times = self.rows(sql, [&item.namespace, &item.key], |row| Ok((row.get(0)?, row.get(1)?)))?;
            let (created, updated) = times.pop().unwrap_or_default();
            found.push(DatedMemory { item, created, updated });
        }
        Ok(found)
    }

    /// The namespaces that hold a value, in order.
    pub fn namespaces(&self) -> Result<Vec<String>, Failure> {
        let sql = "SELECT DISTINCT namespace FROM memory WHERE expires IS NULL OR expires > ? ORDER BY namespace";
        self.rows(sql, [now_ms()], |row| Ok(row.get(0)?))
    }
}

fn marks(count: usize) -> String {
    vec!["?"; count].join(", ")
}

fn listing(row: &Row<'_>) -> Result<Listing, Fault> {
    let thread = thread(row)?;
    let metadata = serde_json::from_str(&row.get::<_, String>(12)?);
    let metadata = metadata.map_err(|_| Fault::Damaged(format!("the metadata of thread `{}`", thread.name)))?;
    Ok(Listing { thread, graph: row.get(11)?, metadata })
}

fn run(row: &Row<'_>) -> Result<RunRecord, Fault> {
    let name = || "the record of a run".to_owned();
    let stage = Json::of(&row.get::<_, String>(2)?).to().map_err(|_| Fault::Damaged(name()))?;
    let ending = row.get::<_, Option<String>>(4)?.map(|ending| serde_json::from_str(&ending)).transpose();
    let ending = ending.map_err(|_| Fault::Damaged(name()))?.unwrap_or_default();
    Ok(RunRecord { ticket: decode(row, name)?, stage, updated: row.get(3)?, ending })
}
