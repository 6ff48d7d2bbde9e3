//! Accepting connections and speaking HTTP/1.1 on them, for a server or a worker's status port.
//!
//! No client can hold a connection for ever or keep others out. Every wait on a client has a timeout, and the number
//! of connections is bounded. At the bound, a new connection replaces the one that has been idle longest.

mod connection;
mod shares;
mod socket;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use connection::PendingReply;
use connection::{ConnectionSettings, Connections};
use osier::{CancellationToken, Failure, FailureKind};
use tokio::net::TcpListener;

use crate::guard::Guard;
use crate::routes::Endpoints;
use crate::users::TokenVerifier;
use crate::{Config, request};

/// Connections beyond those that runs account for: other requests, and idle ones.
const SPARE_CONNECTIONS: usize = 2_048;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    guard: Guard,
    max_connections: usize,
    timeouts: Timeouts,
}

#[derive(Clone, Copy)]
struct Timeouts {
    /// For the headers of a connection's first request.
    first_request: Duration,
    /// From the end of one reply to the end of the next request's headers.
    idle: Duration,
    /// For a request's body to go on.
    body: Duration,
    /// For the client to take more of a reply.
    write: Duration,
}

const TIMEOUTS: Timeouts = Timeouts {
    first_request: Duration::from_secs(10),
    // Longer than the 60 seconds for which load balancers usually keep a connection, so that they close it first.
    idle: Duration::from_secs(75),
    body: Duration::from_secs(10),
    write: Duration::from_secs(30),
};

impl Listener {
    pub async fn bind(config: &Config) -> Result<Self, Failure> {
        let Config { host, port, .. } = config;
        let unusable = |error| FailureKind::Input.because(format!("cannot listen on {host}, port {port}: {error}"));
        let addresses: Vec<_> = tokio::net::lookup_host((&**host, *port)).await.map_err(unusable)?.collect();
        let users = match &config.users {
            Some(users) => Some(TokenVerifier::open(users).await?),
            None => None,
        };
        let guard = Guard::new(config.api_key.as_deref(), users, &config.allowed_origins, &addresses)?;
        let socket = TcpListener::bind(&addresses[..]).await.map_err(unusable)?;
        let address = socket.local_addr().map_err(unusable)?;
        Ok(Self { socket, address, guard, max_connections: max_connections(config.max_runs), timeouts: TIMEOUTS })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `endpoints` behind the guard until `closing` is cancelled, and then until the replies in progress end.
    pub async fn serve(self, endpoints: Endpoints, closing: CancellationToken) {
        let Endpoints { router, table } = endpoints;
        let Self { socket, guard, max_connections, timeouts, .. } = self;
        let guard = Arc::new(guard);
        let router = shares::share_between_users(request::with_checks(router, timeouts.body), max_connections);
        let router = guard.protect(router, table);
        let router = router.layer(axum::middleware::from_fn(crate::refusals::record));
        let endpoint = Arc::new(ConnectionSettings { router, timeouts, closing: closing.clone() });
        let connections = Arc::new(Connections::new(max_connections));
        closing.run_until_cancelled(accept(socket, &connections, &endpoint)).await;
        connections.all_closed().await;
    }
}

async fn accept(socket: TcpListener, connections: &Arc<Connections>, endpoint: &Arc<ConnectionSettings>) {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => {
                let slot = connections.take_slot().await;
                tokio::spawn(slot.serve(stream, endpoint.clone()));
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset) => {
                tracing::debug!(%error, "a client left before its connection was accepted");
            }
            // Most likely the process is out of file descriptors, which passes when something closes.
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted; trying again");
                connections.evict_longest_idle();
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// Two for each run in flight and some to spare, but half of the file descriptors stay for the store and for tasks.
fn max_connections(max_runs: usize) -> usize {
    let wanted = max_runs.saturating_mul(2).saturating_add(SPARE_CONNECTIONS);
    match rlimit::Resource::NOFILE.get_soft() {
        Ok(descriptors) => wanted.min(usize::try_from(descriptors / 2).unwrap_or(usize::MAX)),
        Err(error) => {
            tracing::warn!(%error, "the limit on file descriptors could not be read");
            wanted
        }
    }
}
