//! A thread between runs: loading where it stands, and the calls that change it.
//!
//! Each call first works out all that it will write, as a [`ThreadDraft`], and only then takes the thread's lease.
//! So a call that is refused leaves the thread as it was.

mod answer;
mod as_node;
mod checkpoint;
mod draft;
mod head_cache;
mod load;
mod open_step;
mod owner;
mod pass_down;
mod prune;
mod resume;
mod start;
#[cfg(test)]
mod tests;
mod tree;
mod update;

use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use answer::first_deadline;
pub(crate) use answer::{answer_op, deadline_of, deadline_timer_op, find_question, no_such_question, timeout_ops};
pub(crate) use checkpoint::{CheckpointHeader, LoadedCheckpoint, NewCheckpoint};
pub(crate) use draft::ThreadDraft;
pub(crate) use head_cache::HeadCache;
pub(crate) use load::{CheckpointChain, inherited_state, load_chain, load_subgraph, subgraph_node};
pub(crate) use open_step::{OpenStep, StartedStep, TaskRecord, TaskRecords, discard_early_work, discard_subgraph};
use osier_graph::{Failure, FailureKind, Graph, Json, JsonType, Name, suggest};
use osier_store::{Reader, Stage, Store, Thread};
pub use prune::Pruned;
pub(crate) use prune::{delete, delete_older_than, expire_thread, prune, prune_thread};
pub(crate) use resume::prepare_resume;
pub(crate) use start::{checked_writes, prepare_run, starting_values};
pub(crate) use tree::{Tree, branch_ids};
pub(crate) use update::{create, update};

use crate::blocking::off_worker;
use crate::engine::LazyStore;
use crate::graph_version::GraphVersion;
use crate::plugins::PluginRegistry;

/// The node that history names as the author of an input.
pub(crate) const INPUT: &str = "__input__";
/// The same for an edit.
const UPDATE: &str = "__update__";

const MAX_THREAD_NAME_BYTES: usize = 256;
/// A mistyped thread name is compared with this many of the most recently updated ones.
const SUGGESTION_CANDIDATES: u32 = 1_000;

/// One graph's threads, as one version of the graph sees them. A call holds one from its start to its end.
#[derive(Clone)]
pub(crate) struct Threads {
    pub version: Arc<GraphVersion>,
    pub store: Arc<LazyStore>,
    pub plugins: Arc<PluginRegistry>,
    pub heads: Arc<HeadCache>,
}

impl Threads {
    pub fn graph(&self) -> &Arc<Graph> {
        &self.version.graph
    }

    /// Runs `query` on a thread that must exist.
    pub fn read<T>(&self, name: &str, query: impl Fn(&Reader, Thread) -> Result<T, Failure>) -> Result<T, Failure> {
        self.store_with(name)?.read(|reader| match reader.thread(&self.graph().name, name)? {
            Some(thread) => query(reader, thread),
            None => Err(self.unknown_thread(reader, name)),
        })
    }

    /// Runs `query`, which loads the state of the thread `name` if that exists.
    ///
    /// A new thread or a cached head is the usual case and is quick, so it is read right here. Any other state may
    /// have to be replayed from many checkpoints, so it is read on a blocking thread.
    async fn read_state<T: Send + 'static>(
        &self,
        name: String,
        is_at_head: bool,
        query: impl Fn(&Self, &Reader, &str, Option<Thread>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        if is_at_head {
            let quick = self.store.get()?.read(|reader| {
                let thread = reader.thread(&self.graph().name, &name)?;
                if thread.as_ref().is_some_and(|thread| !self.heads.contains(thread)) {
                    return Ok(None);
                }
                query(self, reader, &name, thread).map(Some)
            })?;
            if let Some(value) = quick {
                return Ok(value);
            }
        }
        let threads = self.clone();
        off_worker(move || {
            let graph = &threads.graph().name;
            threads.store.get()?.read(|reader| query(&threads, reader, &name, reader.thread(graph, &name)?))
        })
        .await
    }

    /// As [`Threads::read_state`], for a `query` that also folds writes. If that runs reducers or checks schemas, it
    /// takes turns in the pool as `user`'s work.
    async fn read_and_fold<T: Send + 'static>(
        &self,
        name: String,
        is_at_head: bool,
        user: Option<Name>,
        query: impl Fn(&Self, &Reader, &str, Option<Thread>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let may_be_long =
            |graph: &Graph| graph.schemas.is_some() || graph.keys.values().any(|key| key.custom.is_some());
        if !self.graph().with_subgraphs().into_iter().any(may_be_long) {
            return self.read_state(name, is_at_head, query).await;
        }
        let threads = self.clone();
        let read = async move {
            let graph = &threads.graph().name;
            threads.store.get()?.read(|reader| query(&threads, reader, &name, reader.thread(graph, &name)?))
        };
        osier_sandbox::cpu::share(&self.plugins.tenant(user), read).in_pool().await
    }

    /// The store, for a call on a thread that must exist. Naming a thread must not create a store.
    fn store_with(&self, thread: &str) -> Result<&Store, Failure> {
        self.store.existing()?.ok_or_else(|| self.no_such_thread(thread, &[]))
    }

    fn unknown_thread(&self, reader: &Reader, name: &str) -> Failure {
        if self.store.is_served.load(Ordering::Relaxed) {
            return FailureKind::Input.because(format!("the graph `{}` has no thread `{name}`", self.graph().name));
        }
        match reader.recent_thread_names(&self.graph().name, SUGGESTION_CANDIDATES) {
            Ok(recent) => self.no_such_thread(name, &recent),
            Err(failure) => failure,
        }
    }

    fn no_such_thread(&self, name: &str, recent: &[String]) -> Failure {
        let advice = suggest(name, recent.iter().map(String::as_str));
        FailureKind::Input.because(format!("the graph `{}` has no thread `{name}`; {advice}", self.graph().name))
    }
}

/// Fails unless a thread may have this name.
pub fn check_name(thread: &str) -> Result<(), Failure> {
    if thread.is_empty() || thread.len() > MAX_THREAD_NAME_BYTES || thread.contains(char::is_control) {
        let problem = format!("a thread's name is 1 to {MAX_THREAD_NAME_BYTES} bytes of visible text");
        return Err(FailureKind::Input.because(problem));
    }
    Ok(())
}

/// A caller's context, which is `{}` if they gave none.
pub(crate) fn checked_context(context: Option<Json>) -> Result<Json, Failure> {
    let context = context.unwrap_or_else(Json::empty_object);
    if context.kind() != JsonType::Object {
        return Err(FailureKind::Input.because(format!("the context must be an object, not {}", context.kind())));
    }
    check_limits("context", &context)?;
    Ok(context)
}

pub(crate) fn new_message_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub(crate) fn check_limits(what: &str, value: &Json) -> Result<(), Failure> {
    value.check_limits().map_err(|error| FailureKind::Input.because(format!("the {what} {error}")))
}

/// A parked run holds no lease, and on waking it would carry on with whatever others had made of its thread.
fn check_not_parked(reader: &Reader, thread: &Thread) -> Result<(), Failure> {
    let is_asleep = thread.end.as_ref().is_some_and(|end| end.sleep.is_some());
    if is_asleep && let Some(run) = reader.run_ids(&thread.name, &[Stage::Running], 1, 0)?.pop() {
        let name = &thread.name;
        let problem =
            format!("thread `{name}` is busy: its served run {run} is asleep. Cancel that through a server first");
        return Err(FailureKind::Busy.because(problem));
    }
    Ok(())
}
