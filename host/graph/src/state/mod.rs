//! State, and the writes that change it.
//!
//! A stored [`Write`] names its reducer, so state is rebuilt from writes alone: no graph or plugin is
//! needed, and history keeps its meaning when the graph changes.

mod cell;
mod change;
mod check;
mod fold;
mod handover;
mod messages;
mod number;
mod patch;
pub(crate) mod roles;
mod schema;
mod setup;
mod write;

use std::sync::Arc;

pub use cell::Cell;
pub use change::{Change, Replacement};
pub use check::{Author, Seen, check_child_writes, check_delta, check_writes};
pub use fold::{Folded, Reducers, Rejected, TaskDelta, find_conflict, fold};
pub use handover::EndedSubgraph;
pub use patch::Patch;
pub use schema::Schema;
pub(crate) use setup::check_default;
pub use setup::{Occasion, check_stored, clear_step_keys, setup};
pub use write::{Action, Reducer, Write, compose, delta_json};

use crate::{ByName, Failure, FailureKind, Name};

/// Why a check or a route could not be evaluated.
#[derive(Debug, PartialEq)]
pub enum EvalError {
    /// It needs a key that an earlier step may yet write.
    Blocked,
    Failed(Failure),
}

impl From<Failure> for EvalError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl EvalError {
    /// For callers that read committed state, where nothing blocks.
    pub fn into_failure(self) -> Failure {
        match self {
            Self::Failed(failure) => failure,
            Self::Blocked => FailureKind::Node.because("the state is not yet known"),
        }
    }
}

/// The state as some task sees it. `None` is an unset key.
pub type View<'a> = dyn Fn(&str) -> Result<Option<Cell>, EvalError> + Sync + 'a;

/// The keys that have values. A clone shares all of its data.
#[derive(Clone, Debug, Default)]
pub struct State {
    cells: Arc<ByName<Cell>>,
    bytes: usize,
}

impl State {
    pub fn get(&self, key: &str) -> Option<&Cell> {
        self.cells.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Cell)> {
        self.cells.iter()
    }

    /// About how long the state is as JSON.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn view(&self) -> impl Fn(&str) -> Result<Option<Cell>, EvalError> + Sync {
        |key| Ok(self.get(key).cloned())
    }

    pub fn set(&mut self, key: Name, cell: Cell) {
        self.bytes += cell.bytes();
        if let Some(old) = Arc::make_mut(&mut self.cells).insert(key, cell) {
            self.bytes -= old.bytes();
        }
    }

    /// Replays a write that has been folded before.
    pub fn apply(&mut self, write: &Write) -> Result<(), String> {
        let cells = Arc::make_mut(&mut self.cells);
        match (&write.action, cells.get_mut(&write.key)) {
            (Action::Overruled, _) => {}
            (Action::Unset, _) => self.bytes -= cells.shift_remove(&write.key).map_or(0, |cell| cell.bytes()),
            (_, Some(cell)) => {
                let before = cell.bytes();
                cell.apply(write)?;
                self.bytes = self.bytes - before + cell.bytes();
            }
            (_, None) => self.set(write.key.clone(), Cell::first(write)?),
        }
        Ok(())
    }

    /// Writes that rebuild this state from nothing.
    pub fn snapshot(&self) -> Vec<Write> {
        self.iter().map(|(key, cell)| Write::overwrite(key.clone(), cell.reducer(), cell.json())).collect()
    }
}
