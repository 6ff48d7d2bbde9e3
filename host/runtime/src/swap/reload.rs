//! Taking up a changed graph file or source.

use std::sync::Arc;

use osier_graph::{FailureKind, Graph, Wiring};

use crate::runtime::Disk;
use crate::{Error, Runtime};

impl Runtime {
    /// Reads the graph file and builds its plugins again, and returns the runtime to use from now on.
    ///
    /// Runs under way keep their edges. They take up new code at their next task, and a changed graph file at their next step.
    pub async fn reload(&self) -> Result<Runtime, Error> {
        let old = self.latest();
        let new = Self::open_with(&old.graph().path, old.0.plugins.options.clone())?;
        if new.graph().name != old.graph().name {
            let problem = format!(
                "the graph `{}` cannot change its name while it runs, since its threads go by it",
                old.graph().name
            );
            return Err(FailureKind::Graph.because(problem).into());
        }
        let store = old.store()?;
        new.0.store.get_or_init(|| store.clone());
        new.build().await?;
        if new.graph().digest == old.graph().digest {
            old.0.plugins.take_from(&new.0.plugins);
            return Ok(old);
        }
        Ok(old.0.successor.get_or_init(|| new).clone())
    }

    pub(crate) fn latest(&self) -> Runtime {
        std::iter::successors(Some(self), |runtime| runtime.0.successor.get()).last().unwrap_or(self).clone()
    }

    pub(crate) fn wiring(&self) -> &Arc<Wiring> {
        self.0.wiring.get_or_init(|| Arc::new(self.graph().wiring()))
    }

    /// The graph for a run that began with `wiring`: this one, with those edges as far as they still fit it.
    pub(crate) fn graph_wired_as(&self, wiring: &Wiring) -> Arc<Graph> {
        let rewired = (*wiring != **self.wiring()).then(|| self.graph().rewired(wiring, &Disk));
        rewired.flatten().unwrap_or_else(|| self.0.graph.clone())
    }
}
