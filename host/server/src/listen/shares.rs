//! Shares a server's connections between its users.
//!
//! A connection counts for a user from the start of their request to the end of its reply. An idle one counts for
//! nobody, since a new one can replace it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use osier::graph::{Holding, Shares, Tenant};
use parking_lot::Mutex;

use super::connection::TrackedBody;
use crate::error::ApiError;
use crate::users::Caller;

type BusyConnections = Arc<Mutex<Shares>>;

struct BusyConnection {
    all: BusyConnections,
    tenant: Tenant,
}

/// Goes inside the guard, which names the caller.
pub(super) fn share_between_users(router: Router, max_connections: usize) -> Router {
    let busy = Arc::new(Mutex::new(Shares::new(max_connections)));
    router.layer(middleware::from_fn_with_state(busy, count_connection))
}

async fn count_connection(State(busy): State<BusyConnections>, request: Request, next: Next) -> Response {
    let Some(Caller::User { name, .. }) = request.extensions().get() else { return next.run(request).await };
    let Some(connection) = BusyConnection::new(busy, Tenant { user: Some(name.clone()), ..Tenant::default() }) else {
        let detail = "you have your share of this server's connections open; close a stream, or try again soon";
        return ([(header::CONNECTION, "close")], ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail)).into_response();
    };
    next.run(request).await.map(|body| Body::new(TrackedBody { body, _in_progress: connection }))
}

impl BusyConnection {
    fn new(all: BusyConnections, tenant: Tenant) -> Option<Self> {
        let mut shares = all.lock();
        // A connection belongs to no graph, so its user keeps both reserves.
        let user = shares.holding(&tenant).user;
        if !shares.allows(Holding { graph: user, user }, 1) {
            return None;
        }
        shares.add(&tenant, 1);
        drop(shares);
        Some(Self { all, tenant })
    }
}

impl Drop for BusyConnection {
    fn drop(&mut self) {
        self.all.lock().remove(&self.tenant, 1);
    }
}
