//! A thread's state: reading it, its history, and editing it.

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use osier::{Json, StateQuery, StateSource};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::Shared;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::field::{nested, one_or_many, or_default};
use crate::request::{JsonBody, Page, QueryParams, query};
use crate::users::Caller;
use crate::wire::checkpoint::{CheckpointRef, WireCheckpoint, checkpoint_label};
use crate::wire::edit::{StateEdit, to_update};
use crate::wire::state::{CheckpointMetadata, StateParts, WireState};
use crate::wire::thread::Metadata;
use crate::wire::{Reply, is_selected};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StateParams {
    #[serde(deserialize_with = "query::flag")]
    subgraphs: bool,
    #[serde(deserialize_with = "query::list")]
    select: Vec<String>,
    checkpoint_ns: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StateRequest {
    #[serde(deserialize_with = "nested")]
    checkpoint: CheckpointRef,
    checkpoint_id: Option<String>,
    #[serde(deserialize_with = "or_default")]
    subgraphs: bool,
    #[serde(deserialize_with = "one_or_many")]
    select: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HistoryRequest {
    limit: Option<u32>,
    /// A checkpoint's label.
    #[serde(deserialize_with = "label_in_any_form")]
    #[schemars(with = "Json", description = "A checkpoint, its id, or a config that holds it.")]
    before: Option<String>,
    metadata: Metadata,
    #[serde(deserialize_with = "nested")]
    checkpoint: CheckpointRef,
    #[serde(deserialize_with = "one_or_many")]
    select: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UpdateRequest {
    values: Option<Json>,
    /// A node, `__start__`, `__end__` or `__copy__`.
    as_node: Option<String>,
    #[serde(deserialize_with = "nested")]
    checkpoint: CheckpointRef,
    checkpoint_id: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HistoryParams {
    limit: Option<u32>,
    /// A checkpoint's id.
    before: Option<String>,
    #[serde(deserialize_with = "query::list")]
    select: Vec<String>,
}

/// Different versions of the clients look for the new checkpoint in different places.
#[derive(Serialize, JsonSchema)]
pub struct Updated<'a> {
    checkpoint: &'a WireCheckpoint<'a>,
    configurable: &'a WireCheckpoint<'a>,
    checkpoint_id: &'a str,
}

#[derive(Clone)]
struct HistoryCursor {
    /// The checkpoint that the request names, once that has been found.
    from: Option<String>,
    before: Option<String>,
    remaining: u32,
}

pub async fn latest(
    caller: Caller,
    reads: State<Reads>,
    Path(thread): Path<String>,
    QueryParams(params): QueryParams<StateParams>,
) -> Result<Response> {
    at_checkpoint(caller, reads, Path(thread), JsonBody(params.into_request(None))).await
}

pub async fn at_id(
    caller: Caller,
    reads: State<Reads>,
    Path((thread, id)): Path<(String, String)>,
    QueryParams(params): QueryParams<StateParams>,
) -> Result<Response> {
    at_checkpoint(caller, reads, Path(thread), JsonBody(params.into_request(Some(id)))).await
}

pub async fn at_checkpoint(
    caller: Caller,
    State(reads): State<Reads>,
    Path(thread): Path<String>,
    JsonBody(request): JsonBody<StateRequest>,
) -> Result<Response> {
    let StateRequest { checkpoint, checkpoint_id, subgraphs, select } = request;
    let checkpoint = checkpoint.or(checkpoint_id, None);
    let parts = StateParts { values: is_selected("values", &select), subgraphs };
    reads
        .reply(move |app, out| {
            let Some(runtime) = app.graph_of(&app.thread(&caller, &thread)?)? else {
                return out.write_selected(&WireState::default(), &select);
            };
            let label = checkpoint.resolve(&runtime, &thread)?;
            let state = runtime.state_with_subgraphs(&thread, label.as_deref())?;
            out.write_selected(&WireState::new(&state, parts), &select)
        })
        .await
}

pub async fn history_by_query(
    caller: Caller,
    reads: State<Reads>,
    thread: Path<String>,
    QueryParams(params): QueryParams<HistoryParams>,
) -> Result<Response> {
    let HistoryParams { limit, before, select } = params;
    let before = before.as_deref().map(checkpoint_label);
    history(caller, reads, thread, JsonBody(HistoryRequest { limit, before, select, ..HistoryRequest::default() }))
        .await
}

pub async fn history(
    caller: Caller,
    State(reads): State<Reads>,
    Path(thread): Path<String>,
    JsonBody(request): JsonBody<HistoryRequest>,
) -> Result<Response> {
    let HistoryRequest { limit, before, metadata, checkpoint, select } = request;
    let parts = StateParts { values: is_selected("values", &select), subgraphs: false };
    let first = HistoryCursor { from: None, before, remaining: Page::new(limit, None, 10)?.limit };
    // As in LangGraph, an id asks for that checkpoint alone. But a task's `checkpoint` has its subgraph's latest id,
    // and stands for all of that subgraph.
    let is_one = checkpoint.checkpoint_id.is_some() && checkpoint.checkpoint_ns.as_ref().is_none_or(String::is_empty);
    reads
        .list(first, move |app, mut cursor, out| {
            let Some(runtime) = app.graph_of(&app.thread(&caller, &thread)?)? else { return Ok(None) };
            if cursor.from.is_none() {
                cursor.from = checkpoint.resolve(&runtime, &thread)?;
            }
            let graph = &runtime.graph().name;
            let is_wanted =
                |source: StateSource<'_>| metadata.matches(&CheckpointMetadata::new(&thread, graph, source));
            let limit = if is_one {
                1
            } else if metadata.is_empty() {
                cursor.remaining
            } else {
                u32::MAX
            };
            let query = StateQuery { from: cursor.from.as_deref(), before: cursor.before.as_deref(), limit };
            let mut page = runtime.states_before(&thread, query, is_wanted)?;
            if is_one {
                page.states.retain(|state| query.from == Some(&state.checkpoint));
                (page.next, cursor.remaining) = (None, 1);
            }
            for state in &page.states {
                out.write_selected(&WireState::new(state, parts), &select)?;
                cursor.remaining -= 1;
                if cursor.remaining == 0 {
                    return Ok(None);
                }
                if out.is_full() {
                    return Ok(Some(HistoryCursor { before: Some(state.checkpoint.clone()), ..cursor }));
                }
            }
            Ok(page.next.map(|before| HistoryCursor { before: Some(before), ..cursor }))
        })
        .await
}

pub async fn update(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<UpdateRequest>,
) -> Result<Response> {
    let UpdateRequest { values, as_node, checkpoint, checkpoint_id } = request;
    let checkpoint = checkpoint.or(checkpoint_id, None);
    let thread = reads.thread(&caller, &name).await?;
    if app.runs.is_busy(&name).await? {
        return Err(ApiError::conflict(format!("thread `{name}` has a run; wait for it or cancel it, and then edit")));
    }
    let no_graph = || format!("thread `{name}` has no graph yet; run it first, or set `graph_id` in its metadata");
    let runtime = app.graph(thread.graph.as_ref().ok_or_else(|| ApiError::invalid(no_graph()))?)?;
    let mut update = to_update(runtime.graph(), &name, &[StateEdit::new(values, as_node)])?;
    if !thread.has_begun() {
        update = update.or_create(thread.user());
    }
    let is_namespace_alone = checkpoint.is_namespace_alone();
    let resolve = |checkpoint: CheckpointRef| {
        let runtime = runtime.clone();
        let name = name.clone();
        reads.load(move |_| checkpoint.resolve(&runtime, &name))
    };
    let label = if is_namespace_alone { resolve(checkpoint.clone()).await? } else { checkpoint.label() };
    if let Some(label) = label {
        update = update.checkpoint(label);
    }
    let mut edited = runtime.update(update).await?;
    app.runs.announce_edit(&name);
    // That is the top graph's state. A client that named a subgraph is told of the subgraph's new checkpoint.
    if is_namespace_alone && let Some(label) = resolve(checkpoint).await? {
        edited = reads.load(move |_| Ok(runtime.state_at(&name, &label)?)).await?;
    }
    let checkpoint = &WireCheckpoint::new(&edited.thread, &edited.within, &edited.checkpoint);
    let updated = Updated { checkpoint, configurable: checkpoint, checkpoint_id: &checkpoint.checkpoint_id };
    Ok(Reply(updated).into_response())
}

impl StateParams {
    fn into_request(self, checkpoint_id: Option<String>) -> StateRequest {
        let checkpoint = CheckpointRef::default().or(None, self.checkpoint_ns);
        StateRequest { checkpoint, checkpoint_id, subgraphs: self.subgraphs, select: self.select }
    }
}

/// Takes an id, a checkpoint, or a config that holds a checkpoint.
fn label_in_any_form<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let Some(given) = Option::<Json>::deserialize(deserializer)? else { return Ok(None) };
    let checkpoint = given.get("configurable").unwrap_or(given);
    match checkpoint.get("checkpoint_id").unwrap_or(checkpoint).string() {
        Some(id) => Ok(Some(checkpoint_label(&id))),
        None => Err(D::Error::custom("expected a checkpoint or its id")),
    }
}
