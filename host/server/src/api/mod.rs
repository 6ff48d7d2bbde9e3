//! The endpoints.

mod assistants;
mod batch;
mod commands;
mod crons;
mod follow;
mod graphs;
mod memory;
mod plugins;
pub mod runs;
mod state;
mod status;
mod thread_search;
mod thread_stream;
mod threads;

use std::sync::Arc;

use axum::extract::{FromRef, State};
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::ApiError;
use crate::mcp::{self, ModelAnswers};
use crate::openapi::{Object, about};
use crate::reads::Reads;
use crate::routes::Access::{Anyone, Operator, Users};
use crate::routes::{Endpoints, Routes};
use crate::users::discovery;
use crate::wire::assistant::WireAssistant;
use crate::wire::cron::{CronRequest, WireCron};
use crate::wire::graph::{Drawing, GraphSchemas, Subgraphs};
use crate::wire::protocol::command::CommandReply;
use crate::wire::run::{RunRequest, WireRun};
use crate::wire::state::WireState;
use crate::wire::thread::{WireStorage, WireThread};
use crate::wire::{EmptyObject, Reply};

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
        .get(
            discovery::SERVER_METADATA,
            Anyone,
            discovery::metadata,
            about("Find where to get a token").reply::<Object>(),
        )
        .get(
            discovery::MCP_METADATA,
            Anyone,
            discovery::metadata,
            about("Find where to get a token for MCP").reply::<Object>(),
        )
        .get("/info", Users, info, about("Describe the server").reply::<Object>())
        .post("/assistants", Users, assistants::create, about("Create an assistant").reply::<WireAssistant>())
        .patch(
            "/assistants/{assistant}",
            Users,
            assistants::patch,
            about("Make a new version").reply::<WireAssistant>(),
        )
        .delete("/assistants/{assistant}", Users, assistants::delete, about("Delete an assistant").no_content())
        .post(
            "/assistants/{assistant}/versions",
            Users,
            assistants::versions,
            about("List versions").reply::<Vec<WireAssistant>>(),
        )
        .post(
            "/assistants/{assistant}/latest",
            Users,
            assistants::set_latest,
            about("Choose the current version").reply::<WireAssistant>(),
        )
        .post("/assistants/search", Users, assistants::search, about("Search assistants").reply::<Vec<WireAssistant>>())
        .post("/assistants/count", Users, assistants::count, about("Count assistants").reply::<u64>())
        .get("/assistants/{assistant}", Users, assistants::get, about("Get an assistant").reply::<WireAssistant>())
        .get("/assistants/{assistant}/graph", Users, graphs::drawing, about("Draw its graph").reply::<Drawing>())
        .get(
            "/assistants/{assistant}/schemas",
            Users,
            graphs::schemas,
            about("Get its graph's schemas").reply::<GraphSchemas>(),
        )
        .get(
            "/assistants/{assistant}/subgraphs",
            Users,
            graphs::subgraphs,
            about("Get its subgraphs' schemas").reply::<Subgraphs>(),
        )
        .get(
            "/assistants/{assistant}/subgraphs/{namespace}",
            Users,
            graphs::subgraph,
            about("Get one subgraph's schemas").reply::<Subgraphs>(),
        )
        .post("/threads", Users, threads::create, about("Create a thread").reply::<WireThread>())
        .post("/threads/search", Users, thread_search::search, about("Search threads").reply::<Vec<WireThread>>())
        .post("/threads/count", Users, thread_search::count, about("Count threads").reply::<u64>())
        .post(
            "/threads/prune",
            Users,
            threads::prune,
            about("Prune or delete threads").reply::<threads::PrunedThreads>(),
        )
        .get("/threads/{thread}", Users, threads::get, about("Get a thread").reply::<WireThread>())
        .patch(
            "/threads/{thread}",
            Users,
            threads::patch,
            about("Set a thread's metadata or TTL").reply::<WireThread>(),
        )
        .delete("/threads/{thread}", Users, threads::delete, about("Delete a thread").no_content())
        .post("/threads/{thread}/copy", Users, threads::copy, about("Copy a thread").reply::<WireThread>())
        .get("/threads/{thread}/storage", Users, threads::storage, about("Measure a thread").reply::<WireStorage>())
        .patch("/threads/{thread}/state", Users, threads::patch, about("Set a thread's metadata").reply::<WireThread>())
        .get(
            "/threads/{thread}/history",
            Users,
            state::history_by_query,
            about("List past states").reply::<Vec<WireState>>(),
        )
        .get("/threads/{thread}/state", Users, state::latest, about("Get the latest state").reply::<WireState>())
        .post("/threads/{thread}/state", Users, state::update, about("Edit the state").reply::<state::Updated>())
        .post(
            "/threads/{thread}/state/checkpoint",
            Users,
            state::at_checkpoint,
            about("Get the state at a checkpoint").reply::<WireState>(),
        )
        .get(
            "/threads/{thread}/state/{checkpoint}",
            Users,
            state::at_id,
            about("Get the state at a checkpoint").reply::<WireState>(),
        )
        .post("/threads/{thread}/history", Users, state::history, about("List past states").reply::<Vec<WireState>>())
        .get("/threads/{thread}/stream", Users, thread_stream::join, about("Join a thread's stream").events())
        .post(
            "/threads/{thread}/stream/events",
            Users,
            thread_stream::subscribe,
            about("Subscribe to a thread's events").events(),
        )
        .post(
            "/threads/{thread}/commands",
            Users,
            commands::perform,
            about("Start a run, or answer a question").reply::<CommandReply>(),
        )
        .get("/threads/{thread}/runs", Users, runs::list, about("List runs").reply::<Vec<WireRun>>())
        .post(
            "/threads/{thread}/runs",
            Users,
            runs::create,
            about("Start a run").reply::<WireRun>().body::<RunRequest>(),
        )
        .post(
            "/threads/{thread}/runs/wait",
            Users,
            follow::wait,
            about("Run, and wait for the result").reply::<Object>().body::<RunRequest>(),
        )
        .post(
            "/threads/{thread}/runs/stream",
            Users,
            follow::stream,
            about("Run, and stream").events().body::<RunRequest>(),
        )
        .get("/threads/{thread}/runs/{run}", Users, runs::get, about("Get a run").reply::<WireRun>())
        .delete("/threads/{thread}/runs/{run}", Users, runs::delete, about("Delete a run").no_content())
        .post("/threads/{thread}/runs/{run}/cancel", Users, runs::cancel, about("Cancel a run").reply::<EmptyObject>())
        .get(
            "/threads/{thread}/runs/{run}/join",
            Users,
            follow::join,
            about("Wait for a run's result").reply::<Object>(),
        )
        .get("/threads/{thread}/runs/{run}/stream", Users, follow::join_stream, about("Join a run's stream").events())
        .post(
            "/runs",
            Users,
            runs::create,
            about("Start a run without a thread").reply::<WireRun>().body::<RunRequest>(),
        )
        .post(
            "/runs/wait",
            Users,
            follow::wait,
            about("Run without a thread, and wait").reply::<Object>().body::<RunRequest>(),
        )
        .post(
            "/runs/stream",
            Users,
            follow::stream,
            about("Run without a thread, and stream").events().body::<RunRequest>(),
        )
        .post("/runs/crons", Users, crons::create, about("Create a cron").reply::<WireCron>().body::<CronRequest>())
        .post(
            "/threads/{thread}/runs/crons",
            Users,
            crons::create,
            about("Create a cron on a thread").reply::<WireCron>().body::<CronRequest>(),
        )
        .post("/runs/crons/search", Users, crons::search, about("Search crons").reply::<Vec<WireCron>>())
        .post("/runs/crons/count", Users, crons::count, about("Count crons").reply::<u64>())
        .get("/runs/crons/{cron}", Users, crons::get, about("Get a cron").reply::<WireCron>())
        .patch(
            "/runs/crons/{cron}",
            Users,
            crons::patch,
            about("Change a cron").reply::<WireCron>().body::<CronRequest>(),
        )
        .delete("/runs/crons/{cron}", Users, crons::delete, about("Delete a cron").no_content())
        .post(
            "/runs/batch",
            Users,
            batch::create,
            about("Start several runs").reply::<Vec<WireRun>>().body::<Vec<RunRequest>>(),
        )
        .post("/runs/cancel", Users, runs::cancel_many, about("Cancel several runs").no_content())
        .get("/store/items", Users, memory::get, about("Get an item").reply::<Option<memory::WireItem>>())
        .put("/store/items", Users, memory::put, about("Put an item").no_content())
        .delete("/store/items", Users, memory::delete, about("Delete an item").no_content())
        .post("/store/items/search", Users, memory::search, about("Search items").reply::<memory::Items>())
        .post("/store/namespaces", Users, memory::namespaces, about("List namespaces").reply::<memory::Namespaces>())
        .get(
            "/osier/graphs/{graph}/nodes/{node}/versions",
            Operator,
            plugins::versions,
            about("List a node's plugins").reply::<Vec<Object>>(),
        )
        .post(
            "/osier/graphs/{graph}/nodes/{node}/versions",
            Operator,
            plugins::swap,
            about("Swap a node's plugin").reply::<Object>().body_of_type("application/octet-stream").body::<Object>(),
        )
        .post(
            "/osier/graphs/{graph}/nodes/{node}/dry-run",
            Operator,
            plugins::dry_run,
            about("Try a plugin on recent tasks")
                .reply::<Vec<Object>>()
                .body_of_type("application/octet-stream")
                .body::<Object>(),
        )
        .post(
            "/osier/graphs/{graph}/nodes/{node}/roll-back",
            Operator,
            plugins::roll_back,
            about("Go back to an earlier plugin").reply::<Object>(),
        )
        .post(
            "/osier/graphs/{graph}/revoke",
            Operator,
            plugins::revoke,
            about("Stop all use of a plugin").reply::<()>(),
        );
    let routes = mcp::add_routes(routes, app.clone(), reads.clone(), model_answers);
    finish(crate::inspector::add_routes(routes), ApiState { app, reads })
}

/// All that a worker serves.
pub fn status_router(app: Arc<App>) -> Endpoints {
    finish(status(), ApiState { reads: Reads::new(app.clone()), app })
}

fn status() -> Routes {
    Routes::default()
        .get("/ok", Anyone, status::ok, about("Check that the server is alive").reply::<Object>())
        .get(
            "/ready",
            Anyone,
            status::ready,
            about("Check that the server can take runs")
                .reply::<Object>()
                .or_reply::<Object>(StatusCode::SERVICE_UNAVAILABLE),
        )
        .get("/metrics", Operator, status::metrics, about("Get metrics").reply_of_type("application/openmetrics-text"))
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
