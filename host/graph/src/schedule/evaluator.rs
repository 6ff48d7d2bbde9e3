//! Turning a task's checked writes, or its failure, into a result that names the nodes to run next.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::TaskResult;
use crate::route::{Edges, RouteInputs, Target};
use crate::state::{Cell, EvalError, Reducers, TaskDelta, View, Write, fold};
use crate::{Failure, Graph, Json, Node, Tool};

/// Evaluates one task's routes, on the state that it saw and its own writes.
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
        self.check_folding(&writes)?;
        let has_chosen = choices.is_some() || !node.edges.0.is_empty();
        let mut targets = choices.map_or_else(|| self.follow(&node.edges, &writes), Ok)?;
        if let Some(tool) = &node.tool {
            targets = if tool.hands_off && has_chosen { vec![Tool::handoff(targets)?] } else { Vec::new() };
        }
        targets.extend(Target::arrivals(self.graph, node));
        Ok(TaskResult { writes, targets, ..TaskResult::default() })
    }

    /// A custom reducer or a whole-value schema fails only when folded. Folding early lets `retry` and `on_error` apply.
    pub fn check_folding(&self, writes: &[Write]) -> Result<(), EvalError> {
        let mut folded = HashSet::new();
        for write in writes {
            if self.graph.keys.get(&write.key).is_some_and(crate::Key::can_fail_to_fold) && folded.insert(&write.key) {
                self.value_after(writes, &write.key)?;
            }
        }
        Ok(())
    }

    /// Hands a task's `failure` to its node's `on_error`, if it has one.
    pub fn recover(&self, node: &Node, failure: &Failure) -> Option<TaskResult> {
        let report = IndexMap::from([
            ("error", Json::of(&failure.message)),
            ("kind", Json::of(&failure.kind)),
            ("node", Json::of(&node.name)),
            ("input", self.input.clone()),
        ]);
        let handler = Target::new(self.graph.node(node.on_error?).name.clone(), Some(Json::of(&report)));
        Some(TaskResult { targets: vec![handler], error: Some(failure.clone()), ..TaskResult::default() })
    }

    /// Where `edges` lead, given the step's starting state plus `writes`.
    pub fn follow(&self, edges: &Edges, writes: &[Write]) -> Result<Vec<Target>, EvalError> {
        let state = |key: &str| self.value_after(writes, key);
        edges.follow(self.graph, &RouteInputs { state: &state, context: self.context, input: self.input })
    }

    /// A key's value once `writes` are folded into it.
    pub fn value_after(&self, writes: &[Write], key: &str) -> Result<Option<Cell>, EvalError> {
        let mut own = writes.iter().filter(|write| *write.key == *key);
        let base = match own.next() {
            None if self.graph.step_keys.iter().any(|name| **name == *key) => return Ok(None),
            None => return (self.view)(key),
            // A value that is set outright need not wait for an earlier step's.
            Some(write) if write.sets_outright() => None,
            Some(_) => (self.view)(key)?,
        };
        let writer = TaskDelta { node: "", writes };
        let folded = fold(self.graph, &[writer], Some(key), |_| base.clone(), self.reducers);
        Ok(folded.map_err(|rejected| rejected.failure)?.cells.swap_remove(key))
    }
}
