//! Creating, finding, changing and deleting assistants.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use osier::catalog::Search;
use osier::{Failure, FailureKind, Json};
use osier_store::{Assistant, AssistantFilter, AssistantOp, AssistantOrder, AssistantVersion, now_ms};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{Shared, threads};
use crate::app::App;
use crate::assistants::{default_of, load, stored_id};
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::field::one_or_many;
use crate::request::{JsonBody, Page, QueryParams, query};
use crate::users::Caller;
use crate::wire::assistant::{AssistantCreate, AssistantPatch, WireAssistant, check_name};
use crate::wire::thread::Metadata;
use crate::wire::{IfExists, Reply, SortOrder};

/// How many of an assistant's threads are looked up at a time, to delete them.
const THREADS_AT_ONCE: u32 = 100;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AssistantSearch {
    graph_id: Option<String>,
    /// A part of the name, in any case.
    name: Option<String>,
    metadata: Metadata,
    limit: Option<u32>,
    offset: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    select: Vec<String>,
    sort_by: Option<SortBy>,
    sort_order: Option<SortOrder>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AssistantOrder")]
enum SortBy {
    AssistantId,
    GraphId,
    Name,
    CreatedAt,
    UpdatedAt,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AssistantCount {
    graph_id: Option<String>,
    /// A part of the name, in any case.
    name: Option<String>,
    metadata: Metadata,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VersionSearch {
    metadata: Metadata,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub struct VersionChoice {
    version: u32,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeleteParams {
    /// Whether to delete the threads that have it as their `metadata.assistant_id`.
    #[serde(deserialize_with = "query::flag")]
    delete_threads: bool,
}

pub async fn create(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<AssistantCreate>,
) -> Result<Response> {
    let id = match &request.assistant_id {
        Some(id) => stored_id(id).ok_or_else(|| ApiError::invalid("`assistant_id` is not valid: expected a UUID"))?,
        None => Uuid::now_v7().to_string(),
    };
    let may_exist = request.if_exists == Some(IfExists::DoNothing);
    let mut assistant = blank(id.clone(), &caller);
    request.into_patch().apply_to(&mut assistant)?;
    app.graph(&assistant.current.graph)?;
    match save(&app, &mut assistant, None).await {
        Err(Failure { kind: FailureKind::Busy, .. }) => {}
        saved => return Ok(saved.map(|()| reply(&assistant))?),
    }
    // Not even the operator is given another's, or a user could plant settings under an id that the operator will use.
    match find(&reads, &caller, &id).await {
        Ok(existing) if may_exist && existing.user == assistant.user => Ok(reply(&existing)),
        Err(error) if error.status != StatusCode::NOT_FOUND => Err(error),
        _ => Err(ApiError::conflict(format!("the assistant `{id}` exists already"))),
    }
}

pub async fn get(caller: Caller, State(reads): State<Reads>, Path(id): Path<String>) -> Result<Response> {
    Ok(reply(&find(&reads, &caller, &id).await?))
}

pub async fn patch(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(id): Path<String>,
    JsonBody(patch): JsonBody<AssistantPatch>,
) -> Result<Response> {
    if let Some(graph) = &patch.graph_id {
        app.graph(graph)?;
    }
    loop {
        let mut assistant = find_editable(&app, &reads, &caller, &id).await?;
        patch.apply_to(&mut assistant)?;
        assistant.last_version += 1;
        assistant.updated = now_ms();
        assistant.current.number = assistant.last_version;
        assistant.current.created = assistant.updated;
        if let Some(saved) = save_change(&app, assistant).await? {
            return Ok(saved);
        }
    }
}

pub async fn set_latest(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(id): Path<String>,
    JsonBody(VersionChoice { version }): JsonBody<VersionChoice>,
) -> Result<Response> {
    loop {
        let assistant = find_editable(&app, &reads, &caller, &id).await?;
        let key = assistant.id.clone();
        let found = reads.load(move |app| Ok(app.catalog.store().read(|it| it.assistant_version(&key, version))?));
        let missing = || ApiError::not_found(format!("the assistant `{}` has no version {version}", assistant.id));
        let current = found.await?.ok_or_else(missing)?;
        if let Some(saved) = save_change(&app, Assistant { current, updated: now_ms(), ..assistant }).await? {
            return Ok(saved);
        }
    }
}

/// The threads go first, so that a request that is cut off can be made again.
pub async fn delete(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(id): Path<String>,
    QueryParams(params): QueryParams<DeleteParams>,
) -> Result<StatusCode> {
    loop {
        let assistant = find_editable(&app, &reads, &caller, &id).await?;
        if params.delete_threads {
            delete_threads(&app, &reads, &caller, &assistant).await?;
        }
        let delete = AssistantOp::Delete { id: assistant.id, follows: assistant.revision };
        match app.catalog.store().commit(vec![delete.into()]).await {
            Err(Failure { kind: FailureKind::Busy, .. }) => {}
            deleted => return Ok(deleted.map(|()| StatusCode::NO_CONTENT)?),
        }
    }
}

async fn delete_threads(app: &Arc<App>, reads: &Reads, caller: &Caller, assistant: &Assistant) -> Result<()> {
    let search = Search {
        user: assistant.user.clone(),
        graphs: app.graphs().iter().map(|runtime| runtime.graph().name.clone()).collect(),
        unassigned: true,
        metadata: vec![("assistant_id".to_owned(), Json::of(&assistant.id))],
        limit: THREADS_AT_ONCE,
        ..Search::default()
    };
    loop {
        let search = search.clone();
        let found = reads.load(move |app| Ok(app.catalog.threads(&app.catalog.search(&search)?, 1 << 20)?)).await?;
        if found.1 == 0 {
            return Ok(());
        }
        for thread in found.0 {
            match threads::delete(caller.clone(), State(app.clone()), State(reads.clone()), Path(thread.thread)).await {
                Err(error) if error.status != StatusCode::NOT_FOUND => return Err(error),
                _ => {}
            }
        }
    }
}

/// The page's ids are fixed first, and the assistants are then loaded as the client takes them.
pub async fn search(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<AssistantSearch>,
) -> Result<Response> {
    let AssistantSearch { graph_id, name, metadata, limit, offset, select, sort_by, sort_order } = request;
    let page @ Page { limit, offset } = Page::new(limit, offset, 10)?;
    let (filter, graphs) = AssistantCount { graph_id, name, metadata }.into_filter(&app, &caller)?;
    let order = sort_by.map_or(AssistantOrder::OwnFirst, AssistantOrder::from);
    let is_ascending = sort_order == Some(SortOrder::Asc);
    let ids = reads.load(move |app| {
        Ok(app.catalog.store().read(|it| it.assistant_ids(&filter, &graphs, order, is_ascending, limit, offset))?)
    });
    let ids = ids.await?;
    let next = page.next_header(ids.len());
    let list = reads.list(0, move |app, first: usize, out| {
        let mut loaded_bytes = 0;
        for (index, id) in ids.iter().enumerate().skip(first) {
            if out.is_full() || loaded_bytes >= out.page_bytes() {
                return Ok(Some(index));
            }
            match load(app, caller.user(), id) {
                Ok(assistant) => {
                    loaded_bytes += Json::of(&assistant).text().len();
                    out.write_selected(&WireAssistant::from(&assistant), &select)?;
                }
                // It has been deleted since it was listed.
                Err(error) if error.status == StatusCode::NOT_FOUND => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    });
    Ok((next, list.await?).into_response())
}

pub async fn count(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<AssistantCount>,
) -> Result<Reply<i64>> {
    let (filter, graphs) = request.into_filter(&app, &caller)?;
    let stored = reads.load(move |app| Ok(app.catalog.store().read(|reader| reader.count_assistants(&filter))?));
    Ok(Reply(stored.await? + graphs.len() as i64))
}

pub async fn versions(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<VersionSearch>,
) -> Result<Response> {
    let Page { limit, offset } = Page::new(request.limit, request.offset, 10)?;
    let labels = request.metadata.filters()?;
    let assistant = find(&reads, &caller, &id).await?;
    // The other versions of a shared assistant may never have been meant for users.
    if check_editable(&app, &caller, &assistant).is_err() {
        let is_listed = offset == 0 && request.metadata.matches(&assistant.current.metadata);
        let only = is_listed.then(|| WireAssistant::of_version(&assistant.id, &assistant.current));
        return Ok(Reply(Vec::from_iter(only)).into_response());
    }
    let Assistant { id, user: owner, .. } = assistant;
    let key = id.clone();
    let numbers = reads
        .load(move |app| Ok(app.catalog.store().read(|it| it.assistant_versions(&key, &labels, limit, offset))?))
        .await?;
    reads
        .list(0, move |app, first: usize, out| {
            for (index, number) in numbers.iter().enumerate().skip(first) {
                if out.is_full() {
                    return Ok(Some(index));
                }
                // A client may read slowly, and meanwhile the id may be freed and taken by another.
                let found = app.catalog.store().read(|reader| match reader.assistant(&id)? {
                    Some(assistant) if assistant.user == owner => reader.assistant_version(&id, *number),
                    _ => Ok(None),
                })?;
                if let Some(version) = found {
                    out.write(&WireAssistant::of_version(&id, &version))?;
                }
            }
            Ok(None)
        })
        .await
}

async fn find(reads: &Reads, caller: &Caller, id: &str) -> Result<Assistant> {
    let (caller, id) = (caller.clone(), id.to_owned());
    reads.load(move |app| load(app, caller.user(), &id)).await
}

async fn find_editable(app: &App, reads: &Reads, caller: &Caller, id: &str) -> Result<Assistant> {
    let assistant = find(reads, caller, id).await?;
    check_editable(app, caller, &assistant)?;
    Ok(assistant)
}

fn check_editable(app: &App, caller: &Caller, assistant: &Assistant) -> Result<()> {
    let id = &assistant.id;
    if app.graph(id).is_ok() {
        let problem = format!("`{id}` is its graph's default assistant, which cannot be changed; create another");
        return Err(ApiError::conflict(problem));
    }
    if !caller.may_see(assistant.user.as_deref()) {
        let problem = format!("the assistant `{id}` is shared, and only the operator can change it");
        return Err(ApiError::new(StatusCode::FORBIDDEN, problem));
    }
    Ok(())
}

fn blank(id: String, caller: &Caller) -> Assistant {
    let now = now_ms();
    let current = AssistantVersion {
        number: 1,
        created: now,
        graph: String::new(),
        name: String::new(),
        description: None,
        is_shared: false,
        metadata: Json::empty_object(),
        config: Json::empty_object(),
        context: Json::empty_object(),
    };
    let user = caller.user().map(str::to_owned);
    Assistant { id, user, revision: 0, created: now, updated: now, last_version: 1, current }
}

/// Fails as `busy` unless the stored revision is `follows`.
async fn save(app: &App, assistant: &mut Assistant, follows: Option<i64>) -> Result<(), Failure> {
    // At random, so that a change is never taken to follow another assistant that once had the same id.
    assistant.revision = Uuid::new_v4().as_u64_pair().1 as i64;
    let put = AssistantOp::Put { assistant: Box::new(assistant.clone()), follows };
    app.catalog.store().commit(vec![put.into()]).await
}

/// `None` if the assistant has changed since it was read.
async fn save_change(app: &App, mut assistant: Assistant) -> Result<Option<Response>> {
    let follows = Some(assistant.revision);
    match save(app, &mut assistant, follows).await {
        Ok(()) => Ok(Some(reply(&assistant))),
        Err(Failure { kind: FailureKind::Busy, .. }) => Ok(None),
        Err(has_crons @ Failure { kind: FailureKind::Input, .. }) => Err(ApiError::conflict(has_crons)),
        Err(failure) => Err(failure.into()),
    }
}

fn reply(assistant: &Assistant) -> Response {
    Reply(WireAssistant::from(assistant)).into_response()
}

impl AssistantCount {
    /// The filter for stored assistants, and the graphs whose default assistants match.
    fn into_filter(self, app: &App, caller: &Caller) -> Result<(AssistantFilter, Vec<String>)> {
        let Self { graph_id: graph, name, metadata } = self;
        let part = name.as_deref().unwrap_or_default();
        check_name(part)?;
        let mut graphs = Vec::new();
        for runtime in app.graphs() {
            let Assistant { id, current, .. } = default_of(runtime.graph(), app.started);
            if graph.as_ref().is_none_or(|graph| *graph == id)
                && id.to_lowercase().contains(&part.to_lowercase())
                && metadata.matches(&current.metadata)
            {
                graphs.push(id);
            }
        }
        let user = caller.user().map(str::to_owned);
        Ok((AssistantFilter { user, graph, name, metadata: metadata.filters()? }, graphs))
    }
}

impl From<SortBy> for AssistantOrder {
    fn from(field: SortBy) -> Self {
        match field {
            SortBy::AssistantId => Self::Id,
            SortBy::GraphId => Self::Graph,
            SortBy::Name => Self::Name,
            SortBy::CreatedAt => Self::Created,
            SortBy::UpdatedAt => Self::Updated,
        }
    }
}
