//! A graph's state, as callers read it.

use std::fmt;
use std::sync::Arc;

use osier_graph::state::{Cell, State};
use osier_graph::{Graph, Json, Name};
use serde::{Serialize, Serializer};

/// The values of a graph's keys. Each is turned into JSON only when it is asked for.
#[derive(Clone)]
pub struct Values {
    graph: Arc<Graph>,
    pub(crate) state: State,
    /// Whether the keys that the graph's `output` leaves out are hidden.
    is_output_only: bool,
}

impl Values {
    pub(super) fn new(graph: Arc<Graph>, state: State) -> Self {
        Self { graph, state, is_output_only: false }
    }

    /// The graph or subgraph whose state this is.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The same, without the keys that the graph's `output` leaves out.
    #[must_use]
    pub fn output(&self) -> Self {
        Self { is_output_only: true, ..self.clone() }
    }

    /// A key's value, unless it is unset.
    pub fn get(&self, key: &str) -> Option<Json> {
        Some(self.graph.shown(self.cell(key)?.json()))
    }

    /// The last `n` items of a list, at the cost of those items.
    pub fn tail(&self, key: &str, n: usize) -> Option<Vec<Json>> {
        Some(self.cell(key)?.tail(n)?.into_iter().map(|item| self.graph.shown(item)).collect())
    }

    /// How many items a list has.
    pub fn count(&self, key: &str) -> Option<usize> {
        self.cell(key)?.count()
    }

    /// The keys that have values, in the order declared.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, Json)> {
        self.cells().map(|(key, cell)| (key, self.graph.shown(cell.json())))
    }

    /// As [`Values::iter`], without copying any value, and so with typed values as they are stored.
    pub fn cells(&self) -> impl Iterator<Item = (&Name, &Cell)> {
        let undeclared = self.state.iter().map(|(key, _)| key).filter(|key| !self.graph.keys.contains_key(*key));
        self.graph.keys.keys().chain(undeclared).filter_map(|key| Some((key, self.cell(key)?)))
    }

    fn cell(&self, key: &str) -> Option<&Cell> {
        if self.is_output_only && !self.graph.has_key(&self.graph.output, key) {
            return None;
        }
        self.state.get(key)
    }
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.graph.from.is_some() {
            serializer.collect_map(self.iter())
        } else {
            serializer.collect_map(self.cells())
        }
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
