use std::fmt;

use serde::Serialize;

use crate::Error;

/// A model's endpoint failed. Get it from an [`Error`] with `error.downcast_ref::<ModelError>()`.
#[derive(Clone, Debug)]
pub struct ModelError {
    /// The HTTP status, if the endpoint refused the request.
    pub status: Option<u16>,
    /// Such as `context_length_exceeded` or `invalid_output`.
    pub code: String,
    message: String,
}

/// The settings of [`Ctx::embed`](crate::Ctx::embed).
#[derive(Clone, Debug, Default, Serialize)]
pub struct EmbedOptions {
    /// A name from the graph's `[models]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
}

/// The error for a message from the host.
pub(crate) fn host_error(message: String) -> Error {
    match status_and_code(&message) {
        Some((status, code)) => Box::new(ModelError { status, code, message }),
        None => message.into(),
    }
}

/// The host ends the message of a model's failure with `[status 400, code NAME]` or `[code NAME]`.
fn status_and_code(message: &str) -> Option<(Option<u16>, String)> {
    let (_, ending) = message.strip_suffix(']')?.rsplit_once(" [")?;
    let (status, code) = ending.split_once("code ")?;
    let status = match status {
        "" => None,
        status => Some(status.strip_prefix("status ")?.strip_suffix(", ")?.parse().ok()?),
    };
    Some((status, code.to_owned()))
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ModelError {}
