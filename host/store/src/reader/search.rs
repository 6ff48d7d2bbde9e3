//! Finding threads.
//!
//! A database's planner cannot know how many threads have a given label, and a wrong guess makes a search quadratic.
//! So the filters are counted first, and the query is written to allow one plan: one filter supplies the rows, and
//! the others are checked for each row by primary key.

use std::collections::HashMap;

use osier_graph::{Digest, Failure};

use super::{Reader, THREAD_COLUMNS};
use crate::backend::{Damaged, Row, Value, values};
use crate::listing::{CANCELLED, entry_digest};
use crate::{Listing, Order, Search, ThreadKey, ThreadOwner};

/// The graph that a thread belongs to or is meant for.
const GRAPH: &str = "coalesce(nullif(graph, ''), intended)";
/// With a `LIMIT` after it, no planner merges this into the query around it, so a search reads only the user's threads.
const THREADS_OF_USER: &str =
    "SELECT key, name, graph, intended, status, created, updated, lease FROM threads WHERE user_name = ?";
/// With fewer matches than this, sorting them all is quicker than walking the threads in order until a page is full.
const FEW: i64 = 5_000;
const MAX_KEYS_AT_ONCE: usize = 256;
/// About what a thread's row has besides its metadata and how its last run ended.
const FIXED_ROW_BYTES: usize = 256;

/// One entry of metadata to match, as the table `labels` has it.
#[derive(Clone, Copy, PartialEq)]
struct Label {
    name: Digest,
    entry: Digest,
}

/// The query that finds the threads that a search asks for.
struct Plan {
    /// What follows `FROM`.
    rows: String,
    values: Vec<Value<'static>>,
    /// Whether its rows come from the index of labels, in the order in which their threads were made.
    is_in_label_order: bool,
}

impl Reader {
    /// The threads of this name: one for each graph that has one.
    pub fn listings(&self, name: &str) -> Result<Vec<Listing>, Failure> {
        self.list("threads WHERE name = ?", values![name])
    }

    /// `None` if no thread has this name.
    pub fn owner_of(&self, name: &str) -> Result<Option<ThreadOwner>, Failure> {
        let sql = "SELECT user_name FROM threads WHERE name = ? LIMIT 1";
        self.row(sql, values![name], |row| Ok(ThreadOwner { user: row.maybe_text(0).map(Into::into) }))
    }

    /// The keys of the threads that match, for [`Reader::listings_by_key`] to load a few at a time.
    pub fn search(&self, search: &Search) -> Result<Vec<ThreadKey>, Failure> {
        let Plan { rows, values, .. } = self.plan_page(search)?;
        self.rows(&format!("SELECT key FROM {rows}"), &values, |row| row.integer(0).map(ThreadKey))
    }

    /// The keys of a graph's threads, oldest first.
    pub fn thread_keys(&self, graph: &str) -> Result<Vec<ThreadKey>, Failure> {
        let sql = "SELECT key FROM threads WHERE graph = ? ORDER BY created, name";
        self.rows(sql, values![graph], |row| row.integer(0).map(ThreadKey))
    }

    /// Loads the threads of the first few `keys`, in their order, and returns them with how many keys that used.
    ///
    /// It uses at least one key, and no more than fit in `max_bytes`. A key whose thread is gone is skipped.
    pub fn listings_by_key(&self, keys: &[ThreadKey], max_bytes: usize) -> Result<(Vec<Listing>, usize), Failure> {
        let list = self.connection.dialect().list;
        let rows = format!("threads WHERE key IN (SELECT CAST(value AS BIGINT) FROM {list} wanted)");
        let as_list = |keys: &[ThreadKey]| [Value::List(keys.iter().map(|key| key.0.to_string()).collect())];
        let keys = &keys[..keys.len().min(MAX_KEYS_AT_ONCE)];

        let size = "CAST(octet_length(metadata) AS BIGINT) + coalesce(octet_length(stop), 0)";
        let read_size = |row: &dyn Row| Ok((ThreadKey(row.integer(0)?), row.integer(1)? as usize));
        let sizes = self.rows(&format!("SELECT key, {size} FROM {rows}"), &as_list(keys), read_size)?;
        let sizes: HashMap<_, _> = sizes.into_iter().collect();
        let mut bytes = 0;
        let mut used = 0;
        for key in keys {
            bytes += sizes.get(key).map_or(0, |size| size + FIXED_ROW_BYTES);
            if bytes > max_bytes && used > 0 {
                break;
            }
            used += 1;
        }

        let mut listings = self.list(&rows, &as_list(&keys[..used]))?;
        listings.sort_by_cached_key(|listing| keys.iter().position(|key| *key == listing.thread.key));
        Ok((listings, used))
    }

    pub fn count(&self, search: &Search) -> Result<i64, Failure> {
        let Plan { rows, values, .. } = self.plan(search, Order::Created)?;
        self.number(&format!("SELECT count(*) FROM {rows}"), &values)
    }

