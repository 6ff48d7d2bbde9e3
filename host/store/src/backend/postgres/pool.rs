//! The pool of connections to one database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use super::address::Address;
use super::connect::Connected;
use crate::backend::StoreError;

/// - Every query has an index that gives its rows in order. With a wrong estimate, as when a plan was cached while its
///   table was small, the planner would read the whole table, or sort a whole range for each page.
/// - The keepalives free the locks of a machine that has vanished. The timeout frees the snapshot of a frozen process.
const SETTINGS: &str = "SET search_path = osier;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashagg = off;
    SET max_parallel_workers_per_gather = 0; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET idle_in_transaction_session_timeout = '5min';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Pool = deadpool::managed::Pool<Connector>;

/// Makes the pool's connections.
pub(super) struct Connector {
    pub address: Arc<Address>,
    /// Those that were made to check for a pooler. They are used first.
    pub unused: Mutex<Vec<Connected>>,
}

/// A connection that has its settings, and a cache of prepared statements.
pub(super) struct PreparedClient {
    pub client: ClientWrapper,
    address: Arc<Address>,
    driver: AbortHandle,
    is_abandoned: AtomicBool,
}

impl Manager for Connector {
    type Type = PreparedClient;
    type Error = StoreError;

    async fn create(&self) -> Result<PreparedClient, StoreError> {
        let address = self.address.clone();
        let unused = self.unused.lock().pop();
        let Connected { client, driver, .. } = match unused {
            Some(connected) if !connected.client.is_closed() => connected,
            _ => address.connect(None).await?,
        };
        address.in_time(client.batch_execute(SETTINGS)).await.map_err(|problem| address.unreachable(&problem))?;
        Ok(PreparedClient {
            address,
            driver: driver.abort_handle(),
            client: ClientWrapper::new(client, driver),
            is_abandoned: AtomicBool::new(false),
        })
    }

    async fn recycle(&self, prepared: &mut PreparedClient, _: &Metrics) -> RecycleResult<StoreError> {
        if prepared.is_abandoned() || prepared.client.is_closed() {
            return Err(RecycleError::message("it is closed"));
        }
        Ok(())
    }
}

impl PreparedClient {
    /// Has the server stop the statement that is running, and closes the connection. It is not used again, since the
    /// request to stop may arrive late and hit another statement.
    pub fn abandon(&self, sockets: &Runtime) {
        if self.is_abandoned.swap(true, Ordering::Relaxed) {
            return;
        }
        let token = self.client.cancel_token();
        let address = self.address.clone();
        let driver = self.driver.clone();
        sockets.spawn(async move {
            if let Err(problem) = address.in_time(token.cancel_query(address.tls.clone())).await {
                tracing::debug!("a statement was not cancelled: {problem}");
            }
            driver.abort();
        });
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }
}
