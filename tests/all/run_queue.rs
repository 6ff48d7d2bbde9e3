//! The run queue on its own, with a wire format that is not LangGraph's.

use std::sync::Arc;

use futures::StreamExt;
use osier::catalog::{Catalog, Role};
use osier::graph::Graph;
use osier::{CancellationToken, Event, EventKind, Failure, FailureKind, Json, ThreadState};
use osier_runs::{
    BusyPolicy, CancelMode, DecodedRequest, EventEncoder, NewRun, Protocol, QueuedRun, RunError, RunHandle,
    RunInstructions, RunPurpose, RunThread, Runs, RunsConfig, Stage, StreamEvent,
};

use crate::support::*;

/// A request is `{"input"}` or `{"answer"}`, and may have `"on_busy"`. A result is the state's `log`.
struct PlainProtocol;

struct PlainRequest(Json);

struct CustomEvents;

impl Protocol for PlainProtocol {
    fn decode(&self, request: &Json) -> Result<Box<dyn DecodedRequest>, Failure> {
        match request.get("unreadable") {
            Some(_) => Err(FailureKind::Input.because("the request is unreadable")),
            None => Ok(Box::new(PlainRequest(request.clone()))),
        }
    }

    fn timeout_request(&self, _: &str) -> Json {
        json!({ "time_out": true }).into()
    }

    fn result(&self, state: Option<&ThreadState>, failure: Option<&Failure>) -> Json {
        match failure {
            Some(failure) => Json::of(&failure.kind),
            None => Json::of(&state.and_then(|state| state.state.get("log"))),
        }
    }

    fn start_event(&self, _: &QueuedRun) -> StreamEvent {
        event("start", Json::null())
    }

    fn error_event(&self, failure: &Failure) -> StreamEvent {
        event("error", Json::of(&failure.message))
    }

    fn result_event(&self, result: Json) -> StreamEvent {
        event("result", result)
    }
}

impl DecodedRequest for PlainRequest {
    fn on_busy(&self) -> BusyPolicy {
        match self.0.get("on_busy").and_then(|policy| policy.string()).as_deref() {
            Some("refuse") => BusyPolicy::Refuse,
            Some("roll back") => BusyPolicy::Cancel(CancelMode::RollBack),
            _ => BusyPolicy::Wait,
        }
    }

    fn has_input(&self) -> bool {
        self.0.get("input").is_some()
    }

    fn purpose(&self) -> RunPurpose {
        match (self.0.get("answer"), self.0.get("time_out")) {
            (Some(_), _) => RunPurpose::Answer,
            (None, Some(_)) => RunPurpose::TimeOut,
            (None, None) => RunPurpose::Other,
        }
    }

    fn plan(&self, _: &Graph) -> Result<RunInstructions, Failure> {
        let answers = Vec::from_iter(self.0.get("answer").map(|answer| (None, answer)));
        Ok(RunInstructions { input: self.0.get("input"), answers, ..RunInstructions::default() })
    }

    fn encoder<'a>(&'a self, _: &'a QueuedRun, _: &'a Graph) -> Box<dyn EventEncoder + 'a> {
        Box::new(CustomEvents)
    }
}

impl EventEncoder for CustomEvents {
    fn kinds(&self) -> Vec<EventKind> {
        vec![EventKind::Custom]
    }

    fn encode(&mut self, custom: &Event) -> Vec<StreamEvent> {
        vec![event("custom", custom.data.clone())]
    }

    fn finish(&mut self, _: &ThreadState) -> Vec<StreamEvent> {
        Vec::new()
    }
}

fn event(name: &str, data: Json) -> StreamEvent {
    StreamEvent { channel: None, name: name.to_owned(), data }
}

/// `ask` and `note` run side by side, and then `hold`, which waits to be cancelled if the input says so.
fn project() -> Project {
    Project::new(
        r#"name = "queued"
           start = ["ask", "note"]
           nodes = { ask.next = "hold", note = {}, hold = {} }
           [state]
           log = "append"
           asks = { reducer = "replace", default = false, scope = "run" }
           holds = { reducer = "replace", default = false, scope = "run" }"#,
        r#"export const ask = (state, ctx) => (state.asks ? { log: [ctx.interrupt("sure?")] } : {});
           export const note = (state) => (state.asks ? { log: [crypto.randomUUID()] } : {});
           export async function hold(state, ctx) {
             if (!state.holds) return;
             ctx.emit("holding");
             await new Promise((done) => setTimeout(done, 500_000));
           }"#,
    )
}

/// One lone server's queue, from its start to its stop.
struct Queue {
    runs: Runs,
    _catalog: Catalog,
}

impl Queue {
    async fn start(project: &Project, max_runs: usize) -> Self {
        let runtime = project.runtime();
        let catalog = runtime.catalog(Role::Sole).unwrap();
        let config = RunsConfig {
            graphs: vec![runtime],
            protocol: Arc::new(PlainProtocol),
            dispatcher: None,
            max_runs,
            closing: CancellationToken::new(),
            on_end: Box::new(|_| {}),
        };
        let runs = Runs::new(&catalog, config).unwrap();
        runs.recover().await.unwrap();
        Self { runs, _catalog: catalog }
    }

    async fn submit_to(&self, thread: RunThread, request: Value, is_streamed: bool) -> Result<Handle, RunError> {
        let request = Json::from(request);
        let decoded = Box::new(PlainRequest(request.clone()));
        self.runs.submit(NewRun { is_streamed, ..NewRun::new("queued".to_owned(), thread, request, decoded) }).await
    }

