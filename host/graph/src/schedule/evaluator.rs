//! From what a task returned to what it adds to its step.

use indexmap::IndexMap;

use super::TaskResult;
use crate::route::{Edges, Scope, Target};
use crate::state::{Cell, EvalError, Reducers, View, Write, Writer, fold};
use crate::{Failure, Graph, Json, Node};

/// What the rules need to know about one task's surroundings.
pub struct RouteEvaluator<'a> {
    pub graph: &'a Graph,
    /// The state as the task's step began.
    pub view: &'a View<'a>,
    pub reducers: &'a Reducers<'a>,
    pub context: &'a Json,
    pub input: &'a Json,
}

impl RouteEvaluator<'_> {
    /// Accepts a task's checked `writes`, and finds what follows: its own `choices`, or else its edges.
    pub fn accept(
        &self,
        node: &Node,
        writes: Vec<Write>,
        choices: Option<Vec<Target>>,
    ) -> Result<TaskResult, EvalError> {
        // These can fail only as they fold. Trying that now lets `retry` and `on_error` apply.
        for write in &writes {
            if self.graph.keys.get(&write.key).is_some_and(crate::Key::can_fail_to_fold) {
                self.after(&writes, &write.key)?;
            }
        }
        let targets = choices.map_or_else(|| self.follow(&node.edges, &writes), Ok)?;
        Ok(TaskResult { writes, targets, ..TaskResult::default() })
    }

    /// Hands a task's `failure` to its node's `on_error`, if it has one.
    pub fn recover(&self, node: &Node, failure: &Failure) -> Option<TaskResult> {
        let report = IndexMap::from([
            ("error", Json::of(&failure.message)),
            ("kind", Json::of(&failure.kind)),
            ("node", Json::of(&node.name)),
            ("input", self.input.clone()),
        ]);
        let handler = Target { node: self.graph.node(node.on_error?).name.clone(), input: Some(Json::of(&report)) };
        Some(TaskResult { targets: vec![handler], error: Some(failure.clone()), ..TaskResult::default() })
    }

    /// Where `edges` lead, given the step's starting state plus `writes`.
    pub fn follow(&self, edges: &Edges, writes: &[Write]) -> Result<Vec<Target>, EvalError> {
        let state = |key: &str| self.after(writes, key);
        edges.follow(self.graph, &Scope { state: &state, context: self.context, input: self.input })
    }

    fn after(&self, writes: &[Write], key: &str) -> Result<Option<Cell>, EvalError> {
        let mut own = writes.iter().filter(|write| *write.key == *key);
        let base = match own.next() {
            None => return (self.view)(key),
            // A value that is set outright need not wait for an earlier step's.
            Some(write) if write.sets_outright() => None,
            Some(_) => (self.view)(key)?,
        };
        let writer = Writer { node: "", writes };
        let folded = fold(self.graph, &[writer], Some(key), |_| base.clone(), self.reducers);
        Ok(folded.map_err(|rejected| rejected.failure)?.cells.swap_remove(key))
    }
}
