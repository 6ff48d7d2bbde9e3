//! The run, as one task sees it from the sandbox.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use osier_graph::route::{MAX_FAN_OUT, Target, too_wide};
use osier_graph::schedule::{Judge, Start, TaskId};
use osier_graph::state::{Cell, Halt, Seen};
use osier_graph::{
    Digest, Failure, FailureKind, Json, JsonType, MemoryItem, MemoryQuery, MemoryWrite, Name, Node, NodeId, ToolCall,
    Usage, suggest,
};
use osier_sandbox::{Entry, Host, Live, Plugin, Refusal};
use osier_store::{Note, Op, Partial};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Frame;
use super::pin::Chosen;
use super::task::Past;
use super::trace::Trace;
use crate::EventKind;

/// The most that one task may send to fan-out tasks, all inputs together.
const MAX_SENT_BYTES: usize = 64 << 20;

pub(super) struct TaskHost {
    pub frame: Arc<Frame>,
    pub id: TaskId,
    /// The task's fan-out item, and what it sees as `ctx.input`, which may be that of a subgraph around it.
    pub own_input: Option<Json>,
    pub input: Json,
    /// What the task answers, if its node is a tool.
    pub call: Option<ToolCall>,
    /// In a dry run, the plugin on trial. No call that the journal lacks is then made.
    pub trial: Option<Plugin>,
    node: NodeId,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    journal: Vec<Entry>,
    chosen: Option<Arc<Chosen>>,
    is_pinned: bool,
    /// How many events this attempt has sent. A run that follows a block does not send them again.
    events_sent: usize,
    run: OneRun,
    trace: Trace,
}

/// What one run of the plugin has done.
#[derive(Default)]
struct OneRun {
    reads: IndexMap<Name, Part>,
    choices: Option<Vec<Target>>,
    sent_bytes: usize,
    usage: Option<Usage>,
    events: usize,
    /// The tokens of the reply that is being streamed.
    partial: String,
    has_streamed: bool,
    blocked_on: Option<Name>,
}

/// How much of a key a task read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Part {
    pub all: bool,
    pub tail: u32,
    pub count: bool,
}

impl Part {
    fn with(self, other: Self) -> Self {
        Self { all: self.all || other.all, tail: self.tail.max(other.tail), count: self.count || other.count }
    }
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
        let items = |part: &Part| if part.all { usize::MAX } else { part.tail as usize };
        self.reads.iter().map(|(key, part)| Seen { key: key.clone(), items: items(part) }).collect()
    }
}

impl TaskHost {
    pub fn new(frame: Arc<Frame>, start: &Start, past: &Past) -> Result<Self, Failure> {
        let journal = past.journal.iter().map(Json::to::<Vec<Entry>>).collect::<Result<Vec<_>, _>>();
        let journal =
            journal.map_err(|error| FailureKind::Store.because(format!("a journal cannot be read: {error}")))?;
        let record = Mutex::new(Record { journal: journal.concat(), ..Record::default() });
        let call = frame.graph.node(start.node).tool.as_ref().and_then(|_| start.input.as_ref()?.to::<ToolCall>().ok());
        let input = start.input.clone().unwrap_or_else(|| frame.input.clone());
        Ok(Self {
            frame,
            id: start.id,
            own_input: start.input.clone(),
            input,
            call,
            trial: past.trial.clone(),
            node: start.node,
            record,
        })
    }

    /// What the plugin sees as `ctx.input`: for a tool, the arguments of its call.
    pub fn plugin_input(&self) -> Result<Json, Failure> {
        match (&self.call, &self.node().tool) {
            (Some(call), Some(tool)) => call.checked_arguments(tool),
            _ => Ok(self.input.clone()),
        }
    }

    pub fn node(&self) -> &Node {
        self.frame.graph.node(self.node)
    }

