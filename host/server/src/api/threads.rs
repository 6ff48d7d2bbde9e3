//! Making, finding, labelling, copying and deleting threads.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use osier::catalog::{Order, Search, check_name};
use osier::{FailureKind, Json, Status, ThreadSummary};
use osier_runs::CancelMode;
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::reads::{Reads, ReplyWriter};
use crate::request::field::{one_or_many, optional_list};
use crate::request::{JsonBody, Page, QueryParams};
use crate::users::Caller;
use crate::wire::thread::{Metadata, WireThread, WireThreadStatus};
use crate::wire::ttl::{TtlRequest, WireTtl};
use crate::wire::{Reply, SortOrder, is_selected};

const MAX_FILTERS: usize = 32;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CreateThread {
    thread_id: Option<String>,
    if_exists: Option<IfExists>,
    ttl: Option<TtlRequest>,
    metadata: Metadata,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum IfExists {
    Raise,
    DoNothing,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PatchThread {
    metadata: Metadata,
    ttl: Option<TtlRequest>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GetThread {
    /// Names with commas between, of which `ttl` is known.
    include: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ThreadSearch {
    metadata: Metadata,
    status: Option<WireThreadStatus>,
    #[serde(deserialize_with = "optional_list")]
    ids: Option<Vec<String>>,
    limit: Option<u32>,
    offset: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    select: Vec<String>,
    sort_by: Option<SortBy>,
    sort_order: Option<SortOrder>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SortBy {
    CreatedAt,
    UpdatedAt,
    StateUpdatedAt,
    ThreadId,
    Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ThreadFilter {
    metadata: Metadata,
    status: Option<WireThreadStatus>,
    #[serde(deserialize_with = "optional_list")]
    ids: Option<Vec<String>>,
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
    match app.catalog.create(&name, caller.user(), graph, Json::of(&metadata), ttl).await {
        Ok(()) => {}
        Err(failure) if failure.kind != FailureKind::Input => return Err(failure.into()),
        Err(_) if request.if_exists == Some(IfExists::DoNothing) && reads.may_use(&caller, &name).await? => {}
        Err(name_is_taken) => return Err(ApiError::conflict(name_is_taken)),
    }
    reply_with_thread(&app, &reads, caller, name, false).await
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
        let ttl = if with_ttl { ttl_of(app, &thread)? } else { None };
        write_thread(app, &thread, has_run, ttl, &[], out)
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
    JsonBody(request): JsonBody<PatchThread>,
) -> Result<Response> {
    let (graph, metadata) = request.metadata.split_graph()?;
    let ttl = request.ttl.map(TtlRequest::checked).transpose()?;
    app.catalog.label(&reads.thread(&caller, &name).await?, graph, Json::of(&metadata), ttl).await?;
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

pub async fn delete(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    if !reads.may_use(&caller, &name).await? {
        return Err(ApiError::no_thread(&name));
    }
    // Cancelling writes to the store too.
    let room = app.catalog.store().make_room();
    let mut runs = app.runs.in_flight(&name).await?;
    // One that a full disk has failed is over, and is only waiting to record that.
    runs.retain(|run| !run.is_over());
    app.runs.cancel(&runs, CancelMode::Stop).await?;
    app.catalog.delete(&reads.thread(&caller, &name).await?).await?;
    if room.is_some() {
        reads.load(|app| Ok(app.catalog.store().shrink(false)?)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn search(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<ThreadSearch>,
) -> Result<impl IntoResponse> {
    let ThreadSearch { metadata, status, ids, limit, offset, select, sort_by, sort_order } = request;
    let page = Page::new(limit, offset, 10)?;
    let order = match sort_by {
        None | Some(SortBy::CreatedAt) => Order::Created,
        Some(SortBy::UpdatedAt | SortBy::StateUpdatedAt) => Order::Updated,
        Some(SortBy::ThreadId) => Order::Name,
        Some(SortBy::Status) => Order::Status,
    };
    let search = Search {
        order,
        ascending: sort_order == Some(SortOrder::Asc),
        limit: page.limit,
        offset: page.offset,
        ..to_search(&app, &caller, ThreadFilter { metadata, status, ids })?
    };
    let keys = reads.load(move |app| Ok(app.catalog.search(&search)?)).await?;
    let next_page = page.next_header(keys.len());
    let list = reads.list(0, move |app, first, out| {
        out.write_threads(app, &keys, first, |thread, out| {
            write_thread(app, thread, app.runs.is_busy_blocking(&thread.thread)?, None, &select, out)
        })
    });
    Ok((next_page, list.await?))
}

pub async fn count(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(filter): JsonBody<ThreadFilter>,
) -> Result<Reply<i64>> {
    let search = to_search(&app, &caller, filter)?;
    reads.load(move |app| Ok(Reply(app.catalog.count(&search)?))).await
}

fn to_search(app: &App, caller: &Caller, filter: ThreadFilter) -> Result<Search> {
    let (graph, metadata) = filter.metadata.split_graph()?;
    if metadata.len() > MAX_FILTERS {
        return Err(ApiError::invalid(format!("a search has at most {MAX_FILTERS} entries of `metadata`")));
    }
    let status = filter.status.map(|status| match status {
        WireThreadStatus::Idle => Status::Done,
        WireThreadStatus::Busy => Status::Running,
        WireThreadStatus::Interrupted => Status::Paused,
        WireThreadStatus::Error => Status::Failed,
    });
    let unassigned = graph.is_none();
    let graphs = match graph {
        Some(graph) => vec![graph],
        None => app.graphs().iter().map(|runtime| runtime.graph().name.clone()).collect(),
    };
    let metadata = metadata.into_iter().collect();
    let cancelled_as = Status::Paused;
    let user = caller.user().map(str::to_owned);
    Ok(Search { user, graphs, unassigned, names: filter.ids, status, cancelled_as, metadata, ..Search::default() })
}

fn write_thread(
    app: &App,
    thread: &ThreadSummary,
    has_run: bool,
    ttl: Option<WireTtl>,
    select: &[String],
    out: &mut ReplyWriter,
) -> Result<()> {
    let mut values = None;
    if is_selected("values", select)
        && let Some(runtime) = app.graph_of(thread)?
    {
        match runtime.state(&thread.thread) {
            Ok(state) => values = Some(state.state),
            // It has been deleted since it was listed.
            Err(error) if error.failure().kind == FailureKind::Input => {}
            Err(error) => return Err(error.into()),
        }
    }
    let mut wire = WireThread::new(thread, has_run, values.as_ref());
    wire.ttl = ttl;
    out.write_selected(&wire, select)
}
