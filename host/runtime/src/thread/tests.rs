//! The open step and replay, on a real store and with no plugin.

use osier_graph::schedule::{TaskHash, TaskId, TaskResult};
use osier_graph::state::{Author, Occasion, Reducers};
use osier_graph::{Digest, Function};
use osier_store::{Cause, Location, Op, RunEnd, ScopedTaskId, TaskEvent};
use serde_json::{Value, json};

use super::start::checked_writes;
use super::*;
use crate::GraphSource;

const GRAPH: &str = r#"
    start = ["a", "b"]
    schedule = "eager"
    state.log = "append"
    nodes.a = { run = "nodes.js#a", next = "c" }
    nodes.b = { run = "nodes.js#b" }
    nodes.c = { run = "nodes.js#c" }"#;

const NO_REDUCERS: &Reducers<'static> = &|_: &Function, _, _| unreachable!("the graph has no custom reducer");

/// A thread that has its input, so that the step of `a` and `b` is open.
struct Fixture {
    store: Store,
    graph: Arc<Graph>,
}

impl Fixture {
    async fn new() -> Self {
        let store = Store::open(&Location::Memory).unwrap();
        let fixture = Self { store, graph: graph(GRAPH) };
        let thread = Thread::new("graph", "t");
        let mut draft = ThreadDraft::after(&thread, NO_REDUCERS);
        let mut current = LoadedCheckpoint::empty(fixture.graph.clone());
        let setup = draft.set_up(&mut current, Occasion::NewInput).unwrap();
        draft.begin(&mut current, setup, &[], &Json::empty_object(), &Json::null()).unwrap();
        fixture.store.lease(&thread).unwrap().release(draft.ops, Some(RunEnd::default())).await.unwrap();
        fixture
    }

    fn thread(&self) -> Thread {
        self.store.read(|reader| reader.thread("graph", "t")).unwrap().unwrap()
    }

    async fn commit(&self, ops: Vec<Op>) {
        self.store.lease(&self.thread()).unwrap().release(ops, Some(RunEnd::default())).await.unwrap();
    }

    fn load(&self) -> OpenStep {
        let thread = self.thread();
        let load = |reader: &Reader| {
            let head = load_chain(reader, &self.graph, thread.key, thread.head)?.swap_remove(0);
            OpenStep::load(reader, thread.key, head)
        };
        self.store.read(load).unwrap()
    }

    /// Reopens the step on the graph `text`, as a resume does, and commits what that changes.
    async fn reopen_on(&mut self, text: &str) -> Result<OpenStep, Failure> {
        self.graph = graph(text);
        let thread = self.thread();
        let head = self.load().checkpoint;
        let (step, ops) = self.store.read(|reader| {
            let mut draft = ThreadDraft::after(&thread, NO_REDUCERS);
            Ok((OpenStep::reopen(reader, thread.key, head.clone(), &mut draft)?, draft.ops))
        })?;
        self.commit(ops).await;
        Ok(step)
    }

    fn task(&self, step_index: u64, node: &str) -> ScopedTaskId {
        ScopedTaskId {
            scope: self.load().checkpoint.header.scope,
            task: TaskId { step_index, hash: TaskHash::of(node) },
        }
    }

    /// The event of a task that logged its node's name.
    fn finished(&self, step_index: u64, node: &str) -> Op {
        let head = self.load().checkpoint;
        let writes = checked_writes(&head, Author::Update, &json!({ "log": [node] }).into()).unwrap();
        let edges = &self.graph.node(self.graph.named(node).unwrap()).edges;
        let draft = ThreadDraft::after(&self.thread(), NO_REDUCERS);
        let targets = draft.follow(&head, edges, &Json::null(), &Json::null()).unwrap();
        let result = TaskResult { writes, targets, ..TaskResult::default() };
        Op::TaskEvent(self.task(step_index, node), TaskEvent::Finished(result))
    }

    /// `a` has finished and `b` has not. `c` began early, made a call and finished.
    async fn add_early_work(&self) {
        let early = self.task(1, "c");
        self.commit(vec![
            self.finished(0, "a"),
            Op::TaskEvent(early, TaskEvent::Journal(Json::of(&["a call"]))),
            Op::TaskEvent(early, TaskEvent::BeganEarly(self.graph.digest)),
            self.finished(1, "c"),
        ])
        .await;
    }
}

fn graph(text: &str) -> Arc<Graph> {
    GraphSource::text(text, ".").load(&crate::plugins::PluginLoader::new(crate::Options::default())).unwrap()
}

/// The nodes whose tasks a scheduler starts for this step, early ones included.
fn tasks_to_run(step: OpenStep) -> Vec<String> {
    let mut scheduler = step.start(10).unwrap().scheduler;
    let graph = scheduler.graph().clone();
    std::iter::from_fn(|| scheduler.start_next(true)).map(|ready| graph.node(ready.node).name.to_string()).collect()
}

fn value(step: &OpenStep, key: &str) -> Value {
    step.checkpoint.state.get(key).map_or(Value::Null, |cell| cell.json().to().unwrap())
}

