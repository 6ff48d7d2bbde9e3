//! Hot swap. These endpoints are Osier's own.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use osier::{Error, Json, Runtime};
use serde::Serialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Params, checked_limit};
use crate::wire::Reply;

const MAX_COMPONENT_BYTES: usize = 256 << 20;

type NodePath = Path<(String, String)>;

pub async fn versions(State(app): Shared, Path((graph, node)): NodePath) -> Result<Reply> {
    Ok(Reply(Json::of(&app.graph(&graph)?.versions(&node).await?)))
}

pub async fn swap(State(app): Shared, Path((graph, node)): NodePath, request: Request) -> Result<Reply> {
    let component = upload(&app, request).await?;
    change(app, graph, move |runtime| async move { runtime.swap(&node, &component).await }).await
}

pub async fn dry_run(
    State(app): Shared,
    Path((graph, node)): NodePath,
    params: Params,
    request: Request,
) -> Result<Reply> {
    let (component, limit) = (upload(&app, request).await?, checked_limit(params.number("limit", 20)?)?);
    Ok(Reply(Json::of(&app.graph(&graph)?.dry_run(&node, &component, limit as usize).await?)))
}

pub async fn roll_back(State(app): Shared, Path((graph, node)): NodePath, mut fields: Fields) -> Result<Reply> {
    let digest = fields.take("digest")?;
    fields.finish()?;
    change(app, graph, move |runtime| async move { runtime.roll_back(&node, digest).await }).await
}

pub async fn revoke(State(app): Shared, Path(graph): Path<String>, mut fields: Fields) -> Result<Reply> {
    let digest = fields.require("digest")?;
    fields.finish()?;
    change(app, graph, move |runtime| async move { runtime.revoke(digest).await }).await
}

/// Makes one change at a time, in a task of its own, so that a lost connection never leaves one half made.
async fn change<T: Serialize, F: Future<Output = Result<T, Error>> + Send>(
    app: std::sync::Arc<App>,
    graph: String,
    work: impl FnOnce(Runtime) -> F + Send + 'static,
) -> Result<Reply> {
    let change = tokio::spawn(async move {
        let _swapping = app.swapping.lock().await;
        let outcome = work(app.graph(&graph)?).await;
        app.metrics.swapped(&graph, outcome.is_ok());
        Ok(Reply(Json::of(&outcome?)))
    });
    change.await.map_err(ApiError::internal)?
}

async fn upload(app: &App, request: Request) -> Result<axum::body::Bytes> {
    if app.config.api_key.is_none() {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "the server takes uploads only if it was started with OSIER_API_KEY",
        ));
    }
    let too_large = |error| format!("the component could not be read, or is past the limit of 256 MiB: {error}");
    let body = axum::body::to_bytes(request.into_body(), MAX_COMPONENT_BYTES).await;
    body.map_err(|error| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, too_large(error)))
}
