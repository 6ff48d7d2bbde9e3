//! The run, as one task sees it from the sandbox.

mod approvals;
mod children;
mod choices;
mod journal;
mod program;
mod reads;
mod stream;
mod tool_events;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use osier_graph::route::Target;
use osier_graph::schedule::{ReadyTask, RouteEvaluator, TaskId};
use osier_graph::state::{Seen, Write};
use osier_graph::{
    Failure, FailureKind, Json, MemoryItem, MemoryQuery, MemoryWrite, Name, Node, NodeId, ToolCall, Usage,
};
use osier_sandbox::{ChildCall, ChildFuture, Host, JournalEntry, LiveEvent, ReadError};
use osier_store::{Op, ScopedTaskId, TaskSleep};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::children::Children;
pub(super) use self::children::ParentCall;
use self::choices::Choices;
pub(super) use self::choices::target;
use self::journal::TaskJournal;
use self::reads::KeyReads;
pub(super) use self::reads::ReadExtent;
use self::stream::LiveEvents;
use super::activity::Activity;
use super::trace::TaskTrace;
use super::{Frame, RunContext};
use crate::blocking::off_worker;
use crate::{EventKind, TaskKey};

pub(super) struct TaskHost {
    pub frame: Arc<Frame>,
    pub id: TaskId,
    /// The task's fan-out item.
    pub item: Option<Json>,
    /// What the task answers, if its node is a tool.
    pub tool_call: Option<ToolCall>,
    /// Set if it is a child task.
    pub parent_call: Option<Arc<ParentCall>>,
    pub trace: Mutex<TaskTrace>,
    node: NodeId,
    /// Whether its program runs alone, for a person who is shown the result.
    is_result_shown: bool,
    /// How many attempts have failed in this run.
    failures: AtomicU32,
    /// The task's own writes, which its router reads as part of the state.
    own_writes: Mutex<Vec<Write>>,
    journal: Mutex<TaskJournal>,
    stream: Mutex<LiveEvents>,
    invocation: Mutex<Invocation>,
    /// Made at its first call.
    children: Mutex<Option<Box<Children>>>,
}

/// What the plugin has done in its latest instance. An attempt has several if it is blocked and starts again.
#[derive(Default)]
struct Invocation {
    reads: KeyReads,
    choices: Choices,
    usage: Option<Usage>,
    has_read_task_info: bool,
    retry: RetryWish,
    /// Set if it ended because it was only asleep.
    wakes_at: Option<i64>,
    /// Each question that it has asked, with its answer, if its node has tools.
    answers: Vec<(Json, Json)>,
    /// What its program has printed, if the node runs code. The limit on the log bounds it.
    printed: String,
    /// What its tools wrote, if it has failed. A program's failure is a result, which keeps them.
    child_writes: Vec<Write>,
}

/// What a failing plugin has said about its next attempt.
#[derive(Clone, Copy, Default)]
enum RetryWish {
    #[default]
    Unstated,
    After(Duration),
    Never,
}

/// What `task` gives a guest.
#[derive(Serialize)]
struct TaskInfo<'a> {
    thread: &'a str,
    run: &'a str,
    node: &'a str,
    task: String,
    step: u64,
    steps_left: u64,
    streams_tokens: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    streams_tools: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    streams_library: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<&'a Name>,
}

/// What a plugin returned, and what it read and chose on the way. The cache stores this.
#[derive(Serialize, Deserialize)]
pub(super) struct PluginOutput {
    pub delta: Json,
    pub choices: Option<Vec<Target>>,
    pub reads: Vec<(Name, ReadExtent)>,
    /// What the tools that it called wrote. A task that calls is never cached.
    #[serde(skip)]
    pub child_writes: Vec<Write>,
}

impl PluginOutput {
    pub fn seen(&self) -> Vec<Seen> {
        self.reads.iter().map(|(key, extent)| Seen { key: key.clone(), items: extent.items() }).collect()
    }
}

