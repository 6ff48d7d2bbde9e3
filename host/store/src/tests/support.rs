//! Stores to test on, and short ways to write and read them.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

pub use futures::executor::block_on;
use osier_graph::schedule::{TaskHash, TaskId};
use osier_graph::{Failure, Json, MemoryWrite};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::spy::{Spied, Spy};
use crate::backend::{self, Backend, Connection, Value};
use crate::{Lease, Location, Op, RunEnd, ScopeId, ScopedTaskId, Store, TaskEvent, Thread};

pub const GRAPH: &str = "graph";

pub struct TestStore {
    pub store: Store,
    pub spy: Arc<Spy>,
    pub location: Location,
    /// The database without the spy.
    backend: Arc<dyn Backend>,
    _folder: Option<TempDir>,
    _server: Option<Arc<PostgresServer>>,
}

struct PostgresServer {
    folder: TempDir,
    /// Without a database's name.
    url: String,
}

/// Runs `test` on each kind of store that a second process could open too.
pub fn on_durable_stores(test: impl Fn(&TestStore)) {
    test(&TestStore::file());
    test(&TestStore::postgres());
}

pub fn on_all_stores(test: impl Fn(&TestStore)) {
    test(&TestStore::memory());
    on_durable_stores(test);
}

impl TestStore {
    pub fn memory() -> Self {
        Self::at(Location::Memory)
    }

    pub fn file() -> Self {
        let folder = TempDir::new().unwrap();
        let mut store = Self::at(folder.path().join("store.db").into());
        store._folder = Some(folder);
        store
    }

    pub fn postgres() -> Self {
        let server = PostgresServer::shared();
        let name = format!("test_{:x}", backend::random());
        postgres("client", server.folder.path(), &["createdb", &name]);
        let mut store = Self::at(format!("{}{name}", server.url).into());
        store._server = Some(server);
        store
    }

    fn at(location: Location) -> Self {
        let backend = backend::open(&location).unwrap();
        println!("on {}", backend.name());
        let spy = Arc::<Spy>::default();
        let store = Store::on(Arc::new(Spied { inner: backend.clone(), spy: spy.clone() }));
        Self { store, spy, location, backend, _folder: None, _server: None }
    }

    /// The same database, as another process would have it.
    pub fn open_again(&self) -> Store {
        Store::open(&self.location).unwrap()
    }

    pub fn connection(&self) -> Box<dyn Connection> {
        self.backend.reader(None).unwrap()
    }

    #[track_caller]
    pub fn execute(&self, sql: &str, values: &[Value<'_>]) {
        self.connection().execute(sql, values).unwrap();
    }

    /// The first column of each row.
    #[track_caller]
    pub fn texts(&self, sql: &str) -> Vec<String> {
        self.connection().rows(sql, &[], |row| row.text(0)).unwrap()
    }

    #[track_caller]
    pub fn thread(&self, name: &str) -> Thread {
        self.store.read(|reader| reader.thread(GRAPH, name)).unwrap().unwrap()
    }

    /// The words of the journal entries that a thread has, in the order in which they were stored.
    pub fn journal(&self, name: &str) -> Vec<String> {
        let sql = format!(
            "SELECT body FROM notes WHERE is_result = 0 AND thread = (SELECT key FROM threads WHERE name = '{name}')
             ORDER BY seq"
        );
        let word = |body: &String| Json::parse(body).unwrap().get("journal").unwrap().string().unwrap();
        self.texts(&sql).iter().map(word).collect()
    }

    /// Runs `work` while the writer is held up in a commit, so that all that it queues is written as one group.
    pub fn while_writer_is_busy(&self, work: impl FnOnce()) {
        let (has_begun, begun) = mpsc::channel();
        let (finish, may_finish) = mpsc::channel();
        self.spy.on_next_commit(move |connection| {
            has_begun.send(()).unwrap();
            may_finish.recv().unwrap();
            connection.commit()
        });
        let blocker = self.store.threadless_lease().unwrap();
        blocker.write([remember("blocker", "key", Json::null())]);
        begun.recv().unwrap();
        self.spy.statements.lock().clear();
        work();
        finish.send(()).unwrap();
    }
}

impl PostgresServer {
    /// Tests that overlap share a server, and the last of them stops it.
    fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<PostgresServer>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock();
        if let Some(server) = running.upgrade() {
            return server;
        }
        let folder = TempDir::new().unwrap();
        let url = postgres("start", folder.path(), &["fsync=off"]).trim().strip_suffix("postgres").unwrap().to_owned();
        let server = Arc::new(Self { folder, url });
        *running = Arc::downgrade(&server);
        server
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        postgres("stop", self.folder.path(), &["immediate"]);
    }
}

fn postgres(verb: &str, folder: &Path, args: &[&str]) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/postgres");
    let output = Command::new(script).arg(verb).arg(folder).args(args).output().unwrap();
    assert!(output.status.success(), "{verb}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Leases a new thread, and commits the claim.
pub fn begin(store: &Store, name: &str) -> Lease {
    let lease = store.lease(&Thread::new(GRAPH, name)).unwrap();
    lease.write([]);
    block_on(lease.flush()).unwrap();
    lease
}

/// Commits one journal entry.
pub fn write(lease: &Lease, word: &str) -> Result<(), Failure> {
    lease.write([journal_entry(word)]);
    block_on(lease.flush())
}

pub fn finish(lease: &Lease) -> Result<(), Failure> {
    block_on(lease.release(Vec::new(), Some(RunEnd::default())))
}

pub fn task_of_step(step_index: u64) -> ScopedTaskId {
    ScopedTaskId { scope: ScopeId(1), task: TaskId { step_index, hash: TaskHash(7) } }
}

pub fn journal_entry(word: &str) -> Op {
    Op::TaskEvent(task_of_step(0), TaskEvent::Journal(Json::of(word)))
}

pub fn remember(namespace: &str, key: &str, value: Json) -> Op {
    Op::Remember(MemoryWrite {
        namespace: namespace.to_owned(),
        key: key.to_owned(),
        value: Some(value),
        ..MemoryWrite::default()
    })
}

#[track_caller]
pub fn eventually(what: &str, condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
