//! A thread's past states, a page at a time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::slice;

use osier_graph::state::delta_json;
use osier_graph::{Failure, FailureKind};
use osier_store::{Cause, Checkpoint, CheckpointId};

use super::ThreadState;
use super::state::StateReader;
use crate::thread::{LoadedCheckpoint, load_chain};
use crate::{Error, Runtime};

/// The most checkpoints that one page looks at. It looks at fewer if they are large.
const PAGE_CHECKPOINTS: u32 = 200;
/// The most states that one page rebuilds from the store. Each is a whole copy, and the others are made from those.
const PAGE_REPLAYS: usize = 2;

/// Some of a thread's states, newest first.
pub struct StatePage {
    /// It may be empty although there are more.
    pub states: Vec<ThreadState>,
    /// The `before` of the next page, unless this is the last.
    pub next: Option<String>,
}

impl Runtime {
    /// At most `limit` states of the top graph, of every branch, from before the checkpoint `before`. The thread's
    /// origin comes last.
    ///
    /// `is_wanted` chooses by [`ThreadState::cause`] and [`ThreadState::step`], before any state is rebuilt.
    pub fn states_before(
        &self,
        thread: &str,
        before: Option<&str>,
        limit: u32,
        is_wanted: impl Fn(Cause, Option<u64>) -> bool,
    ) -> Result<StatePage, Error> {
        let threads = self.threads_view();
        Ok(threads.read(thread, |reader, thread| {
            let unknown = || FailureKind::Input.because(format!("thread `{}` has no such checkpoint", thread.name));
            let before = match before {
                Some(label) => thread.key.parse_label(label).ok_or_else(unknown)?,
                None => CheckpointId(i64::MAX),
            };
            let states = StateReader { threads: &threads, reader, thread: &thread, with_subgraphs: true };
            let mut page = reader.top_checkpoints_before(thread.key, before, limit.min(PAGE_CHECKPOINTS))?;
            page.truncate(length_within_replays(&page));
            let Some(oldest) = page.last() else {
                let has_origin = before != CheckpointId::default() && is_wanted(Cause::Input, None);
                return Ok(StatePage { states: Vec::from_iter(has_origin.then(|| states.origin())), next: None });
            };
            let next = Some(thread.key.label(oldest.id));
            Ok(StatePage { states: rebuild(&states, &page, before, &is_wanted)?, next })
        })?)
    }
}

/// How many of the newest checkpoints of `page` can be built with [`PAGE_REPLAYS`]. Each branch takes one.
fn length_within_replays(page: &[Checkpoint]) -> usize {
    let mut replayed = HashSet::new();
    let mut length = 0;
    for (index, checkpoint) in page.iter().enumerate() {
        replayed.remove(&checkpoint.id);
        replayed.insert(checkpoint.parent.unwrap_or(checkpoint.id));
        if replayed.len() <= PAGE_REPLAYS {
            length = index + 1;
        }
    }
    length
}

/// The wanted states of `page`. Each is built from its parent's where that is on the page, so they share their values.
fn rebuild(
    states: &StateReader<'_>,
    page: &[Checkpoint],
    before: CheckpointId,
    is_wanted: &impl Fn(Cause, Option<u64>) -> bool,
) -> Result<Vec<ThreadState>, Failure> {
    let StateReader { threads, reader, thread, .. } = states;
    let is_wanted = |checkpoint: &Checkpoint| is_wanted(checkpoint.cause, Some(checkpoint.step));
    if !page.iter().any(is_wanted) {
        return Ok(Vec::new());
    }
    let replay = |id| Ok::<_, Failure>(load_chain(reader, threads.graph(), thread.key, id)?.swap_remove(0));

    let mut loaded: HashMap<CheckpointId, LoadedCheckpoint> = HashMap::new();
    let mut wanted = Vec::new();
    for checkpoint in page.iter().rev() {
        let own = match checkpoint.parent {
            Some(parent) => {
                let mut own = match loaded.entry(parent) {
                    Entry::Occupied(known) => known.get().clone(),
                    Entry::Vacant(unknown) => unknown.insert(replay(parent)?).clone(),
                };
                own.replay_child(reader, thread.key, checkpoint)?;
                own
            }
            None => replay(checkpoint.id)?,
        };
        if is_wanted(checkpoint) {
            let chain = slice::from_ref(&own);
            let state = if checkpoint.id == thread.head { states.current(chain)? } else { states.past(chain) };
            wanted.push((checkpoint.id, state));
        }
        loaded.insert(checkpoint.id, own);
    }

    // A step's deltas are in the checkpoint that closed it. For the newest state, that is on the page before.
    let newer = reader.checkpoint(thread.key, before)?;
    for closing in page.iter().rev().chain(&newer).filter(|checkpoint| checkpoint.cause == Cause::Step) {
        let Some((_, state)) = wanted.iter_mut().find(|(id, _)| Some(*id) == closing.parent) else { continue };
        for (task, written) in state.tasks.iter_mut().filter(|task| !task.is_finished).zip(&closing.writes) {
            task.delta = Some(delta_json(&written.delta));
        }
    }
    Ok(wanted.into_iter().rev().map(|(_, state)| state).collect())
}
