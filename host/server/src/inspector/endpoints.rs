//! What the page reads. `inspector/src/types.ts` describes the same JSON.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use osier::catalog::{Order, Search, Standing};
use osier::{Explained, Failure, Interrupt};
use serde::{Deserialize, Serialize};

use super::outline::Outline;
use crate::api::Shared;
use crate::error::Result;
use crate::reads::Reads;
use crate::request::QueryParams;
use crate::wire::Reply;

const MAX_THREADS: u32 = 200;
const MAX_WRITES: usize = 200;

#[derive(Deserialize)]
pub struct ThreadsParams {
    graph: Option<String>,
    status: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Deserialize)]
pub struct StateAtParams {
    graph: String,
    thread: String,
    checkpoint: Option<String>,
}

#[derive(Deserialize)]
pub struct StepsParams {
    graph: String,
    thread: String,
    around: Option<String>,
}

#[derive(Deserialize)]
pub struct ExplainParams {
    graph: String,
    thread: String,
    key: String,
}

#[derive(Serialize)]
struct Threads<'a> {
    total: i64,
    threads: Vec<Summary<'a>>,
}

#[derive(Serialize)]
struct Summary<'a> {
    thread: &'a str,
    graph: &'a Option<String>,
    status: &'a str,
    updated: i64,
    interrupts: &'a [Interrupt],
    error: &'a Option<Failure>,
}

#[derive(Serialize)]
struct LatestWrites<'a> {
    total: usize,
    /// Newest first.
    writes: Vec<&'a Explained>,
}

pub async fn graphs(State(app): Shared) -> Response {
    Reply(Vec::from_iter(app.graphs().iter().map(|runtime| Outline::new(runtime.graph())))).into_response()
}

pub async fn threads(
    State(app): Shared,
    State(reads): State<Reads>,
    QueryParams(params): QueryParams<ThreadsParams>,
) -> Result<Response> {
    let standings = match params.status.as_deref() {
        None => Vec::new(),
        Some("done") => vec![Standing::Done],
        Some("paused") => vec![Standing::Paused],
        Some("running") => vec![Standing::Running],
        Some("failed") => vec![Standing::Failed, Standing::Cancelled],
        Some(_) => return Err(crate::error::ApiError::invalid("`status` is `running`, `paused`, `failed` or `done`")),
    };
    let graphs = match &params.graph {
        Some(name) => vec![app.graph(name)?],
        None => app.graphs(),
    };
    let search = Search {
        graphs: graphs.iter().map(|runtime| runtime.graph().name.clone()).collect(),
        standings,
        order: Order::Updated,
        limit: params.limit.unwrap_or(MAX_THREADS).min(MAX_THREADS),
        offset: params.offset.unwrap_or(0),
        ..Search::default()
    };
    reads
        .reply(move |app, out| {
            let found = app.catalog.search(&search)?;
            let threads = found.iter().map(|it| Summary {
                thread: &it.name,
                graph: &it.graph,
                status: if it.has_begun { it.standing.name() } else { "new" },
                updated: it.updated,
                interrupts: &it.interrupts,
                error: &it.error,
            });
            out.write(&Threads { total: app.catalog.count(&search)?, threads: threads.collect() })
        })
        .await
}

pub async fn state(State(reads): State<Reads>, QueryParams(params): QueryParams<StateAtParams>) -> Result<Response> {
    reads
        .reply(move |app, out| {
            let runtime = app.graph(&params.graph)?;
            match &params.checkpoint {
                Some(checkpoint) => out.write(&runtime.state_at(&params.thread, checkpoint)?),
                None => out.write(&runtime.state(&params.thread)?),
            }
        })
        .await
}

pub async fn steps(State(reads): State<Reads>, QueryParams(params): QueryParams<StepsParams>) -> Result<Response> {
    reads
        .reply(move |app, out| out.write(&app.graph(&params.graph)?.steps(&params.thread, params.around.as_deref())?))
        .await
}

pub async fn explain(State(reads): State<Reads>, QueryParams(params): QueryParams<ExplainParams>) -> Result<Response> {
    reads
        .reply(move |app, out| {
            let writes = app.graph(&params.graph)?.explain(&params.thread, &params.key)?;
            out.write(&LatestWrites { total: writes.len(), writes: writes.iter().rev().take(MAX_WRITES).collect() })
        })
        .await
}
