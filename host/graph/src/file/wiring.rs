//! A graph's edges alone, so that a run can keep them while the rest of its graph changes.
//!
//! Only the edges are stored with a paused run, since the rest of a graph file may hold secrets. A described
//! graph has none stored: its edges are part of its code, and change with that.

use std::io;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Files, GraphError};
use crate::route::END;
use crate::{Failure, FailureKind, Function, GrantedFiles, Graph, HostVariables, Json};

const EDGE_KEYS: [&str; 8] = ["next", "route", "goto", "on_error", "join", "tools", "wait_for", "defer"];

/// By graph file, relative to the top one, and then by node: the keys that make edges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wiring(IndexMap<String, IndexMap<String, Table>>);

impl Graph {
    pub fn wiring(&self) -> Wiring {
        let edges = |graph: &Graph| {
            let file = graph.table();
            let of = |name: &str| {
                let entry = |key: &&str| Some((key.to_string(), file["nodes"][name].get(key)?.clone()));
                (name.to_owned(), EDGE_KEYS.iter().filter_map(entry).collect())
            };
            graph.nodes.keys().map(|name| of(name)).collect()
        };
        let graphs = self.with_subgraphs().into_iter().filter(|graph| graph.from.is_none());
        Wiring(graphs.map(|graph| (self.relative(graph), edges(graph))).collect())
    }

    /// This graph with the edges of `wiring`. Fails if those read keys that it no longer has.
    ///
    /// A node whose edges lead to one that is gone keeps its current edges.
    pub fn rewired(&self, wiring: &Wiring, exists: &dyn Fn(&Path) -> bool) -> Result<Arc<Graph>, GraphError> {
        Graph::load(&self.path, &Rewired { top: self, wiring, description: None, exists })
    }

    /// This graph, which has `from`, as another plugin describes it.
    pub fn described_anew(&self, description: &Json) -> Result<Arc<Graph>, GraphError> {
        // The only file that it names is the plugin that is being replaced.
        let files =
            Rewired { top: self, wiring: &Wiring::default(), description: Some(description), exists: &|_| true };
        Graph::load(&self.path, &files)
    }

    pub(super) fn table(&self) -> Table {
        self.text.parse().expect("the text was parsed when the graph was loaded")
    }

    fn relative(&self, graph: &Graph) -> String {
        let is_top = graph.path == self.path;
        let path = graph.path.strip_prefix(self.folder()).unwrap_or(&graph.path);
        if is_top { String::new() } else { path.display().to_string() }
    }
}

struct Rewired<'a> {
    top: &'a Graph,
    wiring: &'a Wiring,
    /// In place of the top graph's own.
    description: Option<&'a Json>,
    exists: &'a dyn Fn(&Path) -> bool,
}

impl Rewired<'_> {
    fn loaded(&self, path: &Path) -> io::Result<&Graph> {
        Ok(self.top.with_subgraphs().into_iter().find(|graph| graph.path == path).ok_or(io::ErrorKind::NotFound)?)
    }
}

impl Files for Rewired<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        let graph = self.loaded(path)?;
        if graph.from.is_some() {
            return Ok(graph.text.to_string());
        }
        let mut file = graph.table();
        for (name, edges) in self.wiring.0.get(&self.top.relative(graph)).into_iter().flatten() {
            let node = graph.successor_of(name).map(|id| &mut file["nodes"][&*graph.node(id).name]);
            let edges = edges.iter().map(|(key, value)| Some((key.clone(), renamed(graph, value)?)));
            if let (Some(Value::Table(node)), Some(edges)) = (node, edges.collect::<Option<Table>>()) {
                node.retain(|key, _| !EDGE_KEYS.contains(&key));
                node.extend(edges);
            }
        }
        Ok(file.to_string())
    }

    fn exists(&self, path: &Path) -> bool {
        (self.exists)(path)
    }

    fn granted(&self, graph: &Path, path: &str, _: &Path) -> io::Result<Arc<GrantedFiles>> {
        Ok(self.loaded(graph)?.granted_files.get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn variables(&self, _: &Path) -> HostVariables {
        self.top.host_variables.clone()
    }

    fn describe(&self, graph: &Path, _: &Function) -> Result<Json, Failure> {
        let description = self.description.or_else(|| self.loaded(graph).ok()?.described_as.as_ref());
        description.cloned().ok_or_else(|| FailureKind::Graph.because("the graph was not described"))
    }
}

/// An edge key's value, with each node under the name that it has now. `None` if one is gone.
fn renamed(graph: &Graph, value: &Value) -> Option<Value> {
    Some(match value {
        Value::String(name) if !["end", END, "*"].contains(&name.as_str()) => {
            Value::from(&*graph.node(graph.successor_of(name)?).name)
        }
        Value::Array(items) => Value::Array(items.iter().map(|item| renamed(graph, item)).collect::<Option<_>>()?),
        Value::Table(arm) => {
            let mut arm = arm.clone();
            arm.insert("to".to_owned(), renamed(graph, arm.get("to")?)?);
            Value::Table(arm)
        }
        other => other.clone(),
    })
}
