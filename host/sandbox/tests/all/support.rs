use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use osier_graph::{Blob, Code, Digest, Failure, Grants, Json, Limits, MemoryItem, MemoryQuery, MemoryWrite, Usage};
use osier_sandbox::{Host, JournalEntry, LiveEvent, Options, Plugin, ReadError, Sandbox, Task, TaskOutcome};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

/// Starts a call, and does not wait for it.
pub const BEGIN: &str = "(call $begin (local.get 0) (local.get 1))";
/// Makes a call, and returns its reply.
pub const CALL: &str = "(call $begin (local.get 0) (local.get 1)) (call $finish)";
/// A variable that Cargo sets, and its value, to stand for a secret.
pub const SECRET: (&str, &str) = ("${CARGO_PKG_NAME}", env!("CARGO_PKG_NAME"));

/// A sandbox, and one task to run in it as often as a test likes.
pub struct Bench {
    pub sandbox: Sandbox,
    pub folder: TempDir,
    pub run: Arc<Run>,
    pub grants: Grants,
    pub limits: Limits,
}

/// A run whose one state key is not settled yet.
#[derive(Default)]
pub struct Run {
    pub journal: Mutex<Vec<JournalEntry>>,
    pub events: Mutex<Vec<LiveEvent>>,
    pub memory: Mutex<Vec<MemoryWrite>>,
    pub usage: Mutex<Usage>,
    pub is_early: bool,
    /// How long each event keeps the guest's thread off the processor.
    pub stall: Duration,
}

impl Bench {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let sandbox =
            Sandbox::new(Options { cache_dir: folder.path().into(), compiler: None, max_memory: Some(8 << 30) })
                .unwrap();
        let sandbox = sandbox.with_capabilities(osier_capabilities::built_in(sandbox.worker()));
        Self { sandbox, folder, run: Arc::default(), grants: Grants::default(), limits: Limits::default() }
    }

    pub fn save(&self, bytes: &[u8]) -> Code {
        let digest = Digest::of(bytes);
        let path = self.folder.path().join(digest.hex());
        std::fs::write(&path, bytes).unwrap();
        Code { component: Blob { digest, path }, script: None }
    }

    pub fn code(&self, fields: &str, body: &str) -> Code {
        let text = include_str!("node.wat").replace(";; FIELDS", fields).replace(";; BODY", body);
        self.save(&wat::parse_str(text).unwrap())
    }

    pub async fn plugin(&self, body: &str) -> Plugin {
        self.sandbox.load(&self.code("", body)).await.unwrap()
    }

    pub fn task(&self, function: &str, input: &Value) -> Task {
        Task {
            function: function.into(),
            input: Json::of(input),
            config: Json::empty_object(),
            context: Json::empty_object(),
            grants: Arc::new(self.grants.clone()),
            limits: self.limits,
            tenant: osier_graph::Tenant::default(),
            journal: self.run.journal.lock().clone(),
            host: self.run.clone(),
        }
    }

    pub async fn run(&self, body: &str, function: &str, input: &Value) -> TaskOutcome {
        self.sandbox.run(&self.plugin(body).await, self.task(function, input)).await
    }

    /// Forgets the journal, so that the next run is of a new task.
    pub fn new_task(&self) {
        self.run.journal.lock().clear();
    }

    /// All that was stored or shown.
    pub fn traces(&self) -> String {
        format!("{} {:?}", Json::of(&*self.run.journal.lock()), self.run.events.lock())
    }
}

#[track_caller]
pub fn done(outcome: TaskOutcome) -> Value {
    let TaskOutcome::Done { delta, .. } = outcome else { panic!("not done: {outcome:?}") };
    delta.to().unwrap()
}

/// The failure, as `kind: message`.
#[track_caller]
pub fn failed(outcome: TaskOutcome) -> String {
    let TaskOutcome::Failed(failure) = outcome else { panic!("not failed: {outcome:?}") };
    format!("{}: {failure}", failure.kind)
}

/// Serves `app` on loopback until the test ends, and returns its origin.
pub async fn serve(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    origin
}

#[async_trait]
impl Host for Run {
    fn keys(&self) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, _: &str) -> Result<Option<String>, ReadError> {
        Err(ReadError::Blocked)
    }

    fn tail(&self, _: &str, _: u32) -> Result<String, ReadError> {
        Err(ReadError::Blocked)
    }

    fn count(&self, _: &str) -> Result<u32, ReadError> {
        Err(ReadError::Blocked)
    }

    fn choose(&self, _: &str, _: Option<Json>) -> Result<(), Failure> {
        Ok(())
    }

    fn emit(&self, event: LiveEvent) {
        std::thread::sleep(self.stall);
        self.events.lock().push(event);
    }

    fn is_current(&self) -> bool {
        !self.is_early
    }

    fn record(&self, entries: Vec<JournalEntry>) {
        self.journal.lock().extend(entries);
    }

    async fn flush(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn charge_model_call(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn used(&self, usage: Usage) {
        *self.usage.lock() += usage;
    }

    async fn recall(&self, query: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        let writes = self.memory.lock().clone().into_iter().filter(|write| write.namespace == query.namespace);
        let item = |MemoryWrite { namespace, key, value, .. }| {
            Some(MemoryItem { namespace, key, value: value?, created: 0, updated: 0, score: None })
        };
        Ok(writes.filter_map(item).collect())
    }

    fn remember(&self, write: MemoryWrite, entries: Vec<JournalEntry>) {
        self.memory.lock().push(write);
        self.record(entries);
    }
}