    fn list(&self, rows: &str, values: &[Value<'_>]) -> Result<Vec<Listing>, Failure> {
        let sql = format!("SELECT {THREAD_COLUMNS}, {GRAPH}, metadata FROM {rows}");
        let found = self.with_threads(&sql, values, |row| {
            let graph = row.maybe_text(13).map(str::to_owned);
            let metadata = row.json(14, "a thread's metadata")?;
            Ok((graph, metadata.ok_or_else(|| Damaged("a thread lacks its metadata".into()))?))
        })?;
        Ok(found.into_iter().map(|(thread, (graph, metadata))| Listing { thread, graph, metadata }).collect())
    }

    /// The plan for one page of a search, with its order and bounds.
    fn plan_page(&self, search: &Search) -> Result<Plan, Failure> {
        let mut plan = self.plan(search, search.order)?;
        let direction = direction(search);
        let order = match search.order {
            Order::Created if plan.is_in_label_order => format!("since {direction}, thread"),
            Order::Created => format!("created {direction}, key"),
            Order::Updated => format!("updated {direction}, key"),
            Order::Status => format!("status {direction}, key"),
            Order::Name => "name".to_owned(),
        };
        plan.rows.push_str(&format!(" ORDER BY {order} {direction} LIMIT ? OFFSET ?"));
        plan.values.extend([search.limit.into(), search.offset.into()]);
        Ok(plan)
    }

    fn plan(&self, search: &Search, order: Order) -> Result<Plan, Failure> {
        let dialect = self.connection.dialect();
        let mut conditions = vec![format!("coalesce({GRAPH} IN {}, {})", dialect.list, search.unassigned)];
        let mut values = vec![Value::List(search.graphs.clone())];
        let mut tables = "threads".to_owned();
        let mut has_narrow_filter = false;
        if let Some(user) = &search.user {
            tables = format!("({THREADS_OF_USER} LIMIT {}) threads", i64::MAX);
            values.insert(0, user.clone().into());
            has_narrow_filter = true;
        }
        if let Some(names) = &search.names {
            conditions.push(format!("name IN {}", dialect.list));
            values.push(Value::List(names.clone()));
            has_narrow_filter = true;
        }
        if let Some(status) = search.status {
            let mut names = format!("'{status}'");
            if status == search.cancelled_as {
                names += &format!(", '{CANCELLED}'");
            }
            let condition = format!("status IN ({names})");
            if search.or_asking && search.user.is_some() {
                let asked = "SELECT count(*) FROM questions WHERE thread = key AND questions.lease = threads.lease";
                conditions.push(format!("({condition} OR status = 'running' AND ({asked}) > 0)"));
            } else if search.or_asking {
                let asking = "SELECT key FROM questions JOIN threads ON key = thread
                              WHERE threads.lease = questions.lease AND status = 'running'";
                conditions.push(format!("key IN (SELECT key FROM threads WHERE {condition} UNION {asking})"));
                has_narrow_filter = true;
            } else if search.user.is_some() || self.has_few(&format!("threads WHERE {condition}"), &[])? {
                conditions.push(condition);
                has_narrow_filter = true;
            } else {
                conditions.push(format!("{}{condition}", dialect.unindexed));
            }
        }

        let to_label = |(name, value): &(String, _)| Label { name: Digest::of(name), entry: entry_digest(name, value) };
        let mut labels: Vec<_> = search.metadata.iter().map(to_label).collect();
        let mut is_in_label_order = false;
        if !has_narrow_filter && !labels.is_empty() {
            if let Some(index) = self.find_rare(&labels)? {
                conditions.push("name IN (SELECT thread FROM labels WHERE entry = ?)".to_owned());
                values.push(labels.remove(index).entry.into());
            } else {
                // Every label is common. Merging their index ranges costs about as much as counting the threads.
                let merged = format!("({}) labelled", self.threads_with_all(labels.len(), direction(search)));
                let entries: Vec<_> = labels.iter().map(|label| Value::from(label.entry)).collect();
                is_in_label_order = matches!(order, Order::Created);
                if is_in_label_order || (labels.len() > 1 && self.has_few(&merged, &entries)?) {
                    tables = format!("{merged} CROSS JOIN threads");
                    conditions.push("name = thread".to_owned());
                    values.splice(0..0, entries);
                    labels.clear();
                }
            }
        }
        for label in labels {
            // Written so that only the primary key can serve it. By `entry`, each check would read a whole range.
            conditions.push("(SELECT entry FROM labels WHERE labels.thread = name AND label = ?) = ?".to_owned());
            values.extend([label.name.into(), label.entry.into()]);
        }
        Ok(Plan { rows: format!("{tables} WHERE {}", conditions.join(" AND ")), values, is_in_label_order })
    }

    /// A query for the `since` and `thread` of the threads that have `count` entries, in that order.
    fn threads_with_all(&self, count: usize, direction: &str) -> String {
        let with_entry = "SELECT since, thread FROM labels WHERE entry = ?";
        if count == 1 {
            return with_entry.to_owned();
        }
        (self.connection.dialect().intersect)(with_entry, count, &format!("since {direction}, thread {direction}"))
    }

    /// The index of a label that few threads have.
    fn find_rare(&self, labels: &[Label]) -> Result<Option<usize>, Failure> {
        for (index, label) in labels.iter().enumerate() {
            if self.has_few("labels WHERE entry = ?", values![label.entry])? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn has_few(&self, rows: &str, values: &[Value<'_>]) -> Result<bool, Failure> {
        Ok(self.number(&format!("SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {FEW}) few"), values)? < FEW)
    }
}

fn direction(search: &Search) -> &'static str {
    if search.ascending { "ASC" } else { "DESC" }
}
