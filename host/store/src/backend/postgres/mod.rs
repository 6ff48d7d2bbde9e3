//! The store as the schema `osier` of a Postgres database.

mod address;
mod connect;
mod connection;
mod listener;
mod parameters;
mod passfile;
mod pool;
mod schema;
mod tls;
mod value;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use address::Address;
use connection::{Checkout, PostgresConnection};
use deadpool::managed::{Object, PoolError};
use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;
use pool::{Connector, Pool};
use tokio::runtime::Runtime;
use tokio_postgres::error::{Severity, SqlState};
use tokio_util::sync::CancellationToken;

use super::{Backend, Connection, Owner, Signals, StoreError, StoreErrorKind, values};

const POOL_SIZE: usize = 8;
/// How long a database that has been reached may be down, as in a restart, before what waits for it fails.
const MAX_OUTAGE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Drives every connection's socket, so that a caller needs no runtime and may wait on any thread.
static SOCKETS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("osier-postgres").enable_all().build()
});

pub(crate) struct Postgres {
    address: Arc<Address>,
    sockets: &'static Runtime,
    pool: Pool,
    signals: Signals,
    down_since: Mutex<Option<Instant>>,
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self, Failure> {
        let store = Self::connect(url)?;
        let mut first = store.try_take_connection(None)?;
        wait(store.sockets, schema::migrate(&mut first.client, store.name()))?;
        Ok(store)
    }

    /// Fails if no store has been made in the database, and makes none.
    pub fn check_exists(url: &str) -> Result<(), Failure> {
        let store = Self::connect(url)?;
        let first = store.try_take_connection(None)?;
        if wait(store.sockets, schema::is_empty(&first.client, store.name()))? {
            return Err(FailureKind::Input.because(format!("there is no store at {}", store.name())));
        }
        Ok(())
    }

    /// Whether opening the store would change its format. This leaves it as it is.
    pub fn needs_upgrade(url: &str) -> Result<bool, Failure> {
        let store = Self::connect(url)?;
        let first = store.try_take_connection(None)?;
        Ok(wait(store.sockets, schema::needs_upgrade(&first.client, store.name()))?)
    }

    fn connect(url: &str) -> Result<Self, Failure> {
        let address = Arc::new(Address::parse(url, &|name| std::env::var(name).ok())?);
        let sockets = SOCKETS.as_ref().map_err(|error| address.unreachable(&error.to_string()))?;
        let unused = Mutex::new(wait(sockets, address.connect_unpooled_pair())?.into());
        let pool = Pool::builder(Connector { address: address.clone(), unused }).max_size(POOL_SIZE).build();
        let pool = pool.map_err(|error| address.unreachable(&error.to_string()))?;

        let listened = address.clone();
        let signals = Signals::new(move |channel: &'static str, waiters| {
            let mut task = tokio::task::JoinSet::new();
            task.spawn_on(listener::listen(listened.clone(), channel, waiters), sockets.handle());
            task
        });
        Ok(Self { address, sockets, pool, signals, down_since: Mutex::default() })
    }

    /// Waits out an outage of up to [`MAX_OUTAGE`].
    fn take_connection(&self, cancel: Option<&CancellationToken>) -> Result<Object<Connector>, StoreError> {
        loop {
            let error = match self.try_take_connection(cancel) {
                Ok(connection) => {
                    *self.down_since.lock() = None;
                    return Ok(connection);
                }
                Err(error) if error.kind != StoreErrorKind::Unreachable => return Err(error),
                Err(error) => error,
            };
            let down_since = *self.down_since.lock().get_or_insert_with(|| {
                tracing::warn!("{}; trying again", error.failure.message);
                Instant::now()
            });
            if down_since.elapsed() > MAX_OUTAGE {
                return Err(error);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn try_take_connection(&self, cancel: Option<&CancellationToken>) -> Result<Object<Connector>, StoreError> {
        match wait_unless_cancelled(self.sockets, cancel, self.pool.get())? {
            Ok(connection) => Ok(connection),
            Err(PoolError::Backend(error)) => Err(error),
            Err(error) => Err(self.address.unreachable(&format!("{error:?}"))),
        }
    }
}

impl Backend for Postgres {
    fn name(&self) -> &str {
        &self.address.name
    }

    fn reader(&self, cancel: Option<&CancellationToken>) -> Result<Box<dyn Connection>, StoreError> {
        let checkout = Checkout::Pooled(self.take_connection(cancel)?);
        Ok(Box::new(PostgresConnection::new(self, checkout, cancel.cloned())))
    }

    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, StoreError> {
        let checkout = Checkout::Detached(Object::take(self.take_connection(None)?));
        let connection = PostgresConnection::new(self, checkout, None);
        // A process that freezes within a transaction must not keep its threads locked.
        connection.send("SET idle_in_transaction_session_timeout = '10s'", &[])?;
        // This also waits for any earlier connection of this owner to end, so its last commit has succeeded or failed.
        connection.send("SELECT pg_advisory_lock(?)", values![owner.0])?;
        connection.settle()?;
        Ok(Box::new(connection))
    }

    /// The space is kept for later writes. `VACUUM FULL` would give it back, but stops every run while it works.
    fn shrink(&self, thorough: bool) -> Result<(), StoreError> {
        if thorough {
            let sql = "VACUUM (SKIP_LOCKED) checkpoints, snapshots, notes, cache, files, memory";
            self.reader(None)?.execute(sql, &[])?;
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn signals(&self) -> Option<Signals> {
        Some(self.signals.clone())
    }
}

/// Blocks this thread until `future` is done. Unlike tokio's `block_on`, it may be called from a task.
fn wait<T>(sockets: &Runtime, future: impl Future<Output = T>) -> T {
    let _context = sockets.enter();
    futures::executor::block_on(tokio::task::unconstrained(future))
}

fn wait_unless_cancelled<T>(
    sockets: &Runtime,
    cancel: Option<&CancellationToken>,
    future: impl Future<Output = T>,
) -> Result<T, StoreError> {
    let Some(cancel) = cancel else { return Ok(wait(sockets, future)) };
    let outcome = wait(sockets, cancel.run_until_cancelled(future));
    outcome.ok_or_else(|| FailureKind::Cancelled.because("the read was stopped, since its caller has gone").into())
}

/// The library's own text is only a heading, such as "db error", so its cause is added.
fn describe(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {source}"),
        None => error.to_string(),
    }
}

fn classify(store: &str, error: &tokio_postgres::Error) -> StoreError {
    let Some(error) = error.as_db_error() else {
        return StoreError::new(
            StoreErrorKind::ConnectionLost,
            format!("the store {store} failed: {}", describe(error)),
        );
    };
    let kind = if matches!(error.parsed_severity(), Some(Severity::Fatal | Severity::Panic)) {
        StoreErrorKind::ConnectionLost
    } else if [SqlState::T_R_DEADLOCK_DETECTED, SqlState::UNIQUE_VIOLATION].contains(error.code()) {
        StoreErrorKind::Conflict
    } else {
        StoreErrorKind::Rejected
    };
    // The error's detail is left out, since it quotes rows.
    StoreError::new(kind, format!("the store {store} failed: {}", error.message()))
}
