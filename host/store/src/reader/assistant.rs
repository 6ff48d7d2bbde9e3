//! Reading assistants.

use osier_graph::{Failure, Json};

use super::Reader;
use crate::backend::{Value, values};
use crate::listing::label_pattern;
use crate::{Assistant, AssistantFilter, AssistantOrder, AssistantVersion};

impl Reader {
    pub fn assistant(&self, id: &str) -> Result<Option<Assistant>, Failure> {
        let sql = "SELECT body, crc FROM assistants WHERE id = ?";
        self.row(sql, values![id], |row| row.decode(|| "an assistant".to_owned()))
    }

    pub fn assistant_version(&self, id: &str, number: u32) -> Result<Option<AssistantVersion>, Failure> {
        let sql = "SELECT body, crc FROM assistant_versions WHERE assistant = ? AND version = ?";
        self.row(sql, values![id, number], |row| row.decode(|| "a version of an assistant".to_owned()))
    }

    /// The numbers of the versions that have each entry of `metadata`, highest first.
    pub fn assistant_versions(
        &self,
        id: &str,
        metadata: &[(String, Json)],
        limit: u32,
        offset: u32,
    ) -> Result<Vec<u32>, Failure> {
        let mut values = vec![Value::from(id)];
        values.extend(metadata.iter().map(|(label, value)| label_pattern(label, value).into()));
        values.extend([limit.into(), offset.into()]);
        let labelled = " AND labels LIKE ?".repeat(metadata.len());
        let sql = format!(
            "SELECT version FROM assistant_versions WHERE assistant = ?{labelled} ORDER BY version DESC LIMIT ? OFFSET ?"
        );
        self.rows(&sql, &values, |row| Ok(row.integer(0)? as u32))
    }

    /// `graphs` are listed among the stored assistants, as ones of no user that are older than any other, and whose id
    /// and name are the graph's.
    pub fn assistant_ids(
        &self,
        filter: &AssistantFilter,
        graphs: &[String],
        order: AssistantOrder,
        is_ascending: bool,
        limit: u32,
        offset: u32,
    ) -> Result<Vec<String>, Failure> {
        let (column, is_text) = match order {
            AssistantOrder::Id => ("id", true),
            AssistantOrder::Graph => ("graph", true),
            AssistantOrder::Name => ("name", true),
            AssistantOrder::OwnFirst | AssistantOrder::Created => ("created", false),
            AssistantOrder::Updated => ("updated", false),
        };
        let (matching, mut values) = matching(filter);
        let mut found = format!("SELECT id, user_name, {column} AS sort_key {matching}");
        if !graphs.is_empty() {
            found.push_str(" UNION ALL VALUES ");
            found.push_str(&vec!["(?, '', ?)"; graphs.len()].join(", "));
            for graph in graphs {
                values.extend([graph.into(), if is_text { graph.into() } else { 0_i64.into() }]);
            }
        }
        let mut own_first = "";
        if order == AssistantOrder::OwnFirst {
            own_first = "user_name <> ?, ";
            values.push(filter.user.as_deref().unwrap_or_default().into());
        }
        values.extend([limit.into(), offset.into()]);
        let direction = if is_ascending { "ASC" } else { "DESC" };
        let sql =
            format!("SELECT id FROM ({found}) found ORDER BY {own_first}sort_key {direction}, id LIMIT ? OFFSET ?");
        self.rows(&sql, &values, |row| row.text(0))
    }

    pub fn count_assistants(&self, filter: &AssistantFilter) -> Result<i64, Failure> {
        let (matching, values) = matching(filter);
        self.number(&format!("SELECT count(*) {matching}"), &values)
    }
}

/// A query's `FROM` and `WHERE`, and their values.
fn matching(filter: &AssistantFilter) -> (String, Vec<Value<'_>>) {
    let mut conditions = Vec::<(_, Value<'_>)>::new();
    conditions.extend(filter.user.as_ref().map(|user| (" AND (user_name = ? OR is_shared = 1)", user.into())));
    conditions.extend(filter.graph.as_ref().map(|graph| (" AND graph = ?", graph.into())));
    if let Some(part) = &filter.name {
        let escaped = part.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_");
        conditions.push((" AND folded_name LIKE ? ESCAPE '!'", format!("%{escaped}%").into()));
    }
    for (label, value) in &filter.metadata {
        conditions.push((" AND labels LIKE ?", label_pattern(label, value).into()));
    }
    let (conditions, values): (String, _) = conditions.into_iter().unzip();
    (format!("FROM assistants WHERE TRUE{conditions}"), values)
}