impl TaskHost {
    /// `journal` is what earlier runs stored of the task.
    pub fn new(frame: Arc<Frame>, ready: &ReadyTask, journal: &[Json]) -> Result<Arc<Self>, Failure> {
        let tool_call = match &ready.input {
            Some(input) if frame.graph.node(ready.node).tool.is_some() => input.to::<ToolCall>().ok(),
            _ => None,
        };
        Ok(Arc::new(Self { tool_call, ..Self::of_task(frame, ready, journal)? }))
    }

    /// As [`TaskHost::new`], for a task that runs for `call`.
    pub fn of_child(
        frame: Arc<Frame>,
        ready: &ReadyTask,
        journal: &[Json],
        call: Arc<ParentCall>,
    ) -> Result<Arc<Self>, Failure> {
        Ok(Arc::new(Self { parent_call: Some(call), ..Self::of_task(frame, ready, journal)? }))
    }

    fn of_task(frame: Arc<Frame>, ready: &ReadyTask, journal: &[Json]) -> Result<Self, Failure> {
        let journal = TaskJournal::read(journal, &frame.run.store)?;
        Ok(Self {
            frame,
            id: ready.id,
            item: ready.input.clone(),
            tool_call: None,
            parent_call: None,
            trace: Mutex::default(),
            node: ready.node,
            is_result_shown: false,
            failures: AtomicU32::new(0),
            own_writes: Mutex::default(),
            journal: Mutex::new(journal),
            stream: Mutex::default(),
            invocation: Mutex::default(),
            children: Mutex::default(),
        })
    }

    pub fn run(&self) -> &RunContext {
        &self.frame.run
    }

    pub fn node(&self) -> &Node {
        self.frame.graph.node(self.node)
    }

    pub fn scoped_id(&self) -> ScopedTaskId {
        self.frame.scoped(self.id)
    }

    /// The node that it runs for, as its tool or as its child.
    pub fn caller(&self) -> Option<&Name> {
        self.tool_call.as_ref().map(|call| &call.caller).or(self.parent_call.as_ref().map(|call| &call.caller_name))
    }

    /// The subgraph tasks and callers that lead to this task, outermost first.
    fn origin(&self) -> &[(Name, TaskKey)] {
        self.parent_call.as_ref().map_or(self.frame.origin(), |call| &call.origin)
    }

    /// The same, without the tasks' keys.
    pub fn path(&self) -> Vec<Name> {
        self.origin().iter().map(|(node, _)| node.clone()).collect()
    }

    /// What leads to the tasks of its subgraph, or to its children.
    pub fn origin_within(&self) -> Vec<(Name, TaskKey)> {
        [self.origin(), &[(self.node().name.clone(), self.scoped_id().into())]].concat()
    }

    /// The task's fan-out item, or else that of a subgraph around it.
    pub fn input(&self) -> &Json {
        self.item.as_ref().unwrap_or(&self.frame.input)
    }

    /// What the plugin sees as `ctx.input`: for a tool, the arguments of its call.
    pub fn plugin_input(&self) -> Result<Json, Failure> {
        match (&self.tool_call, &self.node().tool) {
            (Some(call), Some(tool)) => tool.checked_arguments(&call.arguments),
            _ => Ok(self.input().clone()),
        }
    }

