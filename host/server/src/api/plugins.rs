//! Hot swap. These endpoints are Osier's own.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use osier::graph::Digest;
use osier::{Error, Replayed, Runtime, Version};
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::request::{JsonBody, Page, QueryParams, read_body};
use crate::wire::Reply;

const MAX_COMPONENT_BYTES: usize = 256 << 20;

type NodePath = Path<(String, String)>;

#[derive(Deserialize)]
pub struct DryRunParams {
    limit: Option<u32>,
}

#[derive(Deserialize)]
pub struct RollBackRequest {
    /// Without one, the version before the current one.
    digest: Option<Digest>,
}

#[derive(Deserialize)]
pub struct RevokeRequest {
    digest: Digest,
}

pub async fn versions(State(app): Shared, Path((graph, node)): NodePath) -> Result<Reply<Vec<Version>>> {
    Ok(Reply(app.graph(&graph)?.versions(&node).await?))
}

pub async fn swap(State(app): Shared, Path((graph, node)): NodePath, request: Request) -> Result<Reply<Version>> {
    let component = upload(&app, request).await?;
    change(app, graph, move |runtime| async move { runtime.swap(&node, &component).await }).await
}

pub async fn dry_run(
    State(app): Shared,
    Path((graph, node)): NodePath,
    QueryParams(params): QueryParams<DryRunParams>,
    request: Request,
) -> Result<Reply<Vec<Replayed>>> {
    let component = upload(&app, request).await?;
    let Page { limit, .. } = Page::new(params.limit, None, 20)?;
    Ok(Reply(app.graph(&graph)?.dry_run(&node, &component, limit as usize).await?))
}

pub async fn roll_back(
    State(app): Shared,
    Path((graph, node)): NodePath,
    JsonBody(RollBackRequest { digest }): JsonBody<RollBackRequest>,
) -> Result<Reply<Version>> {
    change(app, graph, move |runtime| async move { runtime.roll_back(&node, digest).await }).await
}

pub async fn revoke(
    State(app): Shared,
    Path(graph): Path<String>,
    JsonBody(RevokeRequest { digest }): JsonBody<RevokeRequest>,
) -> Result<Reply<()>> {
    change(app, graph, move |runtime| async move { runtime.revoke(digest).await }).await
}

/// Makes one change at a time, in a task of its own, so that a lost connection never leaves one half made.
async fn change<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
    app: Arc<App>,
    graph: String,
    work: impl FnOnce(Runtime) -> F + Send + 'static,
) -> Result<Reply<T>> {
    let change = tokio::spawn(async move {
        let _swapping = app.swapping.lock().await;
        let outcome = work(app.graph(&graph)?).await;
        app.metrics.swapped(&graph, outcome.is_ok());
        Ok(Reply(outcome?))
    });
    change.await.map_err(ApiError::internal)?
}

async fn upload(app: &App, request: Request) -> Result<Vec<u8>> {
    if app.config.api_key.is_none() {
        let detail = "the server takes uploads only if it was started with OSIER_API_KEY";
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    read_body(request, MAX_COMPONENT_BYTES).await
}
