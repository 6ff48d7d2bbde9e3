//! The endpoints.

mod assistants;
mod crons;
mod follow;
mod memory;
mod plugins;
pub mod runs;
mod state;
mod status;
mod threads;

use std::sync::Arc;

use axum::extract::{FromRef, State};
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::ApiError;
use crate::mcp::{self, ModelAnswers};
use crate::reads::Reads;
use crate::routes::Access::{Anyone, Operator, Users};
use crate::routes::{Endpoints, Routes};
use crate::users::discovery;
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

pub fn router(app: Arc<App>, model_answers: ModelAnswers) -> Endpoints {
    let reads = Reads::new(app.clone());
    let routes = status()
        .get(discovery::SERVER_METADATA, Anyone, discovery::metadata)
        .get(discovery::MCP_METADATA, Anyone, discovery::metadata)
        .get("/info", Users, info)
        .post("/assistants/search", Users, assistants::search)
        .post("/assistants/count", Users, assistants::count)
        .get("/assistants/{graph}", Users, assistants::get)
        .get("/assistants/{graph}/graph", Users, assistants::drawing)
        .get("/assistants/{graph}/schemas", Users, assistants::schemas)
        .get("/assistants/{graph}/subgraphs", Users, assistants::subgraphs)
        .get("/assistants/{graph}/subgraphs/{namespace}", Users, assistants::subgraph)
        .post("/threads", Users, threads::create)
        .post("/threads/search", Users, threads::search)
        .post("/threads/count", Users, threads::count)
        .get("/threads/{thread}", Users, threads::get)
        .patch("/threads/{thread}", Users, threads::patch)
        .delete("/threads/{thread}", Users, threads::delete)
        .post("/threads/{thread}/copy", Users, threads::copy)
        .get("/threads/{thread}/state", Users, state::latest)
        .post("/threads/{thread}/state", Users, state::update)
        .post("/threads/{thread}/state/checkpoint", Users, state::at_checkpoint)
        .get("/threads/{thread}/state/{checkpoint}", Users, state::at_id)
        .post("/threads/{thread}/history", Users, state::history)
        .get("/threads/{thread}/runs", Users, runs::list)
        .post("/threads/{thread}/runs", Users, runs::create)
        .post("/threads/{thread}/runs/wait", Users, follow::wait)
        .post("/threads/{thread}/runs/stream", Users, follow::stream)
        .get("/threads/{thread}/runs/{run}", Users, runs::get)
        .delete("/threads/{thread}/runs/{run}", Users, runs::delete)
        .post("/threads/{thread}/runs/{run}/cancel", Users, runs::cancel)
        .get("/threads/{thread}/runs/{run}/join", Users, follow::join)
        .get("/threads/{thread}/runs/{run}/stream", Users, follow::join_stream)
        .post("/runs", Users, runs::create)
        .post("/runs/wait", Users, follow::wait)
        .post("/runs/stream", Users, follow::stream)
        .post("/runs/crons", Users, crons::create)
        .post("/threads/{thread}/runs/crons", Users, crons::create)
        .post("/runs/crons/search", Users, crons::search)
        .post("/runs/crons/count", Users, crons::count)
        .get("/runs/crons/{cron}", Users, crons::get)
        .patch("/runs/crons/{cron}", Users, crons::patch)
        .delete("/runs/crons/{cron}", Users, crons::delete)
        .post("/runs/cancel", Users, runs::cancel_many)
        .get("/store/items", Users, memory::get)
        .put("/store/items", Users, memory::put)
        .delete("/store/items", Users, memory::delete)
        .post("/store/items/search", Users, memory::search)
        .post("/store/namespaces", Users, memory::namespaces)
        .get("/osier/graphs/{graph}/nodes/{node}/versions", Operator, plugins::versions)
        .post("/osier/graphs/{graph}/nodes/{node}/versions", Operator, plugins::swap)
        .post("/osier/graphs/{graph}/nodes/{node}/dry-run", Operator, plugins::dry_run)
        .post("/osier/graphs/{graph}/nodes/{node}/roll-back", Operator, plugins::roll_back)
        .post("/osier/graphs/{graph}/revoke", Operator, plugins::revoke);
    let routes = mcp::add_routes(routes, app.clone(), reads.clone(), model_answers);
    finish(crate::inspector::add_routes(routes), ApiState { app, reads })
}

/// All that a worker serves.
pub fn status_router(app: Arc<App>) -> Endpoints {
    finish(status(), ApiState { reads: Reads::new(app.clone()), app })
}

fn status() -> Routes {
    Routes::default().get("/ok", Anyone, status::ok).get("/ready", Anyone, status::ready).get(
        "/metrics",
        Operator,
        status::metrics,
    )
}

fn finish(routes: Routes, state: ApiState) -> Endpoints {
    routes.finish(|router| {
        router
            .fallback(async |method, uri| unsupported(StatusCode::NOT_FOUND, &method, &uri))
            .method_not_allowed_fallback(async |method, uri| unsupported(StatusCode::METHOD_NOT_ALLOWED, &method, &uri))
            .with_state(state)
    })
}

fn unsupported(status: StatusCode, method: &Method, uri: &Uri) -> ApiError {
    ApiError { status, ..ApiError::unsupported(format!("{method} {:.300}", uri.path())) }
}

async fn info() -> Reply<Value> {
    Reply(json!({
        "name": "osier",
        "version": env!("CARGO_PKG_VERSION"),
        "flags": {"assistants": true, "crons": true, "langsmith": false},
        "host": {"kind": "self-hosted"},
    }))
}
