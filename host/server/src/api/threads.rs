//! Making, getting, labelling, copying, pruning and deleting threads.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use osier::catalog::check_name;
use osier::graph::Expiry;
use osier::{FailureKind, Json, Runtime, ThreadSummary, Update, Values};
use osier_runs::CancelMode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::reads::{Reads, ReplyWriter};
use crate::request::field::{Unsupported, one_or_many, or_default};
use crate::request::{JsonBody, QueryParams, header};
use crate::users::Caller;
use crate::wire::IfExists;
use crate::wire::Reply;
use crate::wire::edit::{Superstep, to_updates};
use crate::wire::thread::{Metadata, WireStorage, WireThread};
use crate::wire::ttl::{TtlRequest, WireTtl};

const MAX_PRUNED_THREADS: usize = 1_000;
/// Threads that are pruned together share commits.
const PRUNED_AT_ONCE: usize = 8;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CreateThread {
    thread_id: Option<String>,
    if_exists: Option<IfExists>,
    ttl: Option<TtlRequest>,
    metadata: Metadata,
    /// The steps that the thread begins with. They need a `graph_id` in its `metadata`.
    #[serde(deserialize_with = "or_default")]
    supersteps: Vec<Superstep>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PatchThread {
    metadata: Metadata,
    ttl: Option<TtlRequest>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GetThread {
    /// Names with commas between, of which `ttl` is known.
    include: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct PruneThreads {
    #[serde(deserialize_with = "one_or_many")]
    thread_ids: Vec<String>,
    /// `delete`, which is the default, or `keep_latest`.
    #[schemars(with = "Option<String>")]
    strategy: Option<Expiry>,
    /// The command line's word. Left out as an unknown field, it would have the threads deleted.
    #[serde(default, rename = "keep")]
    _keep: Unsupported,
}

#[derive(Serialize, JsonSchema)]
pub struct PrunedThreads {
    /// It leaves out the threads that do not exist and, with `keep_latest`, those that have a run.
    pruned_count: usize,
}

pub async fn create(
    caller: Caller,
    State(app): Shared,
    reads: State<Reads>,
    JsonBody(request): JsonBody<CreateThread>,
) -> Result<Response> {
    let name = request.thread_id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
    let (graph, metadata) = request.metadata.split_graph()?;
    check_name(&name)?;
    let ttl = request.ttl.map(TtlRequest::checked).transpose()?;
    let mut history = None;
    if !request.supersteps.is_empty() {
        let no_graph = || ApiError::invalid("`supersteps` need a `graph_id` in the thread's `metadata`");
        let runtime = app.graph(graph.as_ref().ok_or_else(no_graph)?)?;
        let updates = to_updates(runtime.graph(), &name, &request.supersteps)?;
        history = Some((runtime, updates));
    }
    match app.catalog.create(&name, caller.user(), graph, Json::of(&metadata), ttl).await {
        Ok(()) => {
            if let Some((runtime, updates)) = history {
                // Spawned, so that a client that leaves does not leave half a history.
                let writing =
                    write_history(app.clone(), reads.0.clone(), caller.clone(), name.clone(), runtime, updates);
                tokio::spawn(writing).await.map_err(ApiError::internal)??;
            }
        }
        Err(failure) if failure.kind != FailureKind::Input => return Err(failure.into()),
        Err(_) if request.if_exists == Some(IfExists::DoNothing) && reads.may_use(&caller, &name).await? => {}
        Err(name_is_taken) => return Err(ApiError::conflict(name_is_taken)),
    }
    reply_with_thread(&app, &reads, caller, name, false).await
}

/// Makes `updates` on a new thread. If one is refused, the thread is deleted.
async fn write_history(
    app: Arc<App>,
    reads: Reads,
    caller: Caller,
    name: String,
    runtime: Runtime,
    updates: Vec<Update>,
) -> Result<()> {
    for (index, update) in updates.into_iter().enumerate() {
        let update = if index == 0 { update.or_create(caller.user()) } else { update };
        if let Err(error) = runtime.update(update).await {
            delete_thread(&app, &reads, &caller, &name).await?;
            let error = ApiError::from(error);
            return Err(ApiError::new(error.status, format!("one of the `supersteps` was refused: {}", error.detail)));
        }
    }
    Ok(())
}

pub async fn get(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(name): Path<String>,
    QueryParams(query): QueryParams<GetThread>,
) -> Result<Response> {
    reply_with_thread(&app, &reads, caller, name, query.include.split(',').any(|field| field.trim() == "ttl")).await
}

async fn reply_with_thread(app: &App, reads: &Reads, caller: Caller, name: String, with_ttl: bool) -> Result<Response> {
    // Asked before the state is read, so that a thread that shows as idle has the state that its last run left.
    let has_run = app.runs.is_busy(&name).await?;
    let write = move |app: &App, out: &mut ReplyWriter| {
        let thread = app.thread(&caller, &name)?;
        let values = values_of(app, &thread)?;
        let mut wire = WireThread::new(&thread, has_run, values.as_ref());
        wire.ttl = if with_ttl { ttl_of(app, &thread)? } else { None };
        out.write(&wire)
    };
    reads.reply(write).await
}

/// The thread's own TTL, or else its graph's.
fn ttl_of(app: &App, thread: &ThreadSummary) -> Result<Option<WireTtl>> {
    let of_graph = || app.graph(thread.graph.as_ref()?).ok()?.graph().retention.ttl;
    Ok(app.catalog.own_ttl(&thread.thread)?.or_else(of_graph).map(|ttl| WireTtl::new(ttl, thread.updated)))
}

pub async fn patch(
    caller: Caller,
    State(app): Shared,
    reads: State<Reads>,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<PatchThread>,
) -> Result<Response> {
    let (graph, metadata) = request.metadata.split_graph()?;
    let ttl = request.ttl.map(TtlRequest::checked).transpose()?;
    app.catalog.label(&reads.thread(&caller, &name).await?, graph, Json::of(&metadata), ttl).await?;
    if header(&headers, "prefer")? == Some("return=minimal") {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    reply_with_thread(&app, &reads, caller, name, false).await
}

pub async fn copy(
    caller: Caller,
    State(app): Shared,
    reads: State<Reads>,
    Path(name): Path<String>,
) -> Result<Response> {
    let copy = uuid::Uuid::now_v7().to_string();
    app.catalog.copy(&reads.thread(&caller, &name).await?, &copy).await?;
    reply_with_thread(&app, &reads, caller, copy, false).await
}

pub async fn storage(caller: Caller, State(reads): State<Reads>, Path(name): Path<String>) -> Result<Response> {
    reads
        .reply(move |app, out| out.write(&WireStorage::new(&name, app.catalog.size(&app.thread(&caller, &name)?)?)))
        .await
}

pub async fn delete(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    delete_thread(&app, &reads, &caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn prune(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<PruneThreads>,
) -> Result<Reply<PrunedThreads>> {
    if request.thread_ids.len() > MAX_PRUNED_THREADS {
        return Err(ApiError::invalid(format!("`thread_ids` is past the limit of {MAX_PRUNED_THREADS} items")));
    }
    request.thread_ids.iter().try_for_each(|name| check_name(name))?;
    let names = BTreeSet::from_iter(request.thread_ids);
    let strategy = request.strategy.unwrap_or_default();
    let pruning = Vec::from_iter(names.iter().map(|name| prune_thread(&app, &reads, &caller, name, strategy)));
    let outcomes: Vec<_> = stream::iter(pruning).buffer_unordered(PRUNED_AT_ONCE).try_collect().await?;
    Ok(Reply(PrunedThreads { pruned_count: outcomes.into_iter().filter(|is_pruned| *is_pruned).count() }))
}

/// False if there is no such thread, or it is in use.
async fn prune_thread(app: &App, reads: &Reads, caller: &Caller, name: &str, strategy: Expiry) -> Result<bool> {
    let outcome = match strategy {
        Expiry::Delete => delete_thread(app, reads, caller, name).await,
        Expiry::KeepLatest => keep_latest(app, reads, caller, name).await,
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.status, StatusCode::NOT_FOUND | StatusCode::CONFLICT) => Ok(false),
        Err(error) => Err(error),
    }
}

async fn keep_latest(app: &App, reads: &Reads, caller: &Caller, name: &str) -> Result<()> {
    let thread = reads.thread(caller, name).await?;
    if app.runs.is_busy(name).await? {
        return Err(ApiError::conflict(format!("thread `{name}` has a run")));
    }
    if let Some(runtime) = app.graph_of(&thread)? {
        runtime.prune_thread(name, NonZeroUsize::MIN).await?;
    }
    Ok(())
}

async fn delete_thread(app: &App, reads: &Reads, caller: &Caller, name: &str) -> Result<()> {
    if !reads.may_use(caller, name).await? {
        return Err(ApiError::no_thread(name));
    }
    // Cancelling writes to the store too.
    let room = app.catalog.store().make_room();
    let mut runs = app.runs.in_flight(name).await?;
    // One that a full disk has failed is over, and is only waiting to record that.
    runs.retain(|run| !run.is_over());
    app.runs.cancel(&runs, CancelMode::Stop).await?;
    app.catalog.delete(&reads.thread(caller, name).await?).await?;
    if room.is_some() {
        reads.load(|app| Ok(app.catalog.store().shrink(false)?)).await?;
    }
    Ok(())
}

/// The thread's state, if it has any.
pub(super) fn values_of(app: &App, thread: &ThreadSummary) -> Result<Option<Values>> {
    let Some(runtime) = app.graph_of(thread)? else { return Ok(None) };
    match runtime.state(&thread.thread) {
        Ok(state) => Ok(Some(state.state)),
        // It has been deleted since it was listed.
        Err(error) if error.failure().kind == FailureKind::Input => Ok(None),
        Err(error) => Err(error.into()),
    }
}
