//! One version of a graph's definition.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use osier_graph::{Graph, Wiring};

/// A graph as it was loaded. It never changes: a reload makes a new version.
pub(crate) struct GraphVersion {
    /// Counts up with each reload that changed the graph.
    pub number: u64,
    pub graph: Arc<Graph>,
    /// Worked out on first use, since only a pause or a reload needs it.
    wiring: OnceLock<Arc<Wiring>>,
}

impl GraphVersion {
    pub fn new(number: u64, graph: Arc<Graph>) -> Self {
        Self { number, graph, wiring: OnceLock::new() }
    }

    /// The edges of `graph`, which is usually this version's own.
    pub fn wiring_of(&self, graph: &Arc<Graph>) -> Arc<Wiring> {
        if Arc::ptr_eq(graph, &self.graph) { self.wiring().clone() } else { Arc::new(graph.wiring()) }
    }

    /// The graph for a run that began with `wiring`: this version, with those edges as far as they still fit it.
    pub fn wired_as(&self, wiring: &Wiring) -> Arc<Graph> {
        if *wiring == **self.wiring() {
            return self.graph.clone();
        }
        self.graph.rewired(wiring, &Path::exists).unwrap_or_else(|error| {
            tracing::debug!(%error, "a run's own edges no longer fit its graph, so it takes the current ones");
            self.graph.clone()
        })
    }

    fn wiring(&self) -> &Arc<Wiring> {
        self.wiring.get_or_init(|| Arc::new(self.graph.wiring()))
    }
}
