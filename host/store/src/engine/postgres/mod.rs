//! The store as the schema `osier` of a Postgres database.

mod address;
mod connection;
mod listener;
mod schema;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use address::Address;
use connection::PostgresConnection;
use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use osier_graph::Failure;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;

use super::{Connection, Done, Engine, Fault, Owner, Signals, Trouble, values};

const POOL_SIZE: usize = 8;
/// How long a database that has been reached may be away, as in a restart, before what waits for it fails.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// - Every query has an index made for it, which a plan that was cached while its table was empty would pass by.
/// - The keepalives free the locks of a machine that has vanished, and the timeout the snapshot of a frozen process.
const SETTINGS: &str = "SET search_path = osier; SET enable_seqscan = off; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET idle_in_transaction_session_timeout = '5min';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Drives every connection's socket, so that a caller needs no runtime and may wait on any thread.
static SOCKETS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("osier-postgres").enable_all().build()
});

pub(super) struct Postgres {
    name: Arc<str>,
    sockets: &'static Runtime,
    pool: Pool,
    signals: Signals,
    away_since: Mutex<Option<Instant>>,
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self, Failure> {
        let address = Address::parse(url)?;
        let name: Arc<str> = address.name().into();
        let sockets = SOCKETS.as_ref().map_err(|error| unreachable(&name, error))?;
        let set_up = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        });
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let pool = Pool::builder(manager).max_size(POOL_SIZE).post_create(set_up);
        let pool = pool.runtime(deadpool_postgres::Runtime::Tokio1).create_timeout(Some(address.timeout())).build();
        let pool = pool.map_err(|error| unreachable(&name, &error))?;
        let signals = Signals::new(move |channel: &'static str, waiters| {
            let mut task = tokio::task::JoinSet::new();
            task.spawn_on(listener::listen(address.clone(), channel, waiters), sockets.handle());
            task
        });
        let mut first = wait(sockets, pool.get()).map_err(|error| unreachable(&name, cause(&error)))?;
        wait(sockets, schema::migrate(&mut first, &name))?;
        Ok(Self { name, sockets, pool, signals, away_since: Mutex::default() })
    }

    fn connect(&self) -> Result<Object, Fault> {
        loop {
            let error = match wait(self.sockets, self.pool.get()) {
                Ok(client) => {
                    *self.away_since.lock() = None;
                    return Ok(client);
                }
                Err(error) => error,
            };
            if self.away_since.lock().get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(unreachable(&self.name, cause(&error)));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

impl Engine for Postgres {
    fn name(&self) -> &str {
        &self.name
    }

    fn reader(&self) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(PostgresConnection::new(self, self.connect()?.into())))
    }

    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, Fault> {
        let connection = PostgresConnection::new(self, Object::take(self.connect()?).into());
        // A process that freezes within a transaction must not keep its threads locked.
        connection.send("SET idle_in_transaction_session_timeout = '10s'", &[])?;
        // This also waits out any earlier connection of this owner, whose last commit is then decided.
        connection.send("SELECT pg_advisory_lock(?)", values![owner.0])?;
        connection.settle()?;
        Ok(Box::new(connection))
    }

    /// The space is kept for later writes. `VACUUM FULL` would give it back, but stops every run while it works.
    fn shrink(&self, thorough: bool) -> Done {
        if thorough {
            self.reader()?.any("VACUUM (SKIP_LOCKED) checkpoints, snapshots, notes, cache, files, memory", &[])?;
        }
        Ok(())
    }

    fn signals(&self) -> Option<Signals> {
        Some(self.signals.clone())
    }
}

/// Not tokio's `block_on`, which refuses to be called from a task.
fn wait<T>(sockets: &Runtime, future: impl Future<Output = T>) -> T {
    let _context = sockets.enter();
    futures::executor::block_on(tokio::task::unconstrained(future))
}

fn cause(error: &PoolError) -> &dyn std::error::Error {
    if let PoolError::Backend(error) = error { error } else { error }
}

/// The library's own text is only a heading, such as "db error".
fn describe(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}

fn unreachable(store: &str, error: &dyn std::error::Error) -> Fault {
    Fault::new(Trouble::Unreachable, format!("the store {store} cannot be reached: {}", describe(error)))
}

fn fault(store: &str, error: &tokio_postgres::Error) -> Fault {
    use tokio_postgres::error::Severity::{Fatal, Panic};
    let (trouble, message) = match error.as_db_error() {
        None => (Trouble::Lost, describe(error)),
        Some(error) if matches!(error.parsed_severity(), Some(Fatal | Panic)) => {
            (Trouble::Lost, error.message().into())
        }
        Some(error) if [SqlState::T_R_DEADLOCK_DETECTED, SqlState::UNIQUE_VIOLATION].contains(error.code()) => {
            (Trouble::Clash, error.message().into())
        }
        // Without the error's detail, which quotes rows.
        Some(error) => (Trouble::Refused, error.message().into()),
    };
    Fault::new(trouble, format!("the store {store} failed: {message}"))
}