#[tokio::test]
async fn a_step_is_loaded_with_its_results_journals_and_reported_breakpoint() {
    let fixture = Fixture::new().await;
    assert_eq!(tasks_to_run(fixture.load()), ["a", "b"]);
    let b = fixture.task(0, "b");
    let journal = |entry: &str| Op::TaskEvent(b, TaskEvent::Journal(Json::of(&[entry])));
    let reported = Op::TaskEvent(b, TaskEvent::BreakpointReported);
    fixture.commit(vec![journal("first"), fixture.finished(0, "a"), journal("second"), reported]).await;

    assert_eq!(tasks_to_run(fixture.load()), ["b", "c"]);
    let mut records = fixture.load().start(10).unwrap().records;
    assert_eq!(records.take(b.task).journal, [Json::of(&["first"]), Json::of(&["second"])]);
    assert!(records.is_breakpoint_reported(0) && !records.is_breakpoint_reported(1));
}

#[tokio::test]
async fn early_work_is_kept_on_the_same_graph() {
    let mut fixture = Fixture::new().await;
    fixture.add_early_work().await;
    assert_eq!(tasks_to_run(fixture.reopen_on(GRAPH).await.unwrap()), ["b"]);
}

#[tokio::test]
async fn early_work_runs_again_on_a_changed_graph_and_keeps_its_journal() {
    let mut fixture = Fixture::new().await;
    fixture.add_early_work().await;
    let changed = format!("max_steps = 50\n{GRAPH}");
    assert_eq!(tasks_to_run(fixture.reopen_on(&changed).await.unwrap()), ["b", "c"]);

    assert_eq!(tasks_to_run(fixture.load()), ["b", "c"], "the store agrees");
    let mut records = fixture.load().start(10).unwrap().records;
    assert_eq!(records.take(fixture.task(1, "c").task).journal, [Json::of(&["a call"])]);
}

#[tokio::test]
async fn a_finished_task_is_folded_once_however_often_the_step_is_edited() {
    let fixture = Fixture::new().await;
    fixture.commit(vec![fixture.finished(0, "a")]).await;
    for _ in 0..2 {
        let mut step = fixture.load();
        let mut draft = ThreadDraft::after(&fixture.thread(), NO_REDUCERS);
        step.fold_finished(&mut draft).unwrap();
        assert_eq!(value(&step, "log"), json!(["a"]));
        fixture.commit(draft.ops).await;
    }
    let step = fixture.load();
    assert_eq!((step.checkpoint.header.cause, step.checkpoint.header.step), (Cause::Partial, 1));
    assert_eq!(tasks_to_run(step), ["b", "c"]);
}

#[tokio::test]
async fn a_result_for_a_renamed_key_is_folded_before_the_rename() {
    let mut fixture = Fixture::new().await;
    fixture.commit(vec![fixture.finished(0, "a")]).await;
    let renamed =
        GRAPH.replace(r#"state.log = "append""#, r#"state.lines = { reducer = "append", renamed_from = "log" }"#);
    fixture.reopen_on(&renamed).await.unwrap();
    let step = fixture.load();
    assert_eq!((value(&step, "lines"), value(&step, "log")), (json!(["a"]), Value::Null));
}

#[tokio::test]
async fn a_step_whose_node_is_gone_does_not_start() {
    let mut fixture = Fixture::new().await;
    let without_b = GRAPH.replace(r#"["a", "b"]"#, r#""a""#).replace("nodes.b", "nodes.other");
    let failure = fixture.reopen_on(&without_b).await.unwrap().start(10).err().unwrap();
    assert!(failure.kind == FailureKind::Graph && failure.message.contains("`b`"), "{failure}");
}

#[tokio::test]
async fn discarding_a_subgraph_reaches_the_subgraphs_inside_it() {
    let fixture = Fixture::new().await;
    let outer = fixture.task(0, "a");
    let inner = ScopedTaskId { scope: outer.inner_scope(), task: outer.task };
    let innermost = ScopedTaskId { scope: inner.inner_scope(), task: outer.task };
    fixture
        .commit(vec![
            Op::TaskEvent(outer, TaskEvent::Entered),
            Op::TaskEvent(inner, TaskEvent::Entered),
            Op::TaskEvent(innermost, TaskEvent::BeganEarly(Digest::of("any"))),
            Op::TaskEvent(innermost, TaskEvent::Finished(TaskResult::default())),
        ])
        .await;
    let thread = fixture.thread().key;
    let discard = |reader: &Reader| {
        let mut ops = Vec::new();
        discard_subgraph(reader, thread, outer, &mut ops)?;
        Ok(ops)
    };
    fixture.commit(fixture.store.read(discard).unwrap()).await;
    let left = fixture.store.read(|reader| reader.task_events(thread, innermost.scope, 0)).unwrap();
    assert!(matches!(left[..], [(_, TaskEvent::BeganEarly(_))]), "{left:?}");
}

#[tokio::test]
async fn a_lineage_of_several_segments_replays_in_order() {
    let fixture = Fixture::new().await;
    let mut current = fixture.load().checkpoint;
    let mut draft = ThreadDraft::after(&fixture.thread(), NO_REDUCERS);
    let padding = "x".repeat(4 << 20);
    for n in 0..10 {
        let writes = checked_writes(&current, Author::Update, &json!({ "log": [format!("{n}{padding}")] }).into());
        let written = draft.write(&mut current, UPDATE, &writes.unwrap()).unwrap();
        let new = NewCheckpoint { writes: vec![written], ..NewCheckpoint::before_same_step(Cause::Update, &current) };
        draft.append(&mut current, new);
    }
    fixture.commit(draft.ops).await;
    let log = fixture.load().checkpoint.state.get("log").unwrap().tail(usize::MAX).unwrap();
    assert_eq!(String::from_iter(log.iter().map(|item| &item.text()[1..2])), "0123456789");
}
