//! Writing a graph file again, for plugins that are already built.

use std::collections::BTreeSet;

use toml::{Table, Value};

use crate::{Body, Function, Grants, Graph, KeySet, Node};

impl Graph {
    /// This graph's text, with each plugin and subgraph at the path that `component` or `subgraph` gives it.
    ///
    /// A component grants itself nothing, so what a node could do as source is stated in full.
    pub fn standalone(&self, component: impl Fn(&Function) -> String, subgraph: impl Fn(&Graph) -> String) -> String {
        let mut file = self.table();
        let run = |function: &Function| match &*function.name {
            "" => Value::from(component(function)),
            name => Value::from(format!("{}#{name}", component(function))),
        };
        let names = |keys: &KeySet| Value::from(Vec::from_iter(self.key_names(keys).map(|key| &**key)));
        file.insert("name".to_owned(), self.name.as_str().into());
        file.remove("env_file");
        self.keep_mcp_folders(&mut file);
        if let Some(from) = &self.from {
            file["from"] = run(from);
            if from.trusted
                && let Value::Table(allow) = file.entry("allow").or_insert(Table::new().into())
            {
                let keys = self.with_subgraphs().into_iter().flat_map(|graph| graph.keys.keys());
                let keys = Vec::from_iter(BTreeSet::from_iter(keys.map(|key| &**key)));
                allow.extend([("context".to_owned(), true.into()), ("rewrite".to_owned(), keys.into())]);
                allow.insert("roles".to_owned(), vec![Grants::ALL_ROLES].into());
            }
            return file.to_string();
        }

        for (name, key) in &self.keys {
            match (&key.custom, &mut file["state"][&**name]) {
                (Some(function), Value::Table(key)) => {
                    key["reducer"] = run(function);
                    key.remove("trusted");
                }
                (Some(function), reducer) => *reducer = run(function),
                (None, _) => {}
            }
        }
        let Value::Table(defaults) = file.remove("allow").unwrap_or(Table::new().into()) else {
            unreachable!("`allow` was checked to be a table")
        };
        for (name, node) in &self.nodes {
            let Value::Table(table) = &mut file["nodes"][&**name] else { continue };
            table["run"] = match &node.body {
                Body::Plugin(function) => run(function),
                Body::Subgraph(child) => subgraph(child).into(),
            };
            table.remove("trusted");
            if node.run.starts_with("std:") && node.code.is_none() {
                state_defaults(node, table);
            }
            let is_source = node.function().is_some_and(|function| function.trusted);
            if is_source || matches!(&node.body, Body::Subgraph(child) if child.from.is_some()) {
                table.extend([("reads".to_owned(), names(&node.reads)), ("writes".to_owned(), names(&node.writes))]);
            }
            if is_source && let Value::Table(allow) = table.entry("allow").or_insert(Table::new().into()) {
                for (kind, grants) in &defaults {
                    allow.entry(kind).or_insert(grants.clone());
                }
                allow.extend([("context".to_owned(), true.into()), ("rewrite".to_owned(), names(&node.writes))]);
                if self.key_names(&node.writes).any(|key| self.holds_messages(key)) {
                    allow.insert("roles".to_owned(), vec![Grants::ALL_ROLES].into());
                }
            }
        }
        file.to_string()
    }
}

/// Writes out what a ready-made node is given because of its `run`, which will no longer name it.
fn state_defaults(node: &Node, table: &mut Table) {
    if let Some(tool) = &node.tool {
        let schema = Value::try_from(&tool.schema.json).expect("the schema has no null, since TOML has none");
        let entries =
            [("description", tool.description.as_str().into()), ("schema", schema), ("approve", tool.approve.into())];
        table.insert("tool".to_owned(), Table::from_iter(entries.map(|(key, value)| (key.to_owned(), value))).into());
    }
    if let Some(called) = node.config.get("called").and_then(|called| called.string())
        && let Value::Table(config) = table.entry("config").or_insert(Table::new().into())
    {
        config.insert("called".to_owned(), called.into());
    }
}
