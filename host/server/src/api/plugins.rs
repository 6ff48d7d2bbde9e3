//! Hot swap. These endpoints are Osier's own.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use osier::graph::Digest;
use osier::graph::json::MAX_JSON_BYTES;
use osier::{Error, Replayed, Runtime, Script, Upload, Version};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::request::{JsonBody, Page, QueryParams, read_body};
use crate::wire::Reply;

const MAX_COMPONENT_BYTES: usize = 256 << 20;

type NodePath = Path<(String, String)>;

#[derive(Deserialize, JsonSchema)]
pub struct UploadParams {
    /// The name of the file that the body is, if it is a script of one file.
    script: Option<String>,
}

/// The body of an upload.
enum Uploaded {
    Component(Vec<u8>),
    Script(Script),
}

/// What the log says of a change.
struct Action<D> {
    name: &'static str,
    node: Option<String>,
    /// Gives the plugin's digest, from the change's result.
    digest: D,
}

#[derive(Deserialize, JsonSchema)]
pub struct DryRunParams {
    limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub struct RollBackRequest {
    /// Without one, the version before the current one.
    #[schemars(with = "Option<String>")]
    digest: Option<Digest>,
}

#[derive(Deserialize, JsonSchema)]
pub struct RevokeRequest {
    #[schemars(with = "String")]
    digest: Digest,
}

pub async fn versions(State(app): Shared, Path((graph, node)): NodePath) -> Result<Reply<Vec<Version>>> {
    Ok(Reply(app.graph(&graph)?.versions(&node).await?))
}

pub async fn swap(
    State(app): Shared,
    Path((graph, node)): NodePath,
    QueryParams(UploadParams { script }): QueryParams<UploadParams>,
    request: Request,
) -> Result<Reply<Version>> {
    let body = Uploaded::read(&app, script, request).await?;
    let action = Action { name: "swap", node: Some(node.clone()), digest: |version: &Version| version.digest };
    change(app, graph, action, move |runtime| async move { runtime.swap(&node, body.as_upload()).await }).await
}

pub async fn dry_run(
    State(app): Shared,
    Path((graph, node)): NodePath,
    QueryParams(params): QueryParams<DryRunParams>,
    QueryParams(UploadParams { script }): QueryParams<UploadParams>,
    request: Request,
) -> Result<Reply<Vec<Replayed>>> {
    let body = Uploaded::read(&app, script, request).await?;
    let Page { limit, .. } = Page::new(params.limit, None, 20)?;
    Ok(Reply(app.graph(&graph)?.dry_run(&node, body.as_upload(), limit as usize).await?))
}

pub async fn roll_back(
    State(app): Shared,
    Path((graph, node)): NodePath,
    JsonBody(RollBackRequest { digest }): JsonBody<RollBackRequest>,
) -> Result<Reply<Version>> {
    let action = Action { name: "roll-back", node: Some(node.clone()), digest: |version: &Version| version.digest };
    change(app, graph, action, move |runtime| async move { runtime.roll_back(&node, digest).await }).await
}

pub async fn revoke(
    State(app): Shared,
    Path(graph): Path<String>,
    JsonBody(RevokeRequest { digest }): JsonBody<RevokeRequest>,
) -> Result<Reply<()>> {
    let action = Action { name: "revoke", node: None, digest: move |(): &()| digest };
    change(app, graph, action, move |runtime| async move { runtime.revoke(digest).await }).await
}

/// Makes a change in a task of its own, so that a lost connection never leaves one half made.
async fn change<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
    app: Arc<App>,
    graph: String,
    action: Action<impl FnOnce(&T) -> Digest + Send + 'static>,
    work: impl FnOnce(Runtime) -> F + Send + 'static,
) -> Result<Reply<T>> {
    let change = tokio::spawn(async move {
        let outcome = work(app.graph(&graph)?).await;
        app.metrics.swapped(&graph, outcome.is_ok());
        let Action { name: action, node, digest } = action;
        match &outcome {
            Ok(changed) => tracing::info!(graph, node, action, digest = %digest(changed), "a plugin was changed"),
            Err(error) => tracing::warn!(graph, node, action, kind = %error.failure().kind, "a plugin was not changed"),
        }
        Ok(Reply(outcome?))
    });
    change.await.map_err(ApiError::internal)?
}

impl Uploaded {
    /// The body is the one file that `script` names, or else a component, or a script with its modules as JSON.
    async fn read(app: &App, script: Option<String>, request: Request) -> Result<Self> {
        if app.config.api_key.is_none() {
            let detail = "the server takes uploads only if it was started with OSIER_API_KEY";
            return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
        }
        if let Some(name) = script {
            let content = read_body(request, Script::MAX_BYTES).await?;
            return Ok(Self::Script(Script::new(&name, [(&name, content)])?));
        }
        let body = read_body(request, MAX_COMPONENT_BYTES).await?;
        if body.starts_with(b"\0asm") {
            return Ok(Self::Component(body));
        }
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start();
        if !json.starts_with(b"{") {
            let detail = "the body is not a WebAssembly component; to upload a script, add `?script=NAME` to the URL";
            return Err(ApiError::invalid(detail));
        }
        if json.len() > MAX_JSON_BYTES {
            let detail = format!("the body is past the limit of {} MiB for a script's JSON", MAX_JSON_BYTES >> 20);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        let script = serde_json::from_slice(json);
        script.map(Self::Script).map_err(|error| ApiError::invalid(format!("the body is not a script: {error}")))
    }

    fn as_upload(&self) -> Upload<'_> {
        match self {
            Self::Component(bytes) => Upload::Component(bytes),
            Self::Script(script) => Upload::Script(script),
        }
    }
}
