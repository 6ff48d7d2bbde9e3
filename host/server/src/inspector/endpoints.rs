//! What the page reads. `inspector/src/types.ts` describes the same JSON.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use osier::catalog::{Order, Search};
use osier::graph::Name;
use osier::{
    Attempt, Cause, Explained, Failure, HistoryEntry, HistoryPage, Interrupt, Json, Runtime, Status, ThreadSummary,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outline::Outline;
use crate::api::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::QueryParams;
use crate::users::Caller;
use crate::wire::Reply;

const MAX_THREADS: u32 = 200;
const MAX_WRITES: usize = 200;
const MAX_WRITE_BYTES: usize = 16 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct ThreadsParams {
    graph: Option<String>,
    #[schemars(with = "Option<String>")]
    status: Option<Status>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub struct StateAtParams {
    graph: String,
    thread: String,
    checkpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct StepsParams {
    graph: String,
    thread: String,
    around: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ExplainParams {
    graph: String,
    thread: String,
    key: String,
}

#[derive(Serialize)]
struct Total {
    total: i64,
}

#[derive(Serialize)]
struct ThreadRow<'a> {
    thread: &'a str,
    graph: &'a Option<String>,
    status: String,
    updated: i64,
    interrupts: &'a [Interrupt],
    error: &'a Option<Failure>,
}

#[derive(Serialize)]
struct Steps {
    head: String,
    steps: Vec<Step>,
    older: Option<String>,
}

#[derive(Serialize)]
struct Step {
    checkpoint: String,
    /// `None` for a subgraph's first checkpoint.
    parent: Option<String>,
    outer: Option<String>,
    step: u64,
    cause: Cause,
    path: Vec<Name>,
    time: i64,
    writes: Vec<Attempt>,
    next: Vec<Name>,
    waiting: Vec<Name>,
    attempts: Vec<Attempt>,
}

#[derive(Serialize)]
struct Writes<'a> {
    total: usize,
    /// Newest first.
    writes: Vec<&'a Explained>,
}

pub async fn graphs(caller: Caller, State(app): Shared) -> Response {
    Reply(Vec::from_iter(app.graphs().iter().map(|runtime| Outline::new(runtime.graph(), caller.user().is_none()))))
        .into_response()
}

pub async fn threads(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    QueryParams(params): QueryParams<ThreadsParams>,
) -> Result<Response> {
    let graphs = match &params.graph {
        Some(name) => vec![app.graph(name)?],
        None => app.graphs(),
    };
    let search = Search {
        user: caller.user().map(str::to_owned),
        graphs: graphs.iter().map(|runtime| runtime.graph().name.clone()).collect(),
        status: params.status,
        cancelled_as: Status::Failed,
        or_asking: params.status == Some(Status::Paused),
        order: Order::Updated,
        limit: params.limit.unwrap_or(MAX_THREADS).min(MAX_THREADS),
        offset: params.offset.unwrap_or(0),
        ..Search::default()
    };
    let (total, keys) = reads.load(move |app| Ok((app.catalog.count(&search)?, app.catalog.search(&search)?))).await?;
    reads
        .list_field(&Json::of(&Total { total }), "threads", 0, move |app, first, out| {
            out.write_threads(app, &keys, first, |thread, out| out.write(&ThreadRow::from(thread)))
        })
        .await
}

pub async fn state(
    caller: Caller,
    State(reads): State<Reads>,
    QueryParams(params): QueryParams<StateAtParams>,
) -> Result<Response> {
    reads
        .reply(move |app, out| {
            let runtime = graph_with(app, &caller, &params.graph, &params.thread)?;
            match &params.checkpoint {
                Some(checkpoint) => out.write(&runtime.state_at(&params.thread, checkpoint)?),
                None => out.write(&runtime.state(&params.thread)?),
            }
        })
        .await
}

pub async fn steps(
    caller: Caller,
    State(reads): State<Reads>,
    QueryParams(params): QueryParams<StepsParams>,
) -> Result<Response> {
    reads
        .reply(move |app, out| {
            let HistoryPage { head, entries, older } = graph_with(app, &caller, &params.graph, &params.thread)?
                .history_page(&params.thread, params.around.as_deref())?;
            out.write(&Steps { head, steps: entries.into_iter().map(Step::from).collect(), older })
        })
        .await
}

pub async fn explain(
    caller: Caller,
    State(reads): State<Reads>,
    QueryParams(params): QueryParams<ExplainParams>,
) -> Result<Response> {
    reads
        .reply(move |app, out| {
            let runtime = graph_with(app, &caller, &params.graph, &params.thread)?;
            let latest = runtime.explain_latest(&params.thread, &params.key, MAX_WRITES, MAX_WRITE_BYTES)?;
            out.write(&Writes { total: latest.total, writes: latest.writes.iter().rev().collect() })
        })
        .await
}

/// The graph in which to read `thread`, if that is the caller's to see.
fn graph_with(app: &App, caller: &Caller, graph: &str, thread: &str) -> Result<Runtime> {
    let runtime = app.graph(graph)?;
    if app.may_use(caller, thread)? { Ok(runtime) } else { Err(ApiError::no_thread(thread)) }
}

impl<'a> From<&'a ThreadSummary> for ThreadRow<'a> {
    fn from(summary: &'a ThreadSummary) -> Self {
        let status = if !summary.has_begun() {
            "new".to_owned()
        } else if summary.is_cancelled() {
            "cancelled".to_owned()
        } else {
            summary.status.to_string()
        };
        let ThreadSummary { thread, graph, updated, interrupts, error, .. } = summary;
        Self { thread, graph, status, updated: *updated, interrupts, error }
    }
}

impl From<HistoryEntry> for Step {
    fn from(entry: HistoryEntry) -> Self {
        let HistoryEntry {
            checkpoint, parent, step, writes, next, cause, path, time, outer, waiting, attempts, ..
        } = entry;
        let parent = parent.filter(|parent| Some(parent) != outer.as_ref());
        let writes = writes.into_iter().map(Attempt::from).collect();
        Self { checkpoint, parent, outer, step, cause, path, time, writes, next, waiting, attempts }
    }
}
