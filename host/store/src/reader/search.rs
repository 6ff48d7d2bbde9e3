//! Finding threads.

use osier_graph::Failure;

use super::{Reader, THREAD_COLUMNS};
use crate::engine::{Damaged, Dialect, Value, values};
use crate::listing::entry_digest;
use crate::{Listing, Order, Search};

const GRAPH: &str = "coalesce(nullif(graph, ''), intended)";
/// With fewer matches than this, sorting them all beats walking the threads in order until a page is full.
const FEW: i64 = 5_000;

/// How to find the threads that a search asks for.
struct Plan {
    /// What follows `FROM`.
    rows: String,
    values: Vec<Value<'static>>,
    /// Whether it walks one label's threads, which are in the order of their making.
    follows_label: bool,
}

impl Reader {
    /// The threads of this name: one for each graph that has one.
    pub fn listings(&self, name: &str) -> Result<Vec<Listing>, Failure> {
        self.list("threads WHERE name = ?", values![name])
    }

    pub fn search(&self, search: &Search) -> Result<Vec<Listing>, Failure> {
        let Plan { rows, mut values, follows_label } = self.plan(search)?;
        let direction = if search.ascending { "ASC" } else { "DESC" };
        let order = match search.order {
            Order::Created if follows_label => format!("since {direction}, thread"),
            Order::Created => format!("created {direction}, key"),
            Order::Updated => format!("updated {direction}, key"),
            Order::Standing => format!("status {direction}, key"),
            Order::Name => "name".to_owned(),
        };
        values.extend([search.limit.into(), search.offset.into()]);
        self.list(&format!("{rows} ORDER BY {order} {direction} LIMIT ? OFFSET ?"), &values)
    }

    pub fn count(&self, search: &Search) -> Result<i64, Failure> {
        let Plan { rows, values, .. } = self.plan(search)?;
        self.number(&format!("SELECT count(*) FROM {rows}"), &values)
    }

    fn list(&self, rows: &str, values: &[Value<'_>]) -> Result<Vec<Listing>, Failure> {
        let listed =
            self.with_threads(&format!("SELECT {THREAD_COLUMNS}, {GRAPH}, metadata FROM {rows}"), values, |row| {
                let metadata = row
                    .json(13, "a thread's metadata")?
                    .ok_or_else(|| Damaged("a thread lacks its metadata".into()))?;
                Ok((row.maybe_text(12).map(str::to_owned), metadata))
            })?;
        Ok(listed.into_iter().map(|(thread, (graph, metadata))| Listing { thread, graph, metadata }).collect())
    }

    /// A planner cannot know which filters are narrow, so each is tried, and only a narrow one may use its index.
    fn plan(&self, search: &Search) -> Result<Plan, Failure> {
        let (Dialect { list, unindexed, .. }, mut has_narrow) = (self.connection.dialect(), search.names.is_some());
        let mut is_narrow = |rows: &str, values: &[Value<'_>]| {
            let count = self.number(&format!("SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {FEW}) few"), values);
            count.map(|count| count < FEW).inspect(|is_narrow| has_narrow |= is_narrow)
        };
        let mut terms = vec![format!("coalesce({GRAPH} IN {list}, {})", search.unassigned)];
        let mut values = vec![Value::List(search.graphs.clone())];
        if let Some(names) = &search.names {
            terms.push(format!("name IN {list}"));
            values.push(Value::List(names.clone()));
        }
        if !search.standings.is_empty() {
            let names: Vec<_> = search.standings.iter().map(|standing| format!("'{}'", standing.name())).collect();
            let term = format!("status IN ({})", names.join(", "));
            terms.push(if is_narrow(&format!("threads WHERE {term}"), &[])? {
                term
            } else {
                format!("{unindexed}{term}")
            });
        }
        for (label, value) in &search.metadata {
            let (rows, entry) = ("labels WHERE entry = ?", entry_digest(label, value));
            terms.push(if is_narrow(rows, values![entry])? {
                format!("name IN (SELECT thread FROM {rows})")
            } else {
                format!("EXISTS (SELECT 1 FROM {rows} AND thread = {unindexed}name)")
            });
            values.push(entry.into());
        }
        let follows_label = !has_narrow && !search.metadata.is_empty() && matches!(search.order, Order::Created);
        if follows_label {
            terms.pop();
            terms.push("name = thread AND entry = ?".to_owned());
        }
        let tables = if follows_label { "labels CROSS JOIN threads" } else { "threads" };
        Ok(Plan { rows: format!("{tables} WHERE {}", terms.join(" AND ")), values, follows_label })
    }
}
