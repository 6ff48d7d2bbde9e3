//! What a task may read of the state, and what it has read.

use osier_graph::state::{Cell, EvalError, TaskDelta, Write, fold};
use osier_graph::{ByName, Failure, FailureKind, JsonType, Name, suggest};
use osier_sandbox::{Host as _, ReadError};
use serde::{Deserialize, Serialize};

use super::TaskHost;

#[derive(Default)]
pub(super) struct KeyReads {
    extents: ByName<ReadExtent>,
    blocked_on: Option<Name>,
}

/// How much of a key a task read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ReadExtent {
    pub all: bool,
    pub tail: u32,
    pub count: bool,
}

impl KeyReads {
    pub fn extents(&self) -> impl Iterator<Item = (Name, ReadExtent)> {
        self.extents.iter().map(|(key, extent)| (key.clone(), *extent))
    }
}

impl ReadExtent {
    /// How many of a list's last items it holds.
    pub(super) fn items(self) -> usize {
        if self.all { usize::MAX } else { self.tail as usize }
    }

    fn union(self, other: Self) -> Self {
        Self { all: self.all || other.all, tail: self.tail.max(other.tail), count: self.count || other.count }
    }
}

impl TaskHost {
    /// A subgraph's `reads` are only what enters it, and do not bind its router.
    pub(super) fn may_read(&self, key: &str) -> bool {
        self.node().is_subgraph() || self.frame.graph.has_key(&self.node().reads, key)
    }

    pub fn readable_key(&self, key: &str) -> Result<&Name, Failure> {
        let graph = &self.frame.graph;
        let reads = &self.node().reads;
        match graph.keys.get_key_value(key) {
            Some((name, _)) if self.may_read(key) && self.could_read_when_pinned(name) => Ok(name),
            Some(_) => {
                Err(FailureKind::Denied.because(format!("the key `{key}` is not in the node's `reads`")).under("reads"))
            }
            None => {
                let advice = suggest(key, graph.key_names(reads).map(|name| &**name));
                Err(FailureKind::Node.because(format!("the key `{key:.100}` is not declared in the state; {advice}")))
            }
        }
    }

    /// A key's value as the task's step began or, for a child, as its caller's earlier children left it.
    pub fn read_state(&self, key: &str) -> Result<Option<Cell>, EvalError> {
        let value = self.frame.read(self.id.step_index, key)?;
        let writes = self.parent_call.as_ref().map_or(&[][..], |call| &call.earlier_writes);
        if !writes.iter().any(|write| *write.key == *key) {
            return Ok(value);
        }
        let reducers = self.run().plugins.reducers();
        let folded =
            fold(&self.frame.graph, &[TaskDelta { node: "", writes }], Some(key), |_| value.clone(), &reducers);
        Ok(folded.map_err(|rejected| rejected.failure)?.cells.swap_remove(key))
    }

    /// Has the plugin read the state as it is with these writes.
    pub fn read_after(&self, writes: &[Write]) {
        *self.own_writes.lock() = writes.to_vec();
    }

    /// Fails as blocked while the last invocation would still be: on the key that it read, or else on an outside call.
    pub fn check_unblocked(&self) -> Result<(), EvalError> {
        let key = self.invocation.lock().reads.blocked_on.clone();
        match key {
            Some(key) => self.frame.read(self.id.step_index, &key).map(drop),
            None if self.is_current() => Ok(()),
            None => Err(EvalError::Blocked),
        }
    }

    /// Reads a key for the plugin, and records how much of it was read.
    pub(super) fn read_key(&self, key: &str, extent: ReadExtent) -> Result<Option<Cell>, ReadError> {
        let name = self.readable_key(key).map_err(ReadError::Failed)?.clone();
        let own_writes = self.own_writes.lock();
        let value = match &own_writes[..] {
            [] => self.read_state(key),
            writes => self.with_evaluator(|evaluator| evaluator.value_after(writes, key)),
        };
        let reads = &mut self.invocation.lock().reads;
        match value {
            Ok(value) => {
                let total = reads.extents.entry(name).or_insert(extent);
                *total = total.union(extent);
                Ok(value)
            }
            Err(EvalError::Failed(failure)) => Err(ReadError::Failed(failure)),
            Err(EvalError::Blocked) => {
                reads.blocked_on = Some(name);
                Err(ReadError::Blocked)
            }
        }
    }

    /// As `read_key`, for a key that must hold a list if it is set.
    pub(super) fn read_list(&self, key: &str, extent: ReadExtent) -> Result<Option<Cell>, ReadError> {
        match self.read_key(key, extent)? {
            Some(cell) if cell.kind() != JsonType::List => Err(ReadError::Failed(
                FailureKind::Node.because(format!("the key `{key}` holds {}, not a list", cell.kind())),
            )),
            list => Ok(list),
        }
    }
}