    async fn submit(&self, request: Value) -> Handle {
        let run = self.submit_to(RunThread::Named("t".to_owned()), request, true).await.unwrap();
        run.accepted().await.unwrap();
        run
    }

    /// Returns once the run is in its last step.
    async fn hold(&self, request: Value) -> Handle {
        let run = self.submit(request).await;
        let events = run.events(None).unwrap().take(2).map(|event| event.unwrap().event.name).collect::<Vec<_>>().await;
        assert_eq!(events, ["start", "custom"]);
        run
    }

    async fn result(&self, id: &str) -> Value {
        if let Some(run) = self.runs.find("t", id).await.unwrap() {
            run.closed().await.unwrap();
        }
        json!(self.runs.records().result("t", id).unwrap())
    }

    /// Oldest first.
    fn stages(&self) -> Vec<Stage> {
        let records = self.runs.records();
        let ids = records.ids("t", &[], 1_000, 0).unwrap();
        ids.iter().rev().map(|id| records.get("t", id).unwrap().unwrap().stage).collect()
    }
}

type Handle = Arc<dyn RunHandle>;

fn holding() -> Value {
    json!({ "input": { "holds": true } })
}

fn logging(entry: impl Into<Value>) -> Value {
    json!({ "input": { "log": [entry.into()] } })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_says_why() {
    let project = project();
    let queue = Queue::start(&project, 2).await;
    let existing = || RunThread::Existing("t".to_owned());
    assert!(matches!(queue.submit_to(existing(), holding(), false).await, Err(RunError::NoThread(_))));
    assert!(matches!(queue.submit_to(RunThread::New, json!({}), false).await, Err(RunError::NeedsInput)));
    queue.hold(holding()).await;
    let impatient = json!({ "on_busy": "refuse" });
    assert!(matches!(queue.submit_to(existing(), impatient, false).await, Err(RunError::ThreadBusy(_))));
    let queued = queue.submit(logging(1)).await;
    assert!(matches!(queue.submit_to(existing(), holding(), false).await, Err(RunError::Full { in_flight: 2, .. })));
    assert_eq!(queue.runs.stop().await.unwrap(), 2);
    assert!(matches!(queued.result().await, Err(RunError::Postponed)));
    assert!(matches!(queue.submit_to(existing(), holding(), false).await, Err(RunError::Stopping)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporary_thread_goes_however_its_run_ends() {
    let project = project();
    let queue = Queue::start(&project, 8).await;
    for (request, result) in [(logging(1), json!([1])), (json!({ "input": { "unknown": 1 } }), json!("input"))] {
        for is_streamed in [false, true] {
            let run = queue.submit_to(RunThread::Temporary, request.clone(), is_streamed).await.unwrap();
            assert_eq!(json!(run.result().await.unwrap()), result);
        }
    }
    assert_eq!(["threads", "runs", "checkpoints"].map(|table| project.database.count(table)), [0, 0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_rolled_back_in_the_queue_does_not_spoil_the_rollback_of_the_one_ahead() {
    let project = project();
    let queue = Queue::start(&project, 8).await;
    let paused = queue.submit(json!({ "input": { "asks": true, "holds": true } })).await.result().await.unwrap();
    let before = rollback::stored_rows(&project);
    let resumed = queue.hold(json!({ "answer": "yes" })).await;
    for run in [queue.submit(logging(1)).await, resumed] {
        assert_eq!(queue.runs.cancel(&[run], CancelMode::RollBack).await.unwrap(), 1);
    }
    assert_eq!(rollback::stored_rows(&project), before);

    queue.hold(json!({ "answer": "no" })).await;
    let last = queue.submit(json!({ "input": { "log": [2] }, "on_busy": "roll back" })).await;
    assert_eq!(json!(last.result().await.unwrap()), json!([json!(paused)[0], 2]));
    assert_eq!(queue.runs.cancel(&[last], CancelMode::RollBack).await.unwrap(), 0, "it is too late");
    assert_eq!(queue.stages(), [Stage::Finished; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn clean_stops_keep_the_queue_in_order_and_are_not_counted_as_crashes() {
    let project = project();
    let mut queue = Queue::start(&project, 64).await;
    let held = queue.hold(holding()).await.run().id.clone();
    let unreadable = queue.submit(json!({ "unreadable": true })).await.run().id.clone();
    let mut last = String::new();
    for number in 0..8 {
        last.clone_from(&queue.submit(logging(number)).await.run().id);
        assert_eq!(queue.runs.stop().await.unwrap(), number + 3);
        assert_eq!(project.database.count("runs WHERE attempts > 0"), 0);
        drop(queue);
        queue = Queue::start(&project, 64).await;
        let events = queue.runs.find("t", &held).await.unwrap().unwrap().events(None).unwrap();
        assert_eq!(events.take(2).count().await, 2);
    }
    let held = queue.runs.find("t", &held).await.unwrap();
    queue.runs.cancel(held.as_slice(), CancelMode::Stop).await.unwrap();
    assert_eq!(queue.result(&last).await, json!([0, 1, 2, 3, 4, 5, 6, 7]));
    assert_eq!(queue.result(&unreadable).await, "input");
    assert_eq!(queue.stages()[..3], [Stage::Cancelled, Stage::Failed, Stage::Finished]);
}
