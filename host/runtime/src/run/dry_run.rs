//! Trying a new plugin on a node's recent tasks, with no effect on anything.
//!
//! Checkpoints are read a page at a time and tasks are loaded one at a time, each on a blocking thread. So memory does
//! not grow with the history, and dropping the future stops the work.

use std::collections::HashSet;

use osier_graph::schedule::{PlannedTask, TaskHash, TaskId};
use osier_graph::state::{Reducer, Write, delta_json};
use osier_graph::{Failure, FailureKind, Json};
use osier_plugin::Upload;
use osier_sandbox::Plugin;
use osier_store::{Cause, Checkpoint, CheckpointId, Reader, TaskEvent, Thread};
use serde::Serialize;

use super::call::{DetachedTask, run_detached};
use super::stored_journal;
use crate::blocking::off_worker;
use crate::plugins::{WHOLE_GRAPH, node_path};
use crate::request::Control;
use crate::thread::{LoadedCheckpoint, OpenStep, TaskRecord, Threads, load_chain};

/// Tasks are looked for in this many of the most recently updated threads.
const MAX_THREADS: u32 = 1_000;
const CHECKPOINTS_PER_PAGE: u32 = 100;
/// The most that the recorded and new deltas of one dry run may hold together.
const MAX_RESULT_BYTES: usize = 32 << 20;

/// One recorded task, and what the new plugin made of it.
#[derive(Clone, Debug, Serialize)]
pub struct Replayed {
    pub thread: String,
    /// The checkpoint that holds the task's delta.
    pub checkpoint: String,
    pub step: u64,
    pub recorded: Json,
    /// `None` if the new plugin failed, asked something new, or tried a call that the journal does not have.
    pub delta: Option<Json>,
    pub error: Option<Failure>,
    pub differs: bool,
}

/// A closed step in which the node ran.
struct RecordedStep {
    /// As the step began.
    before: LoadedCheckpoint,
    tasks: Vec<RecordedTask>,
}

struct RecordedTask {
    planned: PlannedTask,
    journal: Vec<Json>,
    writes: Vec<Write>,
}

struct DryRun<'a> {
    threads: &'a Threads,
    /// As `subgraph/node`.
    node: &'a str,
    plugin: Plugin,
    limit: usize,
    results: Vec<Replayed>,
    result_bytes: usize,
}

pub(crate) async fn dry_run(
    threads: &Threads,
    node: &str,
    upload: Upload<'_>,
    limit: usize,
) -> Result<Vec<Replayed>, Failure> {
    let plugin = threads.plugins.load_upload(node, upload).await?;
    let graph = threads.graph().name.clone();
    let names = read(threads, move |reader| reader.recent_thread_names(&graph, MAX_THREADS)).await?;
    let mut dry_run = DryRun { threads, node, plugin, limit, results: Vec::new(), result_bytes: 0 };
    for name in names {
        if dry_run.remaining() == 0 {
            break;
        }
        let graph = threads.graph().name.clone();
        if let Some(thread) = read(threads, move |reader| reader.thread(&graph, &name)).await? {
            dry_run.replay_thread(&thread).await?;
        }
    }
    Ok(dry_run.results)
}