    pub fn judge<T>(&self, decide: impl FnOnce(&Judge<'_>) -> T) -> T {
        let Frame { graph, run, runtime, .. } = &*self.frame;
        let view = |key: &str| self.frame.read(self.id.turn, key);
        decide(&Judge { graph, view: &view, reducers: &runtime.reducers(), context: &run.context, input: &self.input })
    }

    /// Clears what the last run of the plugin did, and returns the journal for the next.
    pub fn begin_run(&self) -> Vec<Entry> {
        let mut record = self.record.lock();
        record.run = OneRun::default();
        record.journal.clone()
    }

    pub fn returned(&self, delta: Json) -> Returned {
        let run = &mut self.record.lock().run;
        // A cached result is used again, and so must not hold an id.
        let ticket = self.frame.run.terms.ticket.as_ref().filter(|_| run.has_streamed && self.node().cache.is_none());
        let id = ticket.map(|ticket| crate::TaskKey::from(self.frame.address(self.id)).reply_id(ticket));
        let delta = id.and_then(|id| super::reply::named(&self.frame.graph, &delta, &id)).unwrap_or(delta);
        Returned { delta, choices: run.choices.take(), reads: run.reads.clone().into_iter().collect() }
    }

    pub fn trace(&self, note: impl FnOnce(&mut Trace)) {
        note(&mut self.record.lock().trace);
    }

    /// Ends the attempt's trace.
    pub fn take_trace(&self) -> Json {
        let record = &mut *self.record.lock();
        std::mem::take(&mut record.trace).end(record.run.reads.drain(..))
    }

    pub fn usage(&self) -> Option<Usage> {
        self.record.lock().run.usage
    }

    pub fn plugin_digest(&self) -> Option<Digest> {
        Some(self.record.lock().chosen.as_ref()?.plugin.digest())
    }

    pub fn begin_attempt(&self, chosen: Arc<Chosen>) {
        let record = &mut *self.record.lock();
        (record.chosen, record.is_pinned) = (Some(chosen), false);
    }

    pub fn partial(&self) -> Option<Partial> {
        let text = std::mem::take(&mut self.record.lock().run.partial);
        (!text.is_empty()).then(|| Partial { node: self.node().name.clone(), path: self.frame.path.clone(), text })
    }

    pub fn mark_failed(&self) {
        let mut record = self.record.lock();
        record.events_sent = 0;
        if !record.journal.is_empty() || record.chosen.as_ref().is_some_and(|chosen| chosen.earlier.is_some()) {
            record.is_pinned = true;
            drop(record);
            let unpin = Op::Note(self.frame.address(self.id), Note::Pinned(None));
            self.frame.run.lease.write(self.journal_ops(vec![Entry::failed()]).chain([unpin]));
        }
    }

    /// Whether what the last run was blocked on has come.
    pub fn check_unblocked(&self) -> Result<(), Halt> {
        let key = self.record.lock().run.blocked_on.clone();
        match key {
            Some(key) => self.frame.read(self.id.turn, &key).map(drop),
            None if self.is_current() => Ok(()),
            None => Err(Halt::Blocked),
        }
    }

    pub fn readable(&self, key: &str) -> Result<&Name, Failure> {
        let (graph, reads) = (&self.frame.graph, &self.node().reads);
        let earlier =
            |chosen: &Chosen| chosen.earlier.as_ref().is_none_or(|it| it.reads.iter().any(|name| **name == *key));
        match graph.keys.get_key_value(key) {
            Some((name, _))
                if graph.has_key(reads, key) && self.record.lock().chosen.as_deref().is_none_or(earlier) =>
            {
                Ok(name)
            }
            Some(_) => Err(FailureKind::Denied.because(format!("the key `{key}` is not in the node's `reads`"))),
            None => {
                let advice = suggest(key, graph.key_names(reads).map(|name| &**name));
                Err(FailureKind::Node.because(format!("the key `{key:.100}` is not declared in the state; {advice}")))
            }
        }
    }

    /// Reads for the plugin, noting what it read.
    fn give(&self, key: &str, part: Part) -> Result<Option<Cell>, Refusal> {
        let name = self.readable(key).map_err(Refusal::Failed)?.clone();
        let value = self.frame.read(self.id.turn, key);
        let run = &mut self.record.lock().run;
        match value {
            Ok(value) => {
                let most = run.reads.entry(name).or_insert(part);
                *most = most.with(part);
                Ok(value)
            }
            Err(Halt::Failed(failure)) => Err(Refusal::Failed(failure)),
            Err(Halt::Blocked) => {
                run.blocked_on = Some(name);
                Err(Refusal::Blocked)
            }
        }
    }

    /// As `give`, for a key that must hold a list if it is set.
    fn give_list(&self, key: &str, part: Part) -> Result<Option<Cell>, Refusal> {
        match self.give(key, part)? {
            Some(cell) if cell.kind() != JsonType::List => Err(Refusal::Failed(
                FailureKind::Node.because(format!("the key `{key}` holds {}, not a list", cell.kind())),
            )),
            list => Ok(list),
        }
    }

    pub fn note(&self, note: Note) {
        self.frame.run.lease.write(self.pinning(note));
    }

    fn journal_ops(&self, entries: Vec<Entry>) -> impl Iterator<Item = Op> {
        let note = Note::Journal(Json::of(&entries));
        self.record.lock().journal.extend(entries);
        self.pinning(note)
    }

    /// The first note of an attempt also pins the task to its code.
    fn pinning(&self, note: Note) -> impl Iterator<Item = Op> + use<> {
        let record = &mut *self.record.lock();
        let unpinned = record.chosen.as_ref().filter(|_| !std::mem::replace(&mut record.is_pinned, true));
        let pin = unpinned.map_or(Vec::new(), |chosen| chosen.pin(self));
        pin.into_iter().chain([Op::Note(self.frame.address(self.id), note)])
    }
}

#[async_trait]
impl Host for TaskHost {
    fn keys(&self) -> Vec<String> {
        self.frame.graph.key_names(&self.node().reads).map(ToString::to_string).collect()
    }

