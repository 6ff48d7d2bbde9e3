//! A thread's past states, a page at a time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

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

/// Which of a thread's states to list. By default those of the top graph, of every branch, and then the origin.
#[derive(Clone, Copy)]
pub struct StateQuery<'a> {
    /// The newest checkpoint to list. If it is a subgraph's, then only that subgraph task's are listed.
    pub from: Option<&'a str>,
    /// Only checkpoints that are older than this one are listed.
    pub before: Option<&'a str>,
    pub limit: u32,
}

/// The fields of a [`ThreadState`] that are known without rebuilding it.
#[derive(Clone, Copy)]
pub struct StateSource<'a> {
    pub cause: Cause,
    pub step: Option<u64>,
    pub run: Option<&'a str>,
}

impl ThreadState {
    pub fn source(&self) -> StateSource<'_> {
        StateSource { cause: self.cause, step: self.step, run: self.run.as_deref() }
    }
}

impl Runtime {
    /// The first page of the states that `query` asks for. `is_wanted` chooses among them before any is rebuilt.
    pub fn states_before(
        &self,
        thread: &str,
        query: StateQuery<'_>,
        is_wanted: impl Fn(StateSource<'_>) -> bool,
    ) -> Result<StatePage, Error> {
        let threads = self.threads_view();
        Ok(threads.read(thread, |reader, thread| {
            let unknown = || FailureKind::Input.because(format!("thread `{}` has no such checkpoint", thread.name));
            let parse = |label| thread.key.parse_label(label).ok_or_else(unknown);
            let mut before = query.before.map_or(Ok(CheckpointId(i64::MAX)), parse)?;
            let mut newer = Some(before);
            let mut subgraph = None;
            if let Some(from) = query.from.map(parse).transpose()? {
                if from < before {
                    (before, newer) = (CheckpointId(from.0 + 1), reader.first_child(thread.key, from)?);
                }
                if from != CheckpointId::default() {
                    let scope = reader.scope_of(thread.key, from)?.ok_or_else(unknown)?;
                    subgraph = scope.is_subgraph().then_some(scope);
                }
            }
            let states = StateReader { threads: &threads, reader, thread: &thread, with_subgraphs: true };
            let limit = query.limit.min(PAGE_CHECKPOINTS);
            let mut page = reader.graph_checkpoints_before(thread.key, subgraph, before, limit)?;
            page.truncate(length_within_replays(&page));
            let Some(oldest) = page.last() else {
                let origin = StateSource { cause: Cause::Input, step: None, run: None };
                let has_origin = subgraph.is_none() && before != CheckpointId::default() && is_wanted(origin);
                return Ok(StatePage { states: Vec::from_iter(has_origin.then(|| states.origin())), next: None });
            };
            let next = Some(thread.key.label(oldest.id));
            Ok(StatePage { states: rebuild(&states, &page, newer, &is_wanted)?, next })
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
    newer: Option<CheckpointId>,
    is_wanted: &impl Fn(StateSource<'_>) -> bool,
) -> Result<Vec<ThreadState>, Failure> {
    let StateReader { threads, reader, thread, .. } = states;
    let is_wanted = |checkpoint: &Checkpoint| {
        is_wanted(StateSource { cause: checkpoint.cause, step: Some(checkpoint.step), run: checkpoint.run.as_deref() })
    };
    if !page.iter().any(is_wanted) {
        return Ok(Vec::new());
    }
    let replay = |id| load_chain(reader, threads.graph(), thread.key, id);
    let scope = page[0].scope;
    let latest = if scope.is_subgraph() { reader.latest(thread.key, scope, None)? } else { Some(thread.head) };

    // Each with the checkpoints of the graphs around it.
    let mut loaded: HashMap<CheckpointId, Vec<LoadedCheckpoint>> = HashMap::new();
    let mut wanted = Vec::new();
    for checkpoint in page.iter().rev() {
        let is_latest = Some(checkpoint.id) == latest;
        let mut is_current = is_latest;
        let chain = match checkpoint.parent {
            // A subgraph's latest checkpoint builds on its parent graph's latest, and a fork's parent is another task's.
            parent if scope.is_subgraph() && (is_latest || parent.is_none_or(|id| !loaded.contains_key(&id))) => {
                let chain = threads.load(reader, thread, Some(&thread.key.label(checkpoint.id)))?;
                is_current = chain.is_current;
                chain.checkpoints
            }
            Some(parent) => {
                let mut chain = match loaded.entry(parent) {
                    Entry::Occupied(known) => known.get().clone(),
                    Entry::Vacant(unknown) => unknown.insert(replay(parent)?).clone(),
                };
                chain.last_mut().expect("a chain has the top graph").replay_child(reader, thread.key, checkpoint)?;
                chain
            }
            None => replay(checkpoint.id)?,
        };
        if is_wanted(checkpoint) {
            wanted.push((checkpoint.id, if is_current { states.current(&chain)? } else { states.past(&chain) }));
        }
        loaded.insert(checkpoint.id, chain);
    }

    // A step's deltas are in the checkpoint that closed it. For the newest state that may be `newer`, off the page.
    let newer = newer.map_or(Ok(None), |id| reader.checkpoint(thread.key, id))?;
    for closing in page.iter().rev().chain(&newer).filter(|checkpoint| checkpoint.cause == Cause::Step) {
        let Some((_, state)) = wanted.iter_mut().find(|(id, _)| Some(*id) == closing.parent) else { continue };
        for (task, written) in state.tasks.iter_mut().filter(|task| !task.is_finished).zip(&closing.writes) {
            task.delta = Some(delta_json(&written.delta));
        }
    }
    Ok(wanted.into_iter().rev().map(|(_, state)| state).collect())
}
