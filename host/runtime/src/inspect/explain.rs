//! Why a key holds its value.

use std::collections::VecDeque;

use osier_graph::state::{Action, Change, Reducer, State, Write};
use osier_graph::{Digest, Failure, FailureKind, Json, Name, suggest};
use osier_store::{Reader, Thread};
use serde::Serialize;

use super::state::fold_siblings;
use super::summary::run_end;
use crate::thread::{OpenStep, Threads, branch_ids};
use crate::{Error, Runtime};

/// The author that history gives for the host's own writes: a default, the reset of a run-scoped key, a rename.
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

/// The last few writes to a key.
#[derive(Debug, Default)]
pub struct LatestWrites {
    /// How many writes there are in all.
    pub total: usize,
    /// Oldest first.
    pub writes: VecDeque<Explained>,
}

/// Replays the writes to one key, and keeps the latest of them.
struct Explainer<'a> {
    reader: &'a Reader,
    key: &'a str,
    max_writes: usize,
    max_bytes: usize,
    /// Has only `key`.
    state: State,
    latest: LatestWrites,
    latest_bytes: usize,
}

/// Who made some writes, and when.
struct WriteSource<'a> {
    checkpoint: Option<&'a str>,
    step: u64,
    node: &'a str,
    plugin: Option<Digest>,
}

impl Runtime {
    /// Each write to `key` on the thread's current branch, oldest first.
    pub fn explain(&self, thread: &str, key: &str) -> Result<Vec<Explained>, Error> {
        Ok(self.explain_latest(thread, key, usize::MAX, usize::MAX)?.writes.into())
    }

    /// As [`Runtime::explain`], keeping only as many of the latest writes as fit in the two limits, and at least one.
    pub fn explain_latest(
        &self,
        thread: &str,
        key: &str,
        max_writes: usize,
        max_bytes: usize,
    ) -> Result<LatestWrites, Error> {
        let threads = self.threads_view();
        let latest = threads.read(thread, |reader, thread| {
            let state = State::default();
            let latest = LatestWrites::default();
            let mut explainer = Explainer { reader, key, max_writes, max_bytes, state, latest, latest_bytes: 0 };
            explainer.add_branch(&threads, &thread)?;
            Ok(explainer.latest)
        })?;
        if latest.total == 0 && !self.graph().keys.contains_key(key) {
            let advice = suggest(key, self.graph().keys.keys().map(|key| &**key));
            return Err(FailureKind::Input.because(format!("the state has no key `{key}`; {advice}")).into());
        }
        Ok(latest)
    }
}

impl Explainer<'_> {
    fn add_branch(&mut self, threads: &Threads, thread: &Thread) -> Result<(), Failure> {
        let reader = self.reader;
        let branch = branch_ids(reader, thread.key, thread.head)?;
        let mut has_open_step = false;
        reader.for_each_checkpoint(thread.key, |checkpoint| {
            if !branch.contains(&checkpoint.id) {
                return Ok(());
            }
            let label = thread.key.label(checkpoint.id);
            let host = WriteSource { checkpoint: Some(&label), step: checkpoint.step, node: HOST, plugin: None };
            self.add(&host, &checkpoint.setup)?;
            for written in &checkpoint.writes {
                self.add(&WriteSource { node: &written.node, plugin: written.plugin, ..host }, &written.delta)?;
            }
            has_open_step = !checkpoint.next.tasks.is_empty();
            Ok(())
        })?;
        if !has_open_step {
            return Ok(());
        }

        let step = OpenStep::load_without_journals(reader, thread.key, threads.load_head(reader, thread)?)?;
        let Some(folded) = fold_siblings(&step, &run_end(threads.store.get()?, thread).reduced) else { return Ok(()) };
        let number = step.checkpoint.header.step + 1;
        for ((task, result), writes) in step.finished().zip(folded.writes) {
            self.add(
                &WriteSource { checkpoint: None, step: number, node: &task.node, plugin: result.plugin },
                &writes,
            )?;
        }
        Ok(())
    }

    fn add(&mut self, source: &WriteSource<'_>, writes: &[Write]) -> Result<(), Failure> {
        let key = self.key;
        for write in writes.iter().filter(|write| *write.key == *key) {
            let before = self.state.get(key).cloned();
            self.state.apply(write).map_err(|why| self.reader.damaged(&format!("step {}: {why}", source.step)))?;
            if source.node == HOST {
                // A key's usual start, and a reset that changes nothing, would only be noise.
                let previous = before.as_ref().map(|cell| cell.json()).or(write.reducer.start());
                if previous.as_ref() == Some(&write.value) {
                    continue;
                }
            }
            let action = match write.action {
                _ if source.node == HOST => "reset",
                Action::Overwrite | Action::Unset => "overwrite",
                Action::Overruled => "overruled",
                Action::Reduce | Action::Patch(_) => "reduce",
            };
            self.keep(Explained {
                checkpoint: source.checkpoint.map(str::to_owned),
                step: source.step,
                node: source.node.into(),
                plugin: source.plugin,
                reducer: write.reducer,
                action,
                delta: write.value.clone(),
                change: Change::of(write, before.as_ref(), self.state.get(key)),
            });
        }
        Ok(())
    }

    fn keep(&mut self, write: Explained) {
        let LatestWrites { total, writes } = &mut self.latest;
        *total += 1;
        self.latest_bytes += write.bytes();
        writes.push_back(write);
        while writes.len() > 1 && (writes.len() > self.max_writes || self.latest_bytes > self.max_bytes) {
            self.latest_bytes -= writes.pop_front().map_or(0, |oldest| oldest.bytes());
        }
    }
}

impl Explained {
    /// The size of the values in it.
    fn bytes(&self) -> usize {
        let Change { added, replaced, dropped } = &self.change;
        let replaced = replaced.iter().flat_map(|replacement| [&replacement.old, &replacement.new]);
        added.iter().chain(dropped).chain(replaced).chain([&self.delta]).map(|value| value.text().len()).sum()
    }
}
