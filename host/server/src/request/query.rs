//! Reading a URL's query into a struct.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use osier::Json;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use super::json::{invalid_field, without_position};
use crate::error::{ApiError, Result};

/// A query as a struct. A parameter with an empty value counts as missing, and an unknown one is ignored.
pub struct QueryParams<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let has_value = |pair: &&str| pair.split_once('=').is_some_and(|(_, value)| !value.is_empty());
        let query = Vec::from_iter(parts.uri.query().unwrap_or_default().split('&').filter(has_value)).join("&");
        let params = serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query.as_bytes()));
        params.map(Self).map_err(|error| invalid_field("query", &error))
    }
}

/// Reads a parameter that is on or off, for `#[serde(default, deserialize_with = "flag")]`.
pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    parse_flag(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("it is `true` or `false`"))
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "1" => Some(true),
        "false" | "False" | "0" => Some(false),
        _ => None,
    }
}

/// Reads each value of a parameter. Python's client repeats the name, and JavaScript's sends a JSON list.
pub fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let mut items = Vec::new();
    for value in Vec::<String>::deserialize(deserializer)? {
        let listed = if value.starts_with('[') { serde_json::from_str(&value) } else { Json::of(&[value]).to() };
        let listed: Vec<T> = listed.map_err(|error| D::Error::custom(without_position(error)))?;
        items.extend(listed);
    }
    Ok(items)
}
