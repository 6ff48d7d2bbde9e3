//! A graph file with `from`, whose state, nodes and edges a plugin describes.
//!
//! The description is merged into the file's own table before anything is checked, so the same code checks both.
//! What came from the plugin is given the place of the `from` line, at which its errors then point.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeArray, DeString, DeTable, DeValue};

use super::syntax::{self, Text};
use super::values::toml_of;
use super::{Checker, DEFAULT_MAX_STEPS, GraphError};
use crate::{Digest, Environment, Function, Json, Source, suggest};

/// What a description may hold. None of these grants anything, or has the host do unbounded work, as CEL and schemas can.
const GRAPH_KEYS: [&str; 8] =
    ["description", "start", "state", "nodes", "input", "output", "max_steps", "max_concurrency"];
const NODE_KEYS: [&str; 16] = [
    "run",
    "graph",
    "router",
    "next",
    "goto",
    "join",
    "wait_for",
    "defer",
    "pause",
    "retry",
    "on_error",
    "cache",
    "config",
    "reads",
    "writes",
    "renamed_from",
];
const KEY_KEYS: [&str; 5] = ["reducer", "default", "scope", "allow_repeats", "renamed_from"];
const MAX_ATTEMPTS: u64 = 100;

/// What the graph file may add to a described node, and to a described key.
const NODE_SETTINGS: [&str; 10] =
    ["allow", "env", "limits", "reads", "writes", "pause", "retry", "cache", "config", "renamed_from"];
const KEY_SETTINGS: [&str; 3] = ["schema", "allow_repeats", "renamed_from"];

/// The plugin that describes the graph being checked.
#[derive(Clone)]
pub(super) struct Describer {
    pub from: Function,
    pub description: Json,
    /// Of the description and the graph file.
    pub digest: Digest,
    /// Of every secret that any of its nodes is granted.
    pub placeholders: BTreeMap<String, String>,
}

impl Checker<'_, '_> {
    /// Asks the plugin that `from` names for its graph. `head` decides what the plugin's top level sees.
    pub(super) fn describe(&mut self, from: &Text, head: syntax::Head) -> Result<Describer, GraphError> {
        // This comes before the plugin is built, which is done with trust.
        if let Some(trusted) = head.nodes.values().flat_map(|node| &node.trusted).chain(&head.trusted).next() {
            let help = "source there is always trusted; have its author run `osier build`, and name the `.wasm` file";
            return Err(self.advise(trusted.span(), "`trusted` cannot be set beside `from`", help));
        }
        let mut function = self.function(from)?;
        if function.source == Source::Std || function.name.is_empty() {
            let help = "write the file and then the graph in it, as in `app.py#graph`";
            return Err(self.advise(from.span(), "`from` does not name a graph", help));
        }
        if let Some(path) = &function.missing {
            return Err(self.error(from.span(), format!("`{}` does not exist", path.display())));
        }

        // The state's keys are not known yet, and have no bearing on the environment.
        let without_keys = |allow| syntax::Allow { rewrite: None, ..allow };
        let of_nodes = Vec::from_iter(head.nodes.into_values().filter_map(|node| node.allow));
        self.add_secret_names(of_nodes.iter().chain([&head.allow]), &head.models);
        self.secret_names.extend(head.webhooks.iter().flat_map(super::crons::WebhooksTable::secret_names));
        self.add_models(head.models)?;
        self.add_mcp_servers(head.mcp)?;
        let defaults = self.grants(without_keys(head.allow), head.env, true)?;
        let mut placeholders = self.placeholders(&defaults);
        for allow in of_nodes {
            let grants = self.grants(without_keys(allow), Default::default(), false)?;
            placeholders.extend(self.placeholders(&grants));
        }
        let mut variables = placeholders.clone();
        variables.extend(defaults.environment.variables().clone());
        function.top_level = Arc::new(Environment::new(variables, defaults.environment.files().clone()));
        function.graph = Some(function.name.clone());

        let description = self.loader.files.describe(self.path, &function);
        let description = description.map_err(|failure| self.error(from.span(), failure.message))?;
        let digest = Digest::of([&self.text, description.text()].concat());
        Ok(Describer { from: function, description, digest, placeholders })
    }

    /// The description, with the settings of the graph file `own` over it.
    pub(super) fn merge(&self, describer: &Describer, own: DeTable<'_>) -> Result<syntax::File, GraphError> {
        let span = describer.from.span.clone();
        let invalid = |problem: String| self.error(span.clone(), format!("the plugin's description {problem}"));
        let mut description: Value = describer.description.to().map_err(|error| invalid(error.to_string()))?;
        prepare(&mut description, &self.text[span.clone()]).map_err(invalid)?;
        // As one inline table, whose text is no longer than the JSON.
        let text = toml_of(description).map_err(invalid)?.to_string();
        let parsed = DeValue::parse(&text).map_err(|error| invalid(error.message().to_owned()))?;
        let mut merged = self.entries(placed_value(parsed, &span))?;

        for (key, value) in own {
            match &**key.get_ref() {
                "start" => return Err(self.belongs_to_code(&key)),
                "nodes" => {
                    for (path, settings) in self.entries(value)? {
                        self.add_settings(self.find_node(&mut merged, &path)?, settings, &NODE_SETTINGS)?;
                    }
                }
                "state" => {
                    for (name, settings) in self.entries(value)? {
                        let key = self.find(&mut merged, "state", name.get_ref(), name.span())?;
                        self.add_settings(key, settings, &KEY_SETTINGS)?;
                    }
                }
                _ => replace(&mut merged, key, value),
            }
        }
        syntax::File::deserialize(toml::de::Deserializer::from(Spanned::new(span, merged)))
            .map_err(|error| GraphError::from_toml(self.path, &self.text, &error))
    }

