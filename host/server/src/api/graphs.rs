//! The drawing and the schemas of an assistant's graph.

use axum::extract::{Path, State};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Shared;
use crate::assistants::resolve;
use crate::error::{ApiError, Result};
use crate::request::QueryParams;
use crate::request::query::{flag, parse_flag};
use crate::users::Caller;
use crate::wire::Reply;
use crate::wire::graph::{Drawing, GraphSchemas, Subgraphs};

#[derive(Deserialize, JsonSchema)]
pub struct DrawingParams {
    /// How many levels of subgraphs to open, or `true` for all.
    xray: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SubgraphParams {
    #[serde(default, deserialize_with = "flag")]
    recurse: bool,
}

pub async fn drawing(
    caller: Caller,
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
    let runtime = resolve(&app, caller.user(), &name).await?.runtime;
    Ok(Reply(Drawing::new(runtime.graph(), depth)))
}

pub async fn schemas(caller: Caller, State(app): Shared, Path(name): Path<String>) -> Result<Reply<GraphSchemas>> {
    let runtime = resolve(&app, caller.user(), &name).await?.runtime;
    Ok(Reply(GraphSchemas::new(runtime.graph())))
}

pub async fn subgraphs(
    caller: Caller,
    State(app): Shared,
    Path(name): Path<String>,
    QueryParams(params): QueryParams<SubgraphParams>,
) -> Result<Reply<Subgraphs>> {
    let runtime = resolve(&app, caller.user(), &name).await?.runtime;
    Ok(Reply(GraphSchemas::of_subgraphs(runtime.graph(), params.recurse)))
}

pub async fn subgraph(
    caller: Caller,
    State(app): Shared,
    Path((name, namespace)): Path<(String, String)>,
    QueryParams(params): QueryParams<SubgraphParams>,
) -> Result<Reply<Subgraphs>> {
    let runtime = resolve(&app, caller.user(), &name).await?.runtime;
    let mut found = GraphSchemas::of_subgraphs(runtime.graph(), true);
    let inside = format!("{namespace}|");
    found.retain(|path, _| *path == namespace || (params.recurse && path.starts_with(&inside)));
    if found.is_empty() {
        return Err(ApiError::not_found(format!("the assistant `{name}` has no subgraph `{namespace:.100}`")));
    }
    Ok(Reply(found))
}
