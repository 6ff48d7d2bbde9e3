//! Why a key holds its value.

use osier_graph::state::{Action, Change, Reducer, State, Write};
use osier_graph::{Digest, FailureKind, Json, Name, suggest};
use serde::Serialize;

use super::state::{fold_siblings, stop_of};
use crate::thread::{OpenStep, Tree};
use crate::{Error, Runtime};

/// Who history says made the host's own writes: a default, a run-scoped key starting afresh, a rename.
const HOST: &str = "__host__";

/// One write to a key, and what it did.
#[derive(Debug, Serialize)]
pub struct Explained {
    /// `None` for a finished task of a step that has paused or failed.
    pub checkpoint: Option<String>,
    pub step: u64,
    pub node: Name,
    pub plugin: Option<Digest>,
    pub reducer: Reducer,
    /// `reduce`, `overwrite`, `reset` (by the host), or `overruled` (by another task's overwrite).
    pub action: &'static str,
    /// What was written to the key.
    pub delta: Json,
    #[serde(flatten)]
    pub change: Change,
}

impl Runtime {
    /// Each write to `key` on the thread's current branch, oldest first.
    pub fn explain(&self, thread: &str, key: &str) -> Result<Vec<Explained>, Error> {
        let threads = self.threads_view();
        let explained = threads.read(thread, |reader, thread| {
            let (mut state, mut explained) = (State::default(), Vec::new());
            let mut explain = |checkpoint: Option<String>, step, node: &Name, plugin, writes: &[Write]| {
                for write in writes.iter().filter(|write| *write.key == *key) {
                    let before = state.get(key).cloned();
                    state.apply(write).map_err(|why| reader.damaged(&format!("step {step}: {why}")))?;
                    let action = match write.action {
                        // A key's usual start, and a reset that changes nothing, would only be noise.
                        _ if &**node == HOST
                            && before.as_ref().map(|it| it.json()).or(write.reducer.start()).as_ref()
                                == Some(&write.value) =>
                        {
                            continue;
                        }
                        _ if &**node == HOST => "reset",
                        Action::Overwrite | Action::Unset => "overwrite",
                        Action::Overruled => "overruled",
                        Action::Reduce | Action::Patch(_) => "reduce",
                    };
                    let change = Change::of(write, before.as_ref(), state.get(key));
                    let (checkpoint, node, reducer, delta) =
                        (checkpoint.clone(), node.clone(), write.reducer, write.value.clone());
                    explained.push(Explained { checkpoint, step, node, plugin, reducer, action, delta, change });
                }
                Ok::<_, osier_graph::Failure>(())
            };

            let tree = Tree::read(reader, thread.key, thread.head)?;
            for checkpoint in tree.line(thread.head, usize::MAX) {
                let label = || Some(thread.key.label(checkpoint.id));
                explain(label(), checkpoint.step, &HOST.into(), None, &checkpoint.setup)?;
                for written in &checkpoint.writes {
                    explain(label(), checkpoint.step, &written.node, written.plugin, &written.delta)?;
                }
            }
            if tree.checkpoints[&thread.head].next.tasks.is_empty() {
                return Ok(explained);
            }
            let step = OpenStep::load(reader, thread.key, threads.load_head(reader, &thread)?)?;
            let writes =
                fold_siblings(&step, &stop_of(&threads, &thread)?.reduced).map_or(Vec::new(), |folded| folded.writes);
            for ((task, finished), writes) in step.finished().zip(writes) {
                explain(None, step.checkpoint.header.step + 1, &task.node, finished.plugin, &writes)?;
            }
            Ok(explained)
        })?;
        if explained.is_empty() && !self.graph().keys.contains_key(key) {
            let advice = suggest(key, self.graph().keys.keys().map(|key| &**key));
            return Err(FailureKind::Input.because(format!("the state has no key `{key}`; {advice}")).into());
        }
        Ok(explained)
    }
}
