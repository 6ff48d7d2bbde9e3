//! Defining a graph in code.
//!
//! A builder writes the text of a graph file, so it can say all that a file can and is checked by the same code.

use std::path::PathBuf;

use serde::Serialize;
use toml::{Table, Value};

use crate::GraphSource;

/// A graph defined in code. Each method sets the key of the graph file that has its name.
///
/// ```
/// use osier::{GraphBuilder, NodeBuilder, Runtime};
///
/// let graph = GraphBuilder::new("counter")
///     .key("count", "sum")
///     .start(["add"])
///     .node("add", NodeBuilder::new("nodes.js#add").route("state.count < 3", ["add"]).otherwise(["end"]))
///     .set("max_steps", 10);
/// assert_eq!(Runtime::open(graph)?.graph().max_steps, 10);
/// # Ok::<(), osier::Error>(())
/// ```
#[must_use]
#[derive(Clone)]
pub struct GraphBuilder {
    folder: PathBuf,
    settings: TomlTable,
}

/// One node of a [`GraphBuilder`].
#[must_use]
#[derive(Clone)]
pub struct NodeBuilder {
    settings: TomlTable,
}

impl GraphBuilder {
    /// `name` is what the graph's threads are stored under.
    pub fn new(name: &str) -> Self {
        Self { folder: PathBuf::new(), settings: TomlTable::default() }.set("name", name)
    }

    /// The folder that the graph's paths are relative to. By default the current one.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Declares a state key. `reducer` is a reducer's name, or a table with `reducer`, `default`, `schema` and so on.
    pub fn key(mut self, name: &str, reducer: impl Serialize) -> Self {
        self.settings.insert(&["state", name], reducer);
        self
    }

    /// The nodes that run first.
    pub fn start<'a>(self, nodes: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("start", Vec::from_iter(nodes))
    }

    pub fn node(mut self, name: &str, node: NodeBuilder) -> Self {
        if let Some(problem) = node.settings.problem {
            self.settings.problem.get_or_insert(format!("in node `{name}`, {problem}"));
        }
        self.settings.insert(&["nodes", name], node.settings.table);
        self
    }

    /// Sets any other key of the graph file, such as `max_steps` or `models.default.url`.
    pub fn set(mut self, dotted_key: &str, value: impl Serialize) -> Self {
        self.settings.insert(&Vec::from_iter(dotted_key.split('.')), value);
        self
    }
}

impl NodeBuilder {
    /// `run` is as in a graph file: `nodes.js#greet`, a Cargo project, a component, `std:agent` or a subgraph's file.
    pub fn new(run: &str) -> Self {
        Self { settings: TomlTable::default() }.set("run", run)
    }

    pub fn reads<'a>(self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("reads", Vec::from_iter(keys))
    }

    pub fn writes<'a>(self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("writes", Vec::from_iter(keys))
    }

    /// The nodes that follow, in parallel.
    pub fn next<'a>(self, nodes: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("next", Vec::from_iter(nodes))
    }

    /// Adds a conditional edge, which is followed if the CEL condition `when` is the first to hold.
    pub fn route<'a>(self, when: &str, to: impl IntoIterator<Item = &'a str>) -> Self {
        self.add_route(Some(when), to)
    }

    /// Adds the last of the conditional edges, which is followed if no condition holds.
    pub fn otherwise<'a>(self, to: impl IntoIterator<Item = &'a str>) -> Self {
        self.add_route(None, to)
    }

    /// Grants something, as `allow.KIND` does: `http`, `models`, `memory` or `capabilities`.
    pub fn allow(mut self, kind: &str, grants: impl Serialize) -> Self {
        self.settings.insert(&["allow", kind], grants);
        self
    }

    /// Sets any other key of the node, such as `config` or `retry.attempts`.
    pub fn set(mut self, dotted_key: &str, value: impl Serialize) -> Self {
        self.settings.insert(&Vec::from_iter(dotted_key.split('.')), value);
        self
    }

    fn add_route<'a>(mut self, when: Option<&str>, to: impl IntoIterator<Item = &'a str>) -> Self {
        let mut entry = Table::new();
        if let Some(when) = when {
            entry.insert("when".to_owned(), when.into());
        }
        entry.insert("to".to_owned(), Vec::from_iter(to).into());
        match self.settings.table.entry("route").or_insert(Value::Array(Vec::new())) {
            Value::Array(entries) => entries.push(entry.into()),
            _ => self.settings.fail(&["route"], "is not a list"),
        }
        self
    }
}

impl From<GraphBuilder> for GraphSource {
    fn from(builder: GraphBuilder) -> Self {
        let text = match builder.settings.problem {
            Some(problem) => Err(problem),
            None => Ok(builder.settings.table.to_string().into()),
        };
        Self::generated(text, &builder.folder)
    }
}

/// A TOML table, and the first mistake made in filling it. The mistake is reported when the graph is opened.
#[derive(Clone, Default)]
struct TomlTable {
    table: Table,
    problem: Option<String>,
}

impl TomlTable {
    fn insert(&mut self, path: &[&str], value: impl Serialize) {
        let value = match Value::try_from(value) {
            Ok(value) => value,
            Err(error) => return self.fail(path, &format!("has a value that a graph file cannot hold: {error}")),
        };
        let (name, parents) = path.split_last().expect("a path has a name");
        let mut table = &mut self.table;
        for parent in parents {
            match table.entry(*parent).or_insert(Table::new().into()) {
                Value::Table(inner) => table = inner,
                _ => return self.fail(path, &format!("cannot be set, since `{parent}` is not a table")),
            }
        }
        if table.insert((*name).to_owned(), value).is_some() {
            self.fail(path, "is set twice");
        }
    }

    fn fail(&mut self, path: &[&str], problem: &str) {
        self.problem.get_or_insert_with(|| format!("`{}` {problem}", path.join(".")));
    }
}
