//! Reading a request. A handler takes the fields that it knows, and any other is refused rather than ignored.

use axum::extract::{FromRequest, Request};
use indexmap::IndexMap;
use osier::{Json, graph::JsonType};
use serde::de::DeserializeOwned;

use crate::error::{ApiError, Result};
pub use crate::request::RawBody as Payload;

const MAX_PAGE: u32 = 1_000;

pub struct Fields {
    /// Where in the body these are, such as `command.`.
    prefix: String,
    entries: IndexMap<String, Json>,
}

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        Self::of(&Payload::from_request(request, state).await?.0)
    }
}

impl Fields {
    pub fn of(body: &Json) -> Result<Self> {
        let entries =
            body.entries().ok_or_else(|| ApiError::invalid(format!("expected an object, not {}", body.kind())));
        Ok(Self { prefix: String::new(), entries: entries? })
    }

    /// A field, even if it is null.
    pub fn present(&mut self, name: &str) -> Option<Json> {
        self.entries.swap_remove(name)
    }

    pub fn json(&mut self, name: &str) -> Option<Json> {
        self.present(name).filter(|value| !value.is_null())
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.json(name).map(|value| value.to().map_err(|error| self.wrong(name, error))).transpose()
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.ok_or_else(|| self.wrong(name, "it is missing"))
    }

    /// A field that is one item or a list of them.
    pub fn list<T: DeserializeOwned>(&mut self, name: &str) -> Result<Vec<T>> {
        let items = self.json(name).map_or(Vec::new(), |value| value.items().unwrap_or_else(|| vec![value]));
        items.iter().map(|item| item.to().map_err(|error| self.wrong(name, error))).collect()
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Json>> {
        match self.json(name) {
            Some(value) if value.kind() != JsonType::Object => {
                Err(self.wrong(name, format!("expected an object, not {}", value.kind())))
            }
            object => Ok(object),
        }
    }

    pub fn nested(&mut self, name: &str) -> Result<Self> {
        let entries = self.object(name)?.and_then(|object| object.entries()).unwrap_or_default();
        Ok(Self { prefix: format!("{}{name}.", self.prefix), entries })
    }

    /// Whether a field that has one of two values has the second. It has the first if it is missing.
    pub fn either(&mut self, name: &str, [usual, other]: [&str; 2]) -> Result<bool> {
        match self.take::<String>(name)? {
            Some(value) if value != usual && value != other => {
                Err(self.wrong(name, format!("it is `{usual}` or `{other}`")))
            }
            value => Ok(value.is_some_and(|value| value == other)),
        }
    }

    /// `limit` and `offset`.
    pub fn page(&mut self, usual_limit: u32) -> Result<(u32, u32)> {
        Ok((checked_limit(self.take("limit")?.unwrap_or(usual_limit))?, self.take("offset")?.unwrap_or(0)))
    }

    /// Drops fields that ask for nothing that Osier does not do anyway.
    pub fn skip(&mut self, names: &[&str]) {
        self.entries.retain(|name, _| !names.contains(&name.as_str()));
    }

    pub fn rest(self) -> IndexMap<String, Json> {
        self.entries
    }

    pub fn finish(self) -> Result<()> {
        let is_blank = |value: &Json| matches!(value.text(), "null" | "false" | "0" | "\"\"" | "[]" | "{}");
        match self.entries.iter().find(|(_, value)| !is_blank(value)) {
            Some((name, _)) => Err(ApiError::unsupported(format!("`{}{name:.100}` in this request", self.prefix))),
            None => Ok(()),
        }
    }

    fn wrong(&self, name: &str, why: impl ToString) -> ApiError {
        ApiError::invalid(format!("`{}{name}` is not valid: {:.300}", self.prefix, why.to_string()))
    }
}

pub fn checked_limit(limit: u32) -> Result<u32> {
    match limit {
        1..=MAX_PAGE => Ok(limit),
        _ => Err(ApiError::invalid(format!("`limit` is from 1 to {MAX_PAGE}; ask for more a page at a time"))),
    }
}

/// A URL's query, in which a name may come more than once.
pub struct Params(Vec<(String, String)>);

impl<S: Send + Sync> axum::extract::FromRequestParts<S> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, _: &S) -> Result<Self> {
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(pairs.into_owned().filter(|(_, value)| !value.is_empty()).collect()))
    }
}

impl Params {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| !matches!(value, "0" | "false" | "False"))
    }

    pub fn number(&self, name: &str, usual: u32) -> Result<u32> {
        self.text(name)
            .map_or(Ok(usual), str::parse)
            .map_err(|_| ApiError::invalid(format!("`{name}` is a whole number")))
    }

    /// Each value of a name. One client repeats the name, and the other sends a JSON list.
    pub fn list<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let values = self.0.iter().filter(|(known, _)| known == name);
        let items =
            values.flat_map(|(_, it)| Json::parse(it).ok().and_then(|it| it.items()).unwrap_or(vec![Json::of(it)]));
        let entries = IndexMap::from([(name.to_owned(), Json::of(&items.collect::<Vec<_>>()))]);
        Fields { prefix: String::new(), entries }.list(name)
    }
}
