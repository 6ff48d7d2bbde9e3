//! The JSON that LangGraph's clients send and expect. Users' own values are held as [`Json`], so they survive exactly.

pub mod assistant;
pub mod checkpoint;
pub mod command;
pub mod cron;
pub mod edit;
pub mod events;
pub mod extract;
pub mod graph;
pub mod messages;
pub mod protocol;
mod reply_fields;
pub mod run;
pub mod sse;
pub mod state;
pub mod thread;
pub mod ttl;
pub mod values_filter;
pub mod webhook;

use axum::body::Bytes;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use osier::{Failure, FailureKind, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::ApiError;

/// A reply that is small enough to be made at once. Others go through [`Reads`](crate::reads::Reads).
pub struct Reply<T = Json>(pub T);

/// `{}`, for a field that LangGraph has and Osier never fills.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct EmptyObject {}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SortOrder {
    Asc,
    Desc,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfExists {
    Raise,
    DoNothing,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct WireError<'a> {
    error: FailureKind,
    message: &'a str,
}

impl<T: Serialize> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        match serde_json::to_vec(&self.0) {
            Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
            Err(error) => ApiError::internal(error).into_response(),
        }
    }
}

impl<'a> From<&'a Failure> for WireError<'a> {
    fn from(failure: &'a Failure) -> Self {
        Self { error: failure.kind, message: &failure.message }
    }
}

/// The text of `json`, without a copy.
pub fn shared_bytes(json: Json) -> Bytes {
    struct Text(Json);

    impl AsRef<[u8]> for Text {
        fn as_ref(&self) -> &[u8] {
            self.0.text().as_bytes()
        }
    }

    Bytes::from_owner(Text(json))
}

pub fn time(milliseconds: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
    time.to_rfc3339_opts(chrono::SecondsFormat::Micros, false)
}

/// An object with the entries of both, and those of `over` where they have the same name.
pub fn merged(under: &Json, over: &Json) -> Json {
    let mut entries = under.entries().unwrap_or_default();
    entries.extend(over.entries().unwrap_or_default());
    Json::of(&entries)
}

/// An object with only the entries named or, if none are, with all of them.
pub fn selected(object: Json, names: &[String]) -> Json {
    if names.is_empty() {
        return object;
    }
    let Some(mut entries) = object.entries() else { return object };
    entries.retain(|name, _| names.contains(name));
    Json::of(&entries)
}

/// Whether a reply with this `select` has the field `name`.
pub fn is_selected(name: &str, select: &[String]) -> bool {
    select.is_empty() || select.iter().any(|selected| selected == name)
}
