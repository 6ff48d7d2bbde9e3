//! A graph's edges alone, so that a run can keep them while the rest of its graph changes.
//!
//! Only the edges are stored with a paused run, since the rest of a graph file may hold secrets.

use std::io;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Files, GraphError};
use crate::{GrantedFiles, Graph, HostVariables};

const EDGE_KEYS: [&str; 6] = ["next", "route", "goto", "on_error", "join", "tools"];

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
        Wiring(self.with_subgraphs().into_iter().map(|graph| (self.relative(graph), edges(graph))).collect())
    }

    /// This graph with the edges of `wiring`. Fails if those read keys that it no longer has.
    ///
    /// A node whose edges lead to one that is gone keeps its current edges.
    pub fn rewired(&self, wiring: &Wiring, files: &dyn Files) -> Result<Arc<Graph>, GraphError> {
        Graph::load(&self.path, &Rewired { top: self, wiring, files })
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
    files: &'a dyn Files,
}

impl Rewired<'_> {
    fn loaded(&self, path: &Path) -> io::Result<&Graph> {
        Ok(self.top.with_subgraphs().into_iter().find(|graph| graph.path == path).ok_or(io::ErrorKind::NotFound)?)
    }
}

impl Files for Rewired<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        let graph = self.loaded(path)?;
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
        self.files.exists(path)
    }

    fn granted(&self, graph: &Path, path: &str) -> io::Result<Arc<GrantedFiles>> {
        Ok(self.loaded(graph)?.granted_files.get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn variables(&self, _: &Path) -> HostVariables {
        self.top.host_variables.clone()
    }
}

/// An edge key's value, with each node under the name that it has now. `None` if one is gone.
fn renamed(graph: &Graph, value: &Value) -> Option<Value> {
    Some(match value {
        Value::String(name) if name != "end" => Value::from(&*graph.node(graph.successor_of(name)?).name),
        Value::Array(items) => Value::Array(items.iter().map(|item| renamed(graph, item)).collect::<Option<_>>()?),
        Value::Table(arm) => {
            let mut arm = arm.clone();
            arm.insert("to".to_owned(), renamed(graph, arm.get("to")?)?);
            Value::Table(arm)
        }
        other => other.clone(),
    })
}
