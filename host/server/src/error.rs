//! Why a request was not carried out.

use std::fmt::Display;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use osier::{Failure, FailureKind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::wire::Reply;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// As JSON it is `{"detail": "..."}`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub detail: String,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string() }
    }

    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    /// Not a 501, since clients retry those.
    pub fn unsupported(what: impl Display) -> Self {
        Self::invalid(format!("Osier does not support {what}; docs/server.md lists what it does"))
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn no_thread(name: &str) -> Self {
        Self::not_found(format!("there is no thread `{name:.300}`"))
    }

    pub fn conflict(detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            FailureKind::Busy => Self::conflict(failure),
            FailureKind::Store => Self::internal(failure),
            _ => Self::invalid(failure),
        }
    }
}

impl From<osier::Error> for ApiError {
    fn from(error: osier::Error) -> Self {
        error.failure().into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_temporary = matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let retry = is_temporary.then_some([(header::RETRY_AFTER, "1")]);
        (self.status, retry, Reply(self)).into_response()
    }
}