    fn read(&self, key: &str) -> Result<Option<String>, Refusal> {
        Ok(self.give(key, Part { all: true, ..Part::default() })?.map(|cell| cell.text()))
    }

    fn tail(&self, key: &str, n: u32) -> Result<String, Refusal> {
        let list = self.give_list(key, Part { tail: n, ..Part::default() })?;
        Ok(Json::of(&list.and_then(|list| list.tail(n as usize)).unwrap_or_default()).to_string())
    }

    fn count(&self, key: &str) -> Result<u32, Refusal> {
        let list = self.give_list(key, Part { count: true, ..Part::default() })?;
        Ok(list.and_then(|list| list.count()).map_or(0, |count| count.try_into().unwrap_or(u32::MAX)))
    }

    fn choose(&self, node: &str, input: Option<Json>) -> Result<(), Failure> {
        let allowed = || self.node().goto.iter().map(|&id| &self.frame.graph.node(id).name);
        let graph = &self.frame.graph;
        let is_tool =
            graph.node_id(node).is_some_and(|id| self.node().goto.contains(&id) && graph.node(id).tool.is_some());
        let input = if is_tool { Some(Json::of(&ToolCall::sent_by(self.node(), input.as_ref())?)) } else { input };
        let target = allowed().find(|name| ***name == *node).map(|name| Target { node: name.clone(), input });
        if target.is_none() && node != "end" {
            let advice = suggest(node, allowed().map(|name| &**name));
            return Err(
                FailureKind::Denied.because(format!("`{node:.100}` is not in the node's `goto` list; {advice}"))
            );
        }
        let run = &mut self.record.lock().run;
        let choices = run.choices.get_or_insert_default();
        let bytes = target.as_ref().and_then(|target| target.input.as_ref()).map_or(0, |input| input.text().len());
        if choices.len() >= MAX_FAN_OUT {
            return Err(too_wide(choices.len() + 1));
        }
        if run.sent_bytes + bytes > MAX_SENT_BYTES {
            return Err(FailureKind::Limit.because("the inputs that the task sends are past the limit of 64 MiB"));
        }
        run.sent_bytes += bytes;
        choices.extend(target);
        Ok(())
    }

    fn emit(&self, event: Live) {
        // Replayed calls send no tokens, so those need no counting.
        if let Live::Token(token) = &event {
            let run = &mut self.record.lock().run;
            run.partial.push_str(token);
            run.has_streamed = true;
        } else {
            let record = &mut *self.record.lock();
            record.run.events += 1;
            if record.run.events <= record.events_sent {
                return;
            }
            record.events_sent = record.run.events;
            if let Live::Log(line) = &event {
                record.trace.log(line);
            }
        }
        let (node, task) = (&self.node().name, self.id);
        self.frame.send(match event {
            Live::Custom(value) => self.frame.event(EventKind::Custom, node, task, || value),
            Live::Log(line) => self.frame.event(EventKind::Log, node, task, || Json::of(&line)),
            Live::Token(token) => self.frame.event(EventKind::Token, node, task, || Json::of(&token)),
        });
    }

    fn is_current(&self) -> bool {
        self.frame.is_current(self.id.turn)
    }

    fn record(&self, entries: Vec<Entry>) {
        self.frame.run.lease.write(self.journal_ops(entries));
    }

    async fn flush(&self) -> Result<(), Failure> {
        if self.trial.is_some() {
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
        let run = &mut self.record.lock().run;
        *run.usage.get_or_insert_default() += usage;
        run.partial.clear();
    }

    fn called(&self, what: String, replayed: bool) {
        self.trace(|trace| trace.called(what, replayed));
    }

    async fn recall(&self, query: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        self.flush().await?;
        self.frame.run.store.read(|reader| reader.recall(&query))
    }

    fn remember(&self, write: MemoryWrite, entries: Vec<Entry>) {
        self.frame.run.lease.write(self.journal_ops(entries).chain([Op::Remember(write)]));
    }
}
