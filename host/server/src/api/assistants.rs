//! Assistants. Each graph is one, and its name is the id.

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use indexmap::IndexMap;
use osier::{Json, Runtime};
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::request::field::{Ignored, one_or_many};
use crate::request::query::{flag, parse_flag};
use crate::request::{JsonBody, Page, QueryParams};
use crate::wire::graph::{Assistant, Drawing, GraphSchemas};
use crate::wire::thread::Metadata;
use crate::wire::{Reply, SortOrder, selected};

#[derive(Default, Deserialize)]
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
    sort_order: Option<SortOrder>,
    /// Each field that assistants can be sorted by is the name, or is the same for all.
    #[serde(rename = "sort_by")]
    _sort_by: Ignored,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AssistantFilter {
    graph_id: Option<String>,
    name: Option<String>,
    metadata: Metadata,
}

#[derive(Deserialize)]
pub struct DrawingParams {
    /// How many levels of subgraphs to open, or `true` for all.
    xray: Option<String>,
}

#[derive(Deserialize)]
pub struct SubgraphParams {
    #[serde(default, deserialize_with = "flag")]
    recurse: bool,
}

pub async fn search(State(app): Shared, JsonBody(search): JsonBody<AssistantSearch>) -> Result<impl IntoResponse> {
    let AssistantSearch { graph_id, name, metadata, limit, offset, select, sort_order, .. } = search;
    let page = Page::new(limit, offset, 10)?;
    let mut graphs = matching(&app, &AssistantFilter { graph_id, name, metadata });
    if sort_order == Some(SortOrder::Desc) {
        graphs.reverse();
    }
    let mut found = Vec::new();
    for runtime in graphs.iter().skip(page.offset as usize).take(page.limit as usize) {
        found.push(selected(Json::of(&Assistant::new(runtime.graph(), app.started)), &select));
    }
    Ok((page.next_header(found.len()), Reply(found)))
}

pub async fn count(State(app): Shared, JsonBody(filter): JsonBody<AssistantFilter>) -> Reply<usize> {
    Reply(matching(&app, &filter).len())
}

/// In the order of their names.
fn matching(app: &App, filter: &AssistantFilter) -> Vec<Runtime> {
    let part = filter.name.as_deref().unwrap_or_default().to_lowercase();
    let mut graphs = app.graphs();
    graphs.retain(|runtime| {
        let graph = runtime.graph();
        filter.graph_id.as_ref().is_none_or(|id| *id == graph.name)
            && graph.name.to_lowercase().contains(&part)
            && filter.metadata.matches(&Assistant::new(graph, app.started).metadata)
    });
    graphs.sort_by(|a, b| a.graph().name.cmp(&b.graph().name));
    graphs
}

pub async fn get(State(app): Shared, Path(name): Path<String>) -> Result<impl IntoResponse> {
    Ok(Reply(Assistant::new(app.graph(&name)?.graph(), app.started)).into_response())
}

pub async fn drawing(
    State(app): Shared,
    Path(name): Path<String>,
    QueryParams(params): QueryParams<DrawingParams>,
) -> Result<Reply<Drawing>> {
    let xray = params.xray.as_deref().unwrap_or("0");
    let depth = match (xray.parse::<u32>(), parse_flag(xray)) {
        (Ok(depth), _) => depth,
        (_, Some(true)) => u32::MAX,
        (_, Some(false)) => 0,
        (_, None) => return Err(ApiError::invalid("`xray` is `true`, `false` or a whole number")),
    };
    Ok(Reply(Drawing::new(app.graph(&name)?.graph(), depth)))
}

pub async fn schemas(State(app): Shared, Path(name): Path<String>) -> Result<Reply<GraphSchemas>> {
    Ok(Reply(GraphSchemas::new(app.graph(&name)?.graph())))
}

pub async fn subgraphs(
    State(app): Shared,
    Path(name): Path<String>,
    QueryParams(params): QueryParams<SubgraphParams>,
) -> Result<Reply<IndexMap<String, GraphSchemas>>> {
    Ok(Reply(GraphSchemas::of_subgraphs(app.graph(&name)?.graph(), params.recurse)))
}

pub async fn subgraph(
    State(app): Shared,
    Path((name, namespace)): Path<(String, String)>,
    QueryParams(params): QueryParams<SubgraphParams>,
) -> Result<Reply<IndexMap<String, GraphSchemas>>> {
    let mut found = GraphSchemas::of_subgraphs(app.graph(&name)?.graph(), true);
    let inside = format!("{namespace}|");
    found.retain(|path, _| *path == namespace || (params.recurse && path.starts_with(&inside)));
    if found.is_empty() {
        return Err(ApiError::not_found(format!("the graph `{name}` has no subgraph `{namespace:.100}`")));
    }
    Ok(Reply(found))
}