    /// Calls `evaluate` with the graph's rules, over the state as this task sees it.
    pub fn with_evaluator<T>(&self, evaluate: impl FnOnce(&RouteEvaluator<'_>) -> T) -> T {
        evaluate(&RouteEvaluator {
            graph: &self.frame.graph,
            view: &|key: &str| self.read_state(key),
            reducers: &self.run().plugins.reducers(),
            context: &self.run().context,
            input: self.input(),
        })
    }

    /// Clears what the last invocation did, and returns the journal for the next.
    pub fn begin_invocation(&self) -> Vec<JournalEntry> {
        *self.invocation.lock() = Invocation::default();
        self.stream.lock().rewind();
        self.journal_entries()
    }

    /// Ends the invocation that returned `delta`.
    pub fn output(&self, delta: Json, child_writes: Vec<Write>) -> PluginOutput {
        let delta = self.with_reply_ids(delta);
        let mut invocation = self.invocation.lock();
        PluginOutput {
            delta,
            choices: invocation.choices.take(),
            reads: invocation.reads.extents().collect(),
            child_writes,
        }
    }

    /// Ends the attempt's trace.
    pub fn take_trace(&self) -> Json {
        let reads = std::mem::take(&mut self.invocation.lock().reads);
        self.trace.lock().end(reads.extents())
    }

    pub fn usage(&self) -> Option<Usage> {
        self.invocation.lock().usage
    }

    /// Ends an attempt that failed. The next may take new code, and sends its events anew.
    pub fn mark_failed(&self) {
        self.failures.fetch_add(1, Ordering::Relaxed);
        self.stream.lock().forget_sent();
        self.run().lease.write(self.close_journal());
    }

    pub fn failures(&self) -> u32 {
        self.failures.load(Ordering::Relaxed)
    }

    pub fn activity(&self) -> &Activity {
        self.parent_call.as_ref().map_or_else(|| self.frame.activity(), |call| &call.activity)
    }

    /// When the latest invocation wakes, if it ended because it was asleep.
    pub fn take_wake_time(&self) -> Option<i64> {
        self.invocation.lock().wakes_at.take()
    }

    /// What a task that is asleep would lose by stopping.
    pub fn to_sleep(&self) -> TaskSleep {
        TaskSleep { until: 0, failures: self.failures(), events: self.stream.lock().sent }
    }

    pub fn restore(&self, sleep: TaskSleep) {
        self.failures.store(sleep.failures, Ordering::Relaxed);
        self.stream.lock().sent = sleep.events;
    }

    /// How long to wait before the next attempt. `None` if there is to be none.
    pub fn retry_delay(&self) -> Option<Duration> {
        let retry = self.node().retry;
        if self.failures() >= retry.attempts || self.run().is_dry_run() {
            return None;
        }
        match std::mem::take(&mut self.invocation.lock().retry) {
            RetryWish::Unstated => Some(retry.delay(self.failures(), rand::random())),
            RetryWish::After(wait) => Some(wait.min(self.node().limits.timeout)),
            RetryWish::Never => None,
        }
    }

    fn check_not_dry_run(&self) -> Result<(), Failure> {
        if self.run().is_dry_run() {
            return Err(
                FailureKind::Denied.because("it makes a call that the recorded task did not, which a dry run cannot")
            );
        }
        Ok(())
    }

    /// Whether the latest invocation asked for its thread, run or step, on which its output may then depend.
    pub fn has_read_task_info(&self) -> bool {
        self.invocation.lock().has_read_task_info
    }
}

#[async_trait]
impl Host for TaskHost {
    fn keys(&self) -> Vec<String> {
        let readable = self.frame.graph.keys.keys().filter(|key| self.may_read(key));
        readable.map(ToString::to_string).collect()
    }

    fn task_info(&self) -> Json {
        self.invocation.lock().has_read_task_info = true;
        let run = self.run();
        Json::of(&TaskInfo {
            thread: &run.thread_name,
            run: run.id(),
            node: &self.node().name,
            task: TaskKey::from(self.scoped_id()).to_string(),
            step: self.frame.step_number(self.id.step_index),
            steps_left: self.frame.steps_left(self.id.step_index),
            streams_tokens: run.has_listener(EventKind::Token),
            streams_tools: run.has_listener(EventKind::Tool),
            streams_library: run.has_listener(EventKind::Library),
            caller: self.caller(),
        })
    }

    fn attempt(&self) -> u32 {
        self.failures() + 1
    }

    fn retry_after(&self, wait: Option<Duration>) {
        self.invocation.lock().retry = wait.map_or(RetryWish::Never, RetryWish::After);
    }

    fn read(&self, key: &str) -> Result<Option<String>, ReadError> {
        Ok(self.read_key(key, ReadExtent { all: true, ..ReadExtent::default() })?.map(|cell| cell.text()))
    }

