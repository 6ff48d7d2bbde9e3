//! Values that threads share. A namespace is its segments, joined by `/`.

use std::time::Duration;

use serde::Serialize;

use crate::Json;

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryQuery {
    /// This one exactly if `key` is set; otherwise it and all below it.
    pub namespace: String,
    pub key: Option<String>,
    /// What keys must begin with.
    pub prefix: String,
    /// An object, whose entries a value must have too.
    pub filter: Option<Json>,
    pub limit: u32,
    pub offset: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MemoryItem {
    pub namespace: String,
    pub key: String,
    pub value: Json,
    /// When it was first and last written, in milliseconds since 1970.
    #[serde(skip)]
    pub created: i64,
    #[serde(skip)]
    pub updated: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryWrite {
    pub namespace: String,
    pub key: String,
    /// `None` deletes.
    pub value: Option<Json>,
    /// How long until the value expires.
    pub ttl: Option<Duration>,
}
