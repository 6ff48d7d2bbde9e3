//! What a task may read of the state, and what it has read.

use osier_graph::state::{Cell, EvalError};
use osier_graph::{ByName, Failure, FailureKind, JsonType, Name, suggest};
use osier_sandbox::{Host as _, ReadError};
use serde::{Deserialize, Serialize};

use super::TaskHost;

#[derive(Default)]
pub(super) struct Reads {
    parts: ByName<Part>,
    blocked_on: Option<Name>,
}

/// How much of a key a task read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Part {
    pub all: bool,
    pub tail: u32,
    pub count: bool,
}

impl Reads {
    pub fn parts(&self) -> impl Iterator<Item = (Name, Part)> {
        self.parts.iter().map(|(key, part)| (key.clone(), *part))
    }
}

impl Part {
    /// How many of a list's last items it holds.
    pub(super) fn items(self) -> usize {
        if self.all { usize::MAX } else { self.tail as usize }
    }

    fn with(self, other: Self) -> Self {
        Self { all: self.all || other.all, tail: self.tail.max(other.tail), count: self.count || other.count }
    }
}

impl TaskHost {
    pub fn readable(&self, key: &str) -> Result<&Name, Failure> {
        let (graph, reads) = (&self.frame.graph, &self.node().reads);
        match graph.keys.get_key_value(key) {
            Some((name, _)) if graph.has_key(reads, key) && self.could_read_earlier(name) => Ok(name),
            Some(_) => Err(FailureKind::Denied.because(format!("the key `{key}` is not in the node's `reads`"))),
            None => {
                let advice = suggest(key, graph.key_names(reads).map(|name| &**name));
                Err(FailureKind::Node.because(format!("the key `{key:.100}` is not declared in the state; {advice}")))
            }
        }
    }

    /// Whether what the last run was blocked on has come.
    pub fn check_unblocked(&self) -> Result<(), EvalError> {
        let key = self.run.lock().reads.blocked_on.clone();
        match key {
            Some(key) => self.frame.read(self.id.step_index, &key).map(drop),
            None if self.is_current() => Ok(()),
            None => Err(EvalError::Blocked),
        }
    }

    /// Reads for the plugin, noting what it read.
    pub(super) fn give(&self, key: &str, part: Part) -> Result<Option<Cell>, ReadError> {
        let name = self.readable(key).map_err(ReadError::Failed)?.clone();
        let value = self.frame.read(self.id.step_index, key);
        let reads = &mut self.run.lock().reads;
        match value {
            Ok(value) => {
                let most = reads.parts.entry(name).or_insert(part);
                *most = most.with(part);
                Ok(value)
            }
            Err(EvalError::Failed(failure)) => Err(ReadError::Failed(failure)),
            Err(EvalError::Blocked) => {
                reads.blocked_on = Some(name);
                Err(ReadError::Blocked)
            }
        }
    }

    /// As `give`, for a key that must hold a list if it is set.
    pub(super) fn give_list(&self, key: &str, part: Part) -> Result<Option<Cell>, ReadError> {
        match self.give(key, part)? {
            Some(cell) if cell.kind() != JsonType::List => Err(ReadError::Failed(
                FailureKind::Node.because(format!("the key `{key}` holds {}, not a list", cell.kind())),
            )),
            list => Ok(list),
        }
    }
}