    fn tail(&self, key: &str, n: u32) -> Result<String, ReadError> {
        let list = self.read_list(key, ReadExtent { tail: n, ..ReadExtent::default() })?;
        Ok(Json::of(&list.and_then(|list| list.tail(n as usize)).unwrap_or_default()).to_string())
    }

    fn count(&self, key: &str) -> Result<u32, ReadError> {
        let list = self.read_list(key, ReadExtent { count: true, ..ReadExtent::default() })?;
        Ok(list.and_then(|list| list.count()).map_or(0, |count| count.try_into().unwrap_or(u32::MAX)))
    }

    fn check_interrupt(&self) -> Result<(), Failure> {
        self.check_program_may_ask()
    }

    fn question_timed_out(&self, question: &Json, default: Option<&Json>) {
        self.trace.lock().timed_out(question, default);
    }

    fn choose(&self, node: &str, input: Option<Json>) -> Result<(), Failure> {
        self.check_program_may_choose()?;
        if self.parent_call.is_some() {
            return Err(FailureKind::Node
                .because("a node that was called returns to its caller, and cannot choose what runs next"));
        }
        let target = target(&self.frame.graph, self.node(), node, input)?;
        target.iter().try_for_each(|target| self.check_approved(target))?;
        self.invocation.lock().choices.add(target)
    }

    fn answered(&self, question: &Json, answer: &Json) {
        if !self.node().tools.is_empty() {
            self.invocation.lock().answers.push((question.clone(), answer.clone()));
        }
    }

    fn forget_choices(&self) {
        self.invocation.lock().choices = Choices::default();
    }

    fn emit(&self, event: LiveEvent) {
        if self.node().code.is_some() { self.capture(&event) } else { self.send(event) }
    }

    fn is_current(&self) -> bool {
        self.frame.is_current(self.id.step_index)
    }

    fn record(&self, entries: Vec<JournalEntry>) {
        if entries.iter().any(JournalEntry::is_intent) {
            self.report_unsafe_request();
        }
        self.run().lease.write(self.journal_ops(entries));
    }

    async fn flush(&self) -> Result<(), Failure> {
        // Every live call flushes first, so this is where a dry run stops them.
        self.check_not_dry_run()?;
        self.run().lease.confirm().await
    }

    /// A program's sleeps stay within its `timeout`, since a model may have written it.
    fn may_sleep_long(&self) -> bool {
        self.node().code.is_none() && !self.run().is_dry_run()
    }

    fn sleeps_until(&self, time: i64) {
        self.invocation.lock().wakes_at = Some(time);
    }

    fn charge_model_call(&self) -> Result<(), Failure> {
        self.run().model_calls.charge(1)
    }

    fn denied(&self, failure: &Failure) {
        super::telemetry::request_denied(self, failure);
    }

    fn used(&self, usage: Usage) {
        *self.invocation.lock().usage.get_or_insert_default() += usage;
        self.stream.lock().end_library_reply();
    }

    fn called(&self, what: String, replayed: bool) {
        self.trace.lock().called(what, replayed);
    }

    fn failed_with_child_writes(&self, writes: Vec<Write>) {
        self.invocation.lock().child_writes = writes;
    }

    fn check_call(&self, node: &str) -> Result<(), Failure> {
        self.callee(node).map(drop)
    }

    fn start_child(self: Arc<Self>, call: ChildCall) -> Result<ChildFuture, Failure> {
        self.spawn_child(call)
    }

    async fn recall(&self, query: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        self.flush().await?;
        // One key is quick to read. A search may have to look at many values.
        if query.key.is_some() {
            return self.run().store.read(|reader| reader.recall(&query));
        }
        let store = self.run().store.clone();
        off_worker(move || store.read(|reader| reader.recall(&query))).await
    }

    fn remember(&self, write: MemoryWrite, entries: Vec<JournalEntry>) {
        self.run().lease.write(self.journal_ops(entries).chain([Op::Remember(write)]));
    }
}
