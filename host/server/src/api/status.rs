//! Health checks and metrics, which a worker serves too.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use crate::error::{ApiError, Result};
use crate::request::{QueryParams, query};
use crate::wire::Reply;
use crate::{metrics, readiness};

#[derive(Deserialize, JsonSchema)]
pub struct OkParams {
    #[serde(default, deserialize_with = "query::flag")]
    check_db: bool,
}

pub async fn ok(State(app): Shared, QueryParams(params): QueryParams<OkParams>) -> Result<Reply<Value>> {
    if params.check_db && readiness::check_readable(&app).await.is_err() {
        return Err(ApiError::internal("the store cannot be read"));
    }
    Ok(Reply(json!({"ok": true})))
}

pub async fn ready(State(app): Shared) -> impl IntoResponse {
    let failing = readiness::failing_checks(&app).await;
    let status = if failing.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Reply(json!({"ready": failing.is_empty(), "failing": failing})))
}

pub async fn metrics(State(app): Shared) -> Result<impl IntoResponse> {
    let text = metrics::text(&app).await.map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
