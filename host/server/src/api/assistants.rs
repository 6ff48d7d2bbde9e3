//! Assistants. Each graph is one, and its name is the id.

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use osier::Json;

use super::{Shared, next_page};
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Params};
use crate::wire::{Reply, graph, has_all, selected};

pub async fn search(State(app): Shared, mut fields: Fields) -> Result<impl IntoResponse> {
    let (page, select) = (fields.page(10)?, fields.list("select")?);
    let is_descending = fields.either("sort_order", ["asc", "desc"])?;
    // Each field that they can be sorted by is the name, or is the same for all.
    fields.skip(&["sort_by"]);
    let mut found = matching(&app, fields)?;
    if is_descending {
        found.reverse();
    }
    let found = Vec::from_iter(found.into_iter().skip(page.1 as usize).take(page.0 as usize));
    Ok((next_page(found.len(), page), Reply::list(found.into_iter().map(|it| selected(it, &select)))))
}

pub async fn count(State(app): Shared, fields: Fields) -> Result<Reply> {
    Ok(Reply(Json::of(&matching(&app, fields)?.len())))
}

fn matching(app: &App, mut fields: Fields) -> Result<Vec<Json>> {
    let (id, metadata) = (fields.take::<String>("graph_id")?, fields.object("metadata")?);
    let part = fields.take::<String>("name")?.unwrap_or_default().to_lowercase();
    fields.finish()?;
    let mut graphs = app.graphs();
    graphs.sort_by(|a, b| a.graph().name.cmp(&b.graph().name));
    let is_named = |name: &String| id.as_ref().is_none_or(|id| id == name) && name.to_lowercase().contains(&part);
    let named =
        graphs.iter().filter(|it| is_named(&it.graph().name)).map(|it| graph::assistant(it.graph(), app.started));
    Ok(named.filter(|it| it.get("metadata").is_some_and(|own| has_all(&own, metadata.as_ref()))).collect())
}

pub async fn get(State(app): Shared, Path(name): Path<String>) -> Result<Reply> {
    Ok(Reply(graph::assistant(app.graph(&name)?.graph(), app.started)))
}

pub async fn drawing(State(app): Shared, Path(name): Path<String>, params: Params) -> Result<Reply> {
    let depth = params.number("xray", 0).unwrap_or(if params.flag("xray") { u32::MAX } else { 0 });
    Ok(Reply(graph::drawing(app.graph(&name)?.graph(), depth)))
}

pub async fn schemas(State(app): Shared, Path(name): Path<String>) -> Result<Reply> {
    Ok(Reply(graph::schemas(app.graph(&name)?.graph())))
}

pub async fn subgraphs(State(app): Shared, Path(name): Path<String>, params: Params) -> Result<Reply> {
    Ok(Reply(Json::of(&graph::subgraphs(app.graph(&name)?.graph(), params.flag("recurse")))))
}

pub async fn subgraph(
    State(app): Shared,
    Path((name, place)): Path<(String, String)>,
    params: Params,
) -> Result<Reply> {
    let (mut found, inside) = (graph::subgraphs(app.graph(&name)?.graph(), true), format!("{place}|"));
    found.retain(|path, _| *path == place || (params.flag("recurse") && path.starts_with(&inside)));
    if found.is_empty() {
        return Err(ApiError::not_found(format!("the graph `{name}` has no subgraph `{place:.100}`")));
    }
    Ok(Reply(Json::of(&found)))
}
