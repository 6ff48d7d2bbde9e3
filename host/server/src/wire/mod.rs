//! The JSON that LangGraph's clients expect. It is built from [`Json`], so that users' values survive exactly.

pub mod events;
pub mod graph;
pub mod messages;
mod object;
pub mod run;
pub mod state;

use axum::http::header;
use axum::response::{IntoResponse, Response};
pub use object::Object;
pub(crate) use object::object;
use osier::{Failure, Json};

use crate::error::Result;
use crate::fields::Fields;

pub const NOTHING: [(); 0] = [];

pub struct Reply(pub Json);

impl Reply {
    pub fn list(items: impl IntoIterator<Item = Json>) -> Self {
        Self(Json::of(&Vec::from_iter(items)))
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0.text().to_owned()).into_response()
    }
}

pub fn time(milliseconds: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
    time.to_rfc3339_opts(chrono::SecondsFormat::Micros, false)
}

pub fn error(failure: &Failure) -> Json {
    object! {"error": failure.kind, "message": failure.message}
}

/// An object with the entries of both, and those of `over` where they have the same name.
pub fn merged(under: &Json, over: &Json) -> Json {
    let mut entries = under.entries().unwrap_or_default();
    entries.extend(over.entries().unwrap_or_default());
    Json::of(&entries)
}

/// An object with only the entries named or, if none are, with all of them.
pub fn selected(object: Json, names: &[String]) -> Json {
    let Some(mut entries) = (!names.is_empty()).then(|| object.entries()).flatten() else { return object };
    entries.retain(|name, _| names.contains(name));
    Json::of(&entries)
}

/// Whether `object` has each entry of `wanted`.
pub fn has_all(object: &Json, wanted: Option<&Json>) -> bool {
    let mut wanted = wanted.and_then(Json::entries).into_iter().flatten();
    wanted.all(|(name, value)| object.get(&name).is_some_and(|it| it.canonical() == value.canonical()))
}

/// Clients sort checkpoints by their ids as text, so the number in front is padded.
pub fn checkpoint_id(label: &str) -> String {
    format!("{label:0>17}")
}

pub fn checkpoint_label(id: &str) -> String {
    let (number, suffix) = id.split_once('-').unwrap_or_default();
    number.parse::<u64>().map_or_else(|_| id.to_owned(), |number| format!("{number}-{suffix}"))
}

/// The checkpoint that a request names, in either of the two ways.
pub fn take_checkpoint(fields: &mut Fields) -> Result<Option<String>> {
    let id = fields.take::<String>("checkpoint_id")?;
    Ok(fields.nested("checkpoint")?.take("checkpoint_id")?.or(id).as_deref().map(checkpoint_label))
}
