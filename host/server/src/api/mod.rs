//! The endpoints.

mod assistants;
mod follow;
mod memory;
mod plugins;
pub mod runs;
mod state;
mod threads;

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRef, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::{ApiError, Result};
use crate::mcp::{self, ModelAnswers};
use crate::reads::Reads;
use crate::wire::Reply;

pub type Shared = State<Arc<App>>;

/// A handler takes either part as its `State`.
#[derive(Clone)]
pub struct ApiState {
    app: Arc<App>,
    reads: Reads,
}

impl FromRef<ApiState> for Arc<App> {
    fn from_ref(state: &ApiState) -> Self {
        state.app.clone()
    }
}

impl FromRef<ApiState> for Reads {
    fn from_ref(state: &ApiState) -> Self {
        state.reads.clone()
    }
}

pub fn router(app: Arc<App>, model_answers: ModelAnswers) -> Router {
    let reads = Reads::new(app.clone());
    let router = status()
        .route("/info", get(info))
        .route("/assistants/search", post(assistants::search))
        .route("/assistants/count", post(assistants::count))
        .route("/assistants/{graph}", get(assistants::get))
        .route("/assistants/{graph}/graph", get(assistants::drawing))
        .route("/assistants/{graph}/schemas", get(assistants::schemas))
        .route("/assistants/{graph}/subgraphs", get(assistants::subgraphs))
        .route("/assistants/{graph}/subgraphs/{namespace}", get(assistants::subgraph))
        .route("/threads", post(threads::create))
        .route("/threads/search", post(threads::search))
        .route("/threads/count", post(threads::count))
        .route("/threads/{thread}", get(threads::get).patch(threads::patch).delete(threads::delete))
        .route("/threads/{thread}/copy", post(threads::copy))
        .route("/threads/{thread}/state", get(state::latest).post(state::update))
        .route("/threads/{thread}/state/checkpoint", post(state::at_checkpoint))
        .route("/threads/{thread}/state/{checkpoint}", get(state::at_id))
        .route("/threads/{thread}/history", post(state::history))
        .route("/threads/{thread}/runs", get(runs::list).post(runs::create))
        .route("/threads/{thread}/runs/wait", post(follow::wait))
        .route("/threads/{thread}/runs/stream", post(follow::stream))
        .route("/threads/{thread}/runs/{run}", get(runs::get).delete(runs::delete))
        .route("/threads/{thread}/runs/{run}/cancel", post(runs::cancel))
        .route("/threads/{thread}/runs/{run}/join", get(follow::join))
        .route("/threads/{thread}/runs/{run}/stream", get(follow::join_stream))
        .route("/runs", post(runs::create))
        .route("/runs/wait", post(follow::wait))
        .route("/runs/stream", post(follow::stream))
        .route("/runs/cancel", post(runs::cancel_many))
        .route("/store/items", get(memory::get).put(memory::put).delete(memory::delete))
        .route("/store/items/search", post(memory::search))
        .route("/store/namespaces", post(memory::namespaces))
        .route("/osier/graphs/{graph}/nodes/{node}/versions", get(plugins::versions).post(plugins::swap))
        .route("/osier/graphs/{graph}/nodes/{node}/dry-run", post(plugins::dry_run))
        .route("/osier/graphs/{graph}/nodes/{node}/roll-back", post(plugins::roll_back))
        .route("/osier/graphs/{graph}/revoke", post(plugins::revoke))
        .merge(mcp::router(app.clone(), reads.clone(), model_answers))
        .merge(crate::inspector::router());
    finish(router, ApiState { app, reads })
}

/// All that a worker serves.
pub fn status_router(app: Arc<App>) -> Router {
    finish(status(), ApiState { reads: Reads::new(app.clone()), app })
}

fn status() -> Router<ApiState> {
    Router::new().route("/ok", get(async || Reply(json!({"ok": true})))).route("/metrics", get(metrics))
}

fn finish(router: Router<ApiState>, state: ApiState) -> Router {
    router
        .fallback(async |method, uri| unsupported(StatusCode::NOT_FOUND, &method, &uri))
        .method_not_allowed_fallback(async |method, uri| unsupported(StatusCode::METHOD_NOT_ALLOWED, &method, &uri))
        .with_state(state)
}

fn unsupported(status: StatusCode, method: &Method, uri: &Uri) -> ApiError {
    ApiError { status, ..ApiError::unsupported(format!("{method} {:.300}", uri.path())) }
}

async fn info() -> Reply<Value> {
    Reply(json!({
        "name": "osier",
        "version": env!("CARGO_PKG_VERSION"),
        "flags": {"assistants": true, "crons": false, "langsmith": false},
        "host": {"kind": "self-hosted"},
    }))
}

async fn metrics(State(app): Shared) -> Result<impl IntoResponse> {
    let text = app.metrics.text(app.runs.count().await?).map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
