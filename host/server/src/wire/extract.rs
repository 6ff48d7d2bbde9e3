//! The `extract` of a search for threads: paths such as `values.messages[-1].content`, each under a name.

use indexmap::IndexMap;
use osier::{Json, Values};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::messages::{value_out, values_out};
use crate::openapi::Object;
use crate::request::field;

const MAX_PATHS: usize = 10;
const MAX_BYTES: usize = 16 << 10;
const VALUES: &str = "values";
const ROOTS: [&str; 4] = [VALUES, "metadata", "config", "interrupts"];

/// Paths such as `values.messages[-1].content`, by the names that they get in each thread's `extracted`.
#[derive(Clone, Default, JsonSchema)]
#[schemars(with = "Object", inline)]
pub struct Extract(IndexMap<String, Vec<Segment>>);

#[derive(Clone)]
enum Segment {
    Entry(String),
    /// Counted from the end if it is negative.
    Item(isize),
}

impl Extract {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn reads_values(&self) -> bool {
        self.0.values().any(|path| within_values(path).is_some())
    }

    /// What each path leads to, or `null`. `thread` need not have its `values`.
    pub fn apply(&self, thread: &Json, values: Option<&Values>) -> IndexMap<String, Json> {
        let find = |path: &[Segment]| match within_values(path) {
            Some([Segment::Entry(key), rest @ ..]) => follow(value_out(values?, key)?, rest),
            Some(rest) => follow(values_out(values?), rest),
            None => follow(thread.clone(), path),
        };
        self.0.iter().map(|(name, path)| (name.clone(), find(path).unwrap_or_else(Json::null))).collect()
    }
}

impl<'de> Deserialize<'de> for Extract {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(object) = field::object(deserializer)? else { return Ok(Self::default()) };
        let entries = (object.text().len() <= MAX_BYTES).then(|| object.entries().unwrap_or_default());
        let Some(entries) = entries.filter(|entries| entries.len() <= MAX_PATHS) else {
            return Err(D::Error::custom(format_args!("it is past the limit of {MAX_PATHS} paths or 16 KiB")));
        };
        let mut paths = IndexMap::new();
        for (name, path) in entries {
            let Some(segments) = path.string().and_then(|path| parse_path(&path)) else {
                return Err(D::Error::custom(format_args!(
                    "{} is not a path such as \"values.messages[-1].content\", from one of {}",
                    path.preview(80),
                    ROOTS.join(", ")
                )));
            };
            paths.insert(name, segments);
        }
        Ok(Self(paths))
    }
}

fn parse_path(path: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    for part in path.split('.') {
        let mut pieces = part.split('[');
        segments.push(Segment::Entry(pieces.next().filter(|name| !name.is_empty())?.to_owned()));
        for index in pieces {
            segments.push(Segment::Item(index.strip_suffix(']')?.parse().ok()?));
        }
    }
    matches!(&segments[0], Segment::Entry(root) if ROOTS.contains(&root.as_str())).then_some(segments)
}

/// The rest of a path that begins with `values`.
fn within_values(path: &[Segment]) -> Option<&[Segment]> {
    match path {
        [Segment::Entry(root), rest @ ..] if root == VALUES => Some(rest),
        _ => None,
    }
}

fn follow(mut value: Json, path: &[Segment]) -> Option<Json> {
    for segment in path {
        value = match segment {
            Segment::Entry(name) => value.get(name)?,
            Segment::Item(index) => {
                let items = value.items()?;
                let index = if *index < 0 { items.len().checked_add_signed(*index)? } else { index.unsigned_abs() };
                items.into_iter().nth(index)?
            }
        };
    }
    Some(value)
}
