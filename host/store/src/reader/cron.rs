//! Reading crons.

use osier_graph::Failure;

use super::Reader;
use crate::backend::{Value, values};
use crate::listing::label_pattern;
use crate::{Cron, CronFilter, CronOrder};

impl Reader {
    pub fn cron(&self, id: &str) -> Result<Option<Cron>, Failure> {
        self.row("SELECT body, crc FROM crons WHERE id = ?", values![id], |row| row.decode(|| "a cron".to_owned()))
    }

    /// Those that lack the value that is sorted by come last.
    pub fn cron_ids(
        &self,
        filter: &CronFilter,
        order: CronOrder,
        is_ascending: bool,
        limit: u32,
        offset: u32,
    ) -> Result<Vec<String>, Failure> {
        let column = match order {
            CronOrder::Id => "id",
            CronOrder::Assistant => "coalesce(assistant, graph)",
            CronOrder::Thread => "thread",
            CronOrder::Created => "created",
            CronOrder::Updated => "updated",
            CronOrder::Next => "next_due",
            CronOrder::EndTime => "end_time",
        };
        let direction = if is_ascending { "ASC" } else { "DESC" };
        let (matching, mut values) = matching(filter);
        values.extend([limit.into(), offset.into()]);
        let sql =
            format!("SELECT id {matching} ORDER BY {column} {direction} NULLS LAST, id {direction} LIMIT ? OFFSET ?");
        self.rows(&sql, &values, |row| row.text(0))
    }

    pub fn count_crons(&self, filter: &CronFilter) -> Result<i64, Failure> {
        let (matching, values) = matching(filter);
        self.number(&format!("SELECT count(*) {matching}"), &values)
    }

    pub fn has_cron(&self, thread: &str) -> Result<bool, Failure> {
        Ok(self.connection.any("SELECT 1 FROM crons WHERE thread = ? LIMIT 1", values![thread])?)
    }
}

/// A query's `FROM` and `WHERE`, and their values.
fn matching(filter: &CronFilter) -> (String, Vec<Value<'_>>) {
    let mut conditions = Vec::<(_, Value<'_>)>::new();
    conditions.extend(filter.user.as_ref().map(|user| ("user_name = ?", user.into())));
    conditions.extend(filter.graph.as_ref().map(|graph| ("graph = ?", graph.into())));
    conditions.extend(filter.assistant.as_ref().map(|id| ("coalesce(assistant, graph) = ?", id.into())));
    conditions.extend(filter.thread.as_ref().map(|thread| ("thread = ?", thread.into())));
    conditions.extend(filter.is_enabled.map(|is_enabled| ("is_enabled = ?", is_enabled.into())));
    conditions.push(("is_declared >= ?", filter.only_declared.into()));
    for (label, value) in &filter.metadata {
        conditions.push(("labels LIKE ?", label_pattern(label, value).into()));
    }
    let (conditions, values): (Vec<_>, _) = conditions.into_iter().unzip();
    (format!("FROM crons WHERE {}", conditions.join(" AND ")), values)
}
