//! Searching and counting threads.
//!
//! The store has indexes for every filter but `values`. For that one, each state that the others leave is loaded.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use osier::catalog::{Order, Search, ThreadKey};
use osier::{Json, Status};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Shared;
use super::threads::values_of;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::field::{one_or_many, optional_list};
use crate::request::{JsonBody, Page};
use crate::users::Caller;
use crate::wire::extract::Extract;
use crate::wire::messages::WireValues;
use crate::wire::thread::{Metadata, WireThread, WireThreadStatus};
use crate::wire::values_filter::ValuesFilter;
use crate::wire::{Reply, SortOrder, is_selected};

const MAX_FILTERS: usize = 32;
/// The most states that one search by `values` loads.
const MAX_SCANNED_THREADS: usize = 10_000;
/// How many of those one read loads, before other reads get a turn.
const SCANNED_IN_ONE_READ: usize = 16;

#[derive(Default, Deserialize, JsonSchema)]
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
    values: ValuesFilter,
    extract: Extract,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ThreadOrder")]
enum SortBy {
    CreatedAt,
    UpdatedAt,
    StateUpdatedAt,
    ThreadId,
    Status,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ThreadFilter {
    metadata: Metadata,
    status: Option<WireThreadStatus>,
    #[serde(deserialize_with = "optional_list")]
    ids: Option<Vec<String>>,
    values: ValuesFilter,
}

pub async fn search(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<ThreadSearch>,
) -> Result<impl IntoResponse> {
    let ThreadSearch { metadata, status, ids, limit, offset, mut select, sort_by, sort_order, values, extract } =
        request;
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
        ..to_search(&app, &caller, metadata, status, ids)?
    };
    let keys = if values.is_empty() {
        reads.load(move |app| Ok(app.catalog.search(&search)?)).await?
    } else {
        let (offset, limit) = (page.offset as usize, page.limit as usize);
        scan(&reads, search, values, offset.saturating_add(limit)).await?.into_iter().skip(offset).collect()
    };
    if !select.is_empty() {
        select.push("extracted".to_owned());
    }
    let shows_values = is_selected("values", &select);
    let next_page = page.next_header(keys.len());
    let list = reads.list(0, move |app, first, out| {
        out.write_threads(app, &keys, first, |thread, out| {
            let mut wire = WireThread::new(thread, app.runs.is_busy_blocking(&thread.thread)?, None);
            let values = if shows_values || extract.reads_values() { values_of(app, thread)? } else { None };
            if !extract.is_empty() {
                wire.extracted = Some(extract.apply(&Json::of(&wire), values.as_ref()));
            }
            wire.values = values.as_ref().filter(|_| shows_values).map(|values| WireValues(Some(values)));
            out.write_selected(&wire, &select)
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
    let ThreadFilter { metadata, status, ids, values } = filter;
    let search = to_search(&app, &caller, metadata, status, ids)?;
    if !values.is_empty() {
        return Ok(Reply(scan(&reads, search, values, usize::MAX).await?.len() as i64));
    }
    reads.load(move |app| Ok(Reply(app.catalog.count(&search)?))).await
}

fn to_search(
    app: &App,
    caller: &Caller,
    metadata: Metadata,
    status: Option<WireThreadStatus>,
    names: Option<Vec<String>>,
) -> Result<Search> {
    let (graph, metadata) = metadata.split_graph()?;
    if metadata.len() > MAX_FILTERS {
        return Err(ApiError::invalid(format!("a search has at most {MAX_FILTERS} entries of `metadata`")));
    }
    let status = status.map(|status| match status {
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
    Ok(Search { user, graphs, unassigned, names, status, cancelled_as, metadata, ..Search::default() })
}

/// The first `wanted` threads of `search` whose state matches `filter`. The search's own page is disregarded.
async fn scan(reads: &Reads, search: Search, filter: ValuesFilter, wanted: usize) -> Result<Vec<ThreadKey>> {
    let too_many = || {
        ApiError::invalid(format!(
            "a search by `values` reads at most {MAX_SCANNED_THREADS} threads; narrow it by `metadata`, `status` or `ids`"
        ))
    };
    let search = Search { limit: MAX_SCANNED_THREADS as u32 + 1, offset: 0, ..search };
    let mut keys = reads.load(move |app| Ok(app.catalog.search(&search)?)).await?;
    let has_more = keys.len() > MAX_SCANNED_THREADS;
    if has_more && wanted > MAX_SCANNED_THREADS {
        return Err(too_many());
    }
    keys.truncate(MAX_SCANNED_THREADS);

    let filter = Arc::new(filter);
    let mut found = Vec::new();
    let mut rest = &keys[..];
    while !rest.is_empty() && found.len() < wanted {
        let (batch, filter) = (rest[..rest.len().min(SCANNED_IN_ONE_READ)].to_vec(), filter.clone());
        let (matching, used) = reads.load(move |app| matching_threads(app, &batch, &filter)).await?;
        found.extend(matching);
        rest = &rest[used..];
    }
    if has_more && found.len() < wanted {
        return Err(too_many());
    }
    found.truncate(wanted);
    Ok(found)
}

/// Which of the first few `keys` match, and how many it looked at.
fn matching_threads(app: &App, keys: &[ThreadKey], filter: &ValuesFilter) -> Result<(Vec<ThreadKey>, usize)> {
    let (threads, used) = app.catalog.threads(keys, 1 << 20)?;
    let mut matching = Vec::new();
    for thread in &threads {
        if values_of(app, thread)?.is_some_and(|values| filter.matches(&values)) {
            matching.push(thread.key());
        }
    }
    Ok((matching, used))
}
