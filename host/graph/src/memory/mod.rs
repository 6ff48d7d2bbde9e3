//! Values that threads share. A namespace is its segments, joined by `/`.

mod fields;
mod filter;

use std::time::Duration;

pub use fields::FieldPath;
pub use filter::MemoryFilter;
use serde::Serialize;

use crate::{Json, Model};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryQuery {
    /// This one exactly if `key` is set; otherwise it and all below it.
    pub namespace: String,
    pub key: Option<String>,
    /// What keys must begin with.
    pub prefix: String,
    /// What [`MemoryFilter::parse`] takes.
    pub filter: Option<Json>,
    /// Orders the results by their similarity to the one vector here.
    pub similar_to: Option<Embeddings>,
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
    /// In a search by similarity, the cosine of its nearest vector, if it has any.
    #[serde(skip)]
    pub score: Option<f32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryWrite {
    pub namespace: String,
    pub key: String,
    /// `None` deletes.
    pub value: Option<Json>,
    /// How long until the value expires.
    pub ttl: Option<Duration>,
    /// Of the value's texts. Those of an earlier value are dropped either way.
    pub embeddings: Option<Embeddings>,
}

/// One or more vectors of finite numbers, all of one length.
#[derive(Clone, Debug, PartialEq)]
pub struct Embeddings {
    /// The endpoint's name for the model that made them. Only vectors of one model can be compared.
    pub model: String,
    pub vectors: Vec<Vec<f32>>,
}

/// The graph file's `[memory.index]`.
#[derive(Clone, Debug, PartialEq)]
pub struct MemoryIndex {
    /// The graph's name for the model.
    pub model_name: String,
    pub model: Model,
    pub fields: Vec<FieldPath>,
    /// The length that the model's vectors must have.
    pub dims: Option<usize>,
}

/// The `index` of one write.
#[derive(Debug, PartialEq)]
pub enum IndexedFields {
    /// Those of the graph's index, if it has one.
    Default,
    Only(Vec<FieldPath>),
}

impl IndexedFields {
    pub fn parse(index: Option<&Json>) -> Result<Self, String> {
        const MAX_FIELDS: usize = 64;
        let Some(index) = index else { return Ok(Self::Default) };
        if index.text() == "false" {
            return Ok(Self::Only(Vec::new()));
        }
        match index.to::<Vec<String>>() {
            Ok(paths) if paths.len() <= MAX_FIELDS => {
                Ok(Self::Only(paths.iter().map(|path| FieldPath::parse(path)).collect::<Result<_, _>>()?))
            }
            _ => Err(format!("`index` is `false`, or a list of up to {MAX_FIELDS} fields")),
        }
    }

    /// The texts of `value` to embed.
    pub fn texts(&self, index: Option<&MemoryIndex>, value: &Json) -> Result<Vec<String>, String> {
        let paths = match (self, index) {
            (Self::Only(paths), _) if paths.is_empty() => return Ok(Vec::new()),
            (Self::Default, None) => return Ok(Vec::new()),
            (Self::Only(_), None) => return Err(MemoryIndex::needed_by("index")),
            (Self::Only(paths), Some(_)) => paths,
            (Self::Default, Some(index)) => &index.fields,
        };
        FieldPath::texts(paths, &value.untyped())
    }
}

impl MemoryIndex {
    /// Says that a request has `field` although there is no index.
    pub fn needed_by(field: &str) -> String {
        format!("`{field}` needs an embedding model, and the graph file has no `[memory.index]`")
    }
}
