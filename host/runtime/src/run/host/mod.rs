//! The run, as one task sees it from the sandbox.

mod choices;
mod journal;
mod reads;
mod stream;

use std::sync::Arc;

use async_trait::async_trait;
use osier_graph::route::Target;
use osier_graph::schedule::{ReadyTask, RouteEvaluator, TaskId};
use osier_graph::state::Seen;
use osier_graph::{
    Failure, FailureKind, Json, MemoryItem, MemoryQuery, MemoryWrite, Name, Node, NodeId, ToolCall, Usage,
};
use osier_sandbox::{Host, JournalEntry, LiveEvent, ReadError};
use osier_store::Op;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::choices::Choices;
use self::journal::Journal;
pub(super) use self::reads::Part;
use self::reads::Reads;
use self::stream::Stream;
use super::Frame;
use super::trace::Trace;

pub(super) struct TaskHost {
    pub frame: Arc<Frame>,
    pub id: TaskId,
    /// The task's fan-out item.
    pub item: Option<Json>,
    /// What the task answers, if its node is a tool.
    pub call: Option<ToolCall>,
    pub trace: Mutex<Trace>,
    node: NodeId,
    journal: Mutex<Journal>,
    stream: Mutex<Stream>,
    run: Mutex<OneRun>,
}

/// What the latest run of the plugin has done.
#[derive(Default)]
struct OneRun {
    reads: Reads,
    choices: Choices,
    usage: Option<Usage>,
}

/// What a plugin returned, and what it read and chose on the way.
#[derive(Serialize, Deserialize)]
pub(super) struct Returned {
    pub delta: Json,
    pub choices: Option<Vec<Target>>,
    pub reads: Vec<(Name, Part)>,
}

impl Returned {
    pub fn seen(&self) -> Vec<Seen> {
        self.reads.iter().map(|(key, part)| Seen { key: key.clone(), items: part.items() }).collect()
    }
}

impl TaskHost {
    /// `journal` is what earlier runs stored of the task.
    pub fn new(frame: Arc<Frame>, start: &ReadyTask, journal: &[Json]) -> Result<Arc<Self>, Failure> {
        let journal = Journal::read(journal)?.into();
        let call = frame.graph.node(start.node).tool.as_ref().and_then(|_| start.input.as_ref()?.to::<ToolCall>().ok());
        let (trace, stream, run) = Default::default();
        let ReadyTask { id, node, input: item } = start.clone();
        Ok(Arc::new(Self { frame, id, item, call, trace, node, journal, stream, run }))
    }

    pub fn node(&self) -> &Node {
        self.frame.graph.node(self.node)
    }

    /// The task's fan-out item, or else that of a subgraph around it.
    pub fn input(&self) -> &Json {
        self.item.as_ref().unwrap_or(&self.frame.input)
    }

    /// What the plugin sees as `ctx.input`: for a tool, the arguments of its call.
    pub fn plugin_input(&self) -> Result<Json, Failure> {
        match (&self.call, &self.node().tool) {
            (Some(call), Some(tool)) => call.checked_arguments(tool),
            _ => Ok(self.input().clone()),
        }
    }

    pub fn evaluator<T>(&self, decide: impl FnOnce(&RouteEvaluator<'_>) -> T) -> T {
        let Frame { graph, run, runtime, .. } = &*self.frame;
        let view = |key: &str| self.frame.read(self.id.step_index, key);
        decide(&RouteEvaluator {
            graph,
            view: &view,
            reducers: &runtime.reducers(),
            context: &run.context,
            input: self.input(),
        })
    }

    /// Clears what the last run of the plugin did, and returns the journal for the next.
    pub fn begin_run(&self) -> Vec<JournalEntry> {
        *self.run.lock() = OneRun::default();
        self.stream.lock().rewind();
        self.journal.lock().entries.clone()
    }

    pub fn returned(&self, delta: Json) -> Returned {
        let delta = self.with_reply_named(delta);
        let run = &mut *self.run.lock();
        Returned { delta, choices: run.choices.take(), reads: run.reads.parts().collect() }
    }

    /// Ends the attempt's trace.
    pub fn take_trace(&self) -> Json {
        let reads = std::mem::take(&mut self.run.lock().reads);
        self.trace.lock().end(reads.parts())
    }

    pub fn usage(&self) -> Option<Usage> {
        self.run.lock().usage
    }

    /// Ends an attempt that failed. The next may take new code, and sends its events anew.
    pub fn mark_failed(&self) {
        self.stream.lock().forget_sent();
        self.record_failure();
    }
}

#[async_trait]
impl Host for TaskHost {
    fn keys(&self) -> Vec<String> {
        self.frame.graph.key_names(&self.node().reads).map(ToString::to_string).collect()
    }

    fn read(&self, key: &str) -> Result<Option<String>, ReadError> {
        Ok(self.give(key, Part { all: true, ..Part::default() })?.map(|cell| cell.text()))
    }

    fn tail(&self, key: &str, n: u32) -> Result<String, ReadError> {
        let list = self.give_list(key, Part { tail: n, ..Part::default() })?;
        Ok(Json::of(&list.and_then(|list| list.tail(n as usize)).unwrap_or_default()).to_string())
    }

    fn count(&self, key: &str) -> Result<u32, ReadError> {
        let list = self.give_list(key, Part { count: true, ..Part::default() })?;
        Ok(list.and_then(|list| list.count()).map_or(0, |count| count.try_into().unwrap_or(u32::MAX)))
    }

    fn choose(&self, node: &str, input: Option<Json>) -> Result<(), Failure> {
        let target = choices::target(&self.frame.graph, self.node(), node, input)?;
        self.run.lock().choices.add(target)
    }

    fn emit(&self, event: LiveEvent) {
        self.send(event);
    }

    fn is_current(&self) -> bool {
        self.frame.is_current(self.id.step_index)
    }

    fn record(&self, entries: Vec<JournalEntry>) {
        self.frame.run.lease.write(self.journal_ops(entries));
    }

    async fn flush(&self) -> Result<(), Failure> {
        // Every live call flushes first, so this is where a dry run stops them.
        if self.is_trial() {
            return Err(
                FailureKind::Denied.because("it makes a call that the recorded task did not, which a dry run cannot")
            );
        }
        self.frame.run.lease.confirm().await
    }

    fn charge_model_call(&self) -> Result<(), Failure> {
        self.frame.run.model_calls.charge(1)
    }

    fn used(&self, usage: Usage) {
        *self.run.lock().usage.get_or_insert_default() += usage;
        self.stream.lock().end_reply();
    }

    fn called(&self, what: String, replayed: bool) {
        self.trace.lock().called(what, replayed);
    }

    async fn recall(&self, query: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        self.flush().await?;
        self.frame.run.store.read(|reader| reader.recall(&query))
    }

    fn remember(&self, write: MemoryWrite, entries: Vec<JournalEntry>) {
        self.frame.run.lease.write(self.journal_ops(entries).chain([Op::Remember(write)]));
    }
}
