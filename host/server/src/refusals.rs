//! Logging and counting the requests that are turned away.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;

use crate::users::Caller;

/// How many requests this process has answered with each status.
pub static REFUSALS: [(u16, AtomicU64); 4] =
    [(401, AtomicU64::new(0)), (403, AtomicU64::new(0)), (413, AtomicU64::new(0)), (429, AtomicU64::new(0))];

/// An extension of a refusal that says why, in words that quote nothing of the request.
#[derive(Clone)]
pub struct Reason(pub String);

/// Logs the route and not the URL, so nothing that a stranger wrote reaches the log.
pub async fn record(route: Option<MatchedPath>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let status = response.status().as_u16();
    if let Some((_, count)) = REFUSALS.iter().find(|(refusal, _)| *refusal == status) {
        count.fetch_add(1, Ordering::Relaxed);
        let route = route.as_ref().map(MatchedPath::as_str);
        let user = response.extensions().get().and_then(Caller::user);
        let reason = response.extensions().get().map(|Reason(reason)| reason);
        tracing::warn!(status, route, user, reason, "a request was refused");
    }
    response
}