    /// The node at `path`, such as `outer/inner`.
    fn find_node<'t, 'i>(
        &self,
        mut graph: &'t mut DeTable<'i>,
        path: &Spanned<DeString<'_>>,
    ) -> Result<&'t mut DeTable<'i>, GraphError> {
        let mut names = path.get_ref().split('/');
        let last = names.next_back().unwrap_or_default();
        for name in names {
            let subgraph = inner_table(self.find(graph, "nodes", name, path.span())?, "graph");
            graph = subgraph.ok_or_else(|| self.error(path.span(), format!("`{name}` is not a subgraph")))?;
        }
        self.find(graph, "nodes", last, path.span())
    }

    /// The entry `name` of a described graph's `nodes` or `state`.
    fn find<'t, 'i>(
        &self,
        graph: &'t mut DeTable<'i>,
        section: &str,
        name: &str,
        span: Range<usize>,
    ) -> Result<&'t mut DeTable<'i>, GraphError> {
        let entries = inner_table(graph, section);
        let advice = suggest(name, entries.iter().flat_map(|it| it.keys()).map(|key| &**key.get_ref()));
        let what = if section == "nodes" { "node" } else { "state key" };
        let found = entries.and_then(|entries| inner_table(entries, name));
        found.ok_or_else(|| self.advise(span, format!("the graph has no {what} `{name}`"), advice))
    }

    fn add_settings<'i>(
        &self,
        described: &mut DeTable<'i>,
        settings: Spanned<DeValue<'i>>,
        allowed: &[&str],
    ) -> Result<(), GraphError> {
        for (key, value) in self.entries(settings)? {
            if !allowed.contains(&&**key.get_ref()) {
                let message = format!("`{}` cannot be set here, beside `from`", key.get_ref());
                return Err(self.advise(key.span(), message, suggest(key.get_ref(), allowed.iter().copied())));
            }
            replace(described, key, value);
        }
        Ok(())
    }

    fn entries<'i>(&self, value: Spanned<DeValue<'i>>) -> Result<DeTable<'i>, GraphError> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(table) => Ok(table),
            _ => Err(self.advise(span, "expected a table of settings", "with `from`, the rest comes from the code")),
        }
    }

    fn belongs_to_code(&self, key: &Spanned<DeString<'_>>) -> GraphError {
        self.advise(key.span(), format!("`{}` cannot be set beside `from`", key.get_ref()), "it comes from the code")
    }
}

/// Refuses what a description may not hold, and writes out the short forms that settings could not be added to.
fn prepare(graph: &mut Value, from: &str) -> Result<(), String> {
    let graph = with_only(&GRAPH_KEYS, graph, "the graph")?;
    if graph.get("start").and_then(Value::as_array).is_some_and(|entries| entries.iter().any(Value::is_object)) {
        return Err("has a route in `start`; start at a node that chooses".to_owned());
    }
    if let Some(steps) = graph.get_mut("max_steps").filter(|it| it.as_u64() > Some(DEFAULT_MAX_STEPS)) {
        *steps = DEFAULT_MAX_STEPS.into();
    }
    for (name, key) in graph.get_mut("state").and_then(Value::as_object_mut).into_iter().flatten() {
        if key.is_string() {
            *key = serde_json::json!({ "reducer": key });
        }
        with_only(&KEY_KEYS, key, &format!("the key `{name:.100}`"))?;
    }
    for (name, node) in graph.get_mut("nodes").and_then(Value::as_object_mut).into_iter().flatten() {
        let node = with_only(&NODE_KEYS, node, &format!("the node `{name:.100}`"))?;
        if node.get("retry").and_then(|retry| retry["attempts"].as_u64()) > Some(MAX_ATTEMPTS) {
            return Err(format!("gives the node `{name:.100}` more than the limit of {MAX_ATTEMPTS} attempts"));
        }
        if let Some(subgraph) = node.get_mut("graph") {
            prepare(subgraph, from)?;
            node.insert("run".to_owned(), from.trim_matches(['"', '\'']).into());
        }
    }
    Ok(())
}

fn with_only<'v>(allowed: &[&str], value: &'v mut Value, what: &str) -> Result<&'v mut Map<String, Value>, String> {
    let object = value.as_object_mut().ok_or_else(|| format!("of {what} is not an object"))?;
    match object.keys().find(|key| !allowed.contains(&key.as_str())) {
        Some(key) => Err(format!("of {what} cannot have `{key:.100}`; {}", suggest(key, allowed.iter().copied()))),
        None => Ok(object),
    }
}

fn inner_table<'t, 'i>(table: &'t mut DeTable<'i>, name: &str) -> Option<&'t mut DeTable<'i>> {
    match table.get_mut(name)?.get_mut() {
        DeValue::Table(inner) => Some(inner),
        _ => None,
    }
}

/// Replaces the key too, so that an error points at the graph file's.
fn replace<'i>(table: &mut DeTable<'i>, key: Spanned<DeString<'i>>, value: Spanned<DeValue<'i>>) {
    table.remove(&key);
    table.insert(key, value);
}

/// `value`, with everything in it at `span`.
fn placed_value<'i>(value: Spanned<DeValue<'i>>, span: &Range<usize>) -> Spanned<DeValue<'i>> {
    let value = match value.into_inner() {
        DeValue::Table(table) => {
            let mut placed = DeTable::new();
            for (key, value) in table {
                placed.insert(Spanned::new(span.clone(), key.into_inner()), placed_value(value, span));
            }
            DeValue::Table(placed)
        }
        DeValue::Array(items) => {
            DeValue::Array(DeArray::from_iter(items.into_iter().map(|item| placed_value(item, span))))
        }
        single => single,
    };
    Spanned::new(span.clone(), value)
}