impl DryRun<'_> {
    fn remaining(&self) -> usize {
        self.limit - self.results.len()
    }

    /// Replays the node's tasks in one thread, newest first.
    async fn replay_thread(&mut self, thread: &Thread) -> Result<(), Failure> {
        let key = thread.key;
        let mut before = CheckpointId(i64::MAX);
        loop {
            let page = read(self.threads, move |reader| reader.checkpoints_before(key, before, CHECKPOINTS_PER_PAGE));
            let page = page.await?;
            let Some(oldest) = page.last() else { return Ok(()) };
            before = oldest.id;
            for closed in page {
                if self.remaining() == 0 {
                    return Ok(());
                }
                if closed.cause == Cause::Step && closed.writes.iter().any(|it| is_node(self.node, &closed, &it.node)) {
                    self.replay_step(thread, closed).await?;
                }
            }
        }
    }

    /// Replays the node's tasks in the step that the checkpoint `closed` ended.
    async fn replay_step(&mut self, thread: &Thread, closed: Checkpoint) -> Result<(), Failure> {
        let label = thread.key.label(closed.id);
        let step_number = closed.step;
        let threads = self.threads.clone();
        let owned_thread = thread.clone();
        let node = self.node.to_owned();
        let limit = self.remaining();
        let load = move |reader: &Reader| load_step(&threads, reader, &owned_thread, &closed, &node, limit);
        let Some(RecordedStep { before, tasks }) = read(self.threads, load).await? else { return Ok(()) };

        for RecordedTask { planned, journal, writes } in tasks {
            let mut checkpoint = before.clone();
            checkpoint.plan.tasks = vec![planned];
            let record = TaskRecord { journal, ..TaskRecord::default() };
            let task = DetachedTask { checkpoint, record, dry_run_plugin: Some(self.plugin.clone()) };
            let outcome = run_detached(&self.threads.plugins, task, Control::default()).await;
            self.add(Replayed {
                thread: thread.name.clone(),
                checkpoint: label.clone(),
                step: step_number,
                recorded: delta_json(&writes),
                differs: !outcome.as_ref().is_ok_and(|new| comparable(new) == comparable(&writes)),
                delta: outcome.as_deref().ok().map(delta_json),
                error: outcome.err(),
            })?;
        }
        Ok(())
    }

    fn add(&mut self, replayed: Replayed) -> Result<(), Failure> {
        self.result_bytes += replayed.recorded.text().len() + replayed.delta.as_ref().map_or(0, |it| it.text().len());
        if self.result_bytes > MAX_RESULT_BYTES && !self.results.is_empty() {
            let fits = self.results.len();
            let problem = format!("the dry run's deltas are past the limit of 32 MiB; a limit of {fits} tasks fits");
            return Err(FailureKind::Limit.because(problem));
        }
        self.results.push(replayed);
        Ok(())
    }
}

/// Loads up to `limit` of `node`'s tasks from the step that `closed` ended. `None` if that step's start was pruned.
fn load_step(
    threads: &Threads,
    reader: &Reader,
    thread: &Thread,
    closed: &Checkpoint,
    node: &str,
    limit: usize,
) -> Result<Option<RecordedStep>, Failure> {
    let Some(parent) = closed.parent else { return Ok(None) };
    let Some(mut before) = load_chain(reader, threads.graph(), thread.key, parent)?.pop() else { return Ok(None) };
    // A checkpoint has the writes of the planned tasks, in order, except those that an edit had already folded.
    let carried: HashSet<TaskHash> =
        before.header.carried.drain(..).filter(|(_, result)| result.writes.is_empty()).map(|(hash, _)| hash).collect();
    let planned = std::mem::take(&mut before.plan.tasks).into_iter().filter(|task| !carried.contains(&task.hash()));
    let chosen: Vec<_> =
        planned.zip(&closed.writes).filter(|(_, written)| is_node(node, closed, &written.node)).take(limit).collect();

    let hashes: HashSet<_> = chosen.iter().map(|(planned, _)| planned.hash()).collect();
    let is_chosen = |task: TaskId, _: &TaskEvent| hashes.contains(&task.hash);
    let events = reader.task_events_of_step(thread.key, before.header.scope, before.plan.step_index, is_chosen)?;
    let mut step = OpenStep::new(before);
    step.add_events(events);

    let mut tasks = Vec::new();
    for (planned, written) in chosen {
        let journal = stored_journal::detach(&step.take_record(planned.hash()).journal, reader)?;
        tasks.push(RecordedTask { planned, journal, writes: written.delta.clone() });
    }
    Ok(Some(RecordedStep { before: step.checkpoint, tasks }))
}

/// Whether the node `name` of the graph that wrote `checkpoint` is the one at `path`.
fn is_node(path: &str, checkpoint: &Checkpoint, name: &str) -> bool {
    let subgraphs = checkpoint.within.as_ref().map_or(&[][..], |within| &within.path);
    path == WHOLE_GRAPH || node_path(subgraphs, name) == path
}

async fn read<T: Send + 'static>(
    threads: &Threads,
    query: impl Fn(&Reader) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let store = threads.store.get()?.clone();
    off_worker(move || store.read(query)).await
}

/// Writes in a form that can be compared: in any order, and without message ids, which are new each time.
fn comparable(writes: &[Write]) -> String {
    let mut writes = writes.to_vec();
    for write in writes.iter_mut().filter(|write| write.reducer == Reducer::Messages) {
        write.value = Json::of(&Vec::from_iter(write.value.listed().iter().map(without_id)));
    }
    delta_json(&writes).canonical()
}

fn without_id(message: &Json) -> Json {
    let Some(mut fields) = message.entries() else { return message.clone() };
    fields.shift_remove("id");
    Json::of(&fields)
}
