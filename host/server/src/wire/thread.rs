//! A thread's record, and the metadata that clients label and filter by.

use indexmap::IndexMap;
use osier::{Json, Status, ThreadSummary, Values};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::messages::WireValues;
use super::state::{WireInterrupt, interrupts};
use super::ttl::WireTtl;
use super::{EmptyObject, WireError, time};
use crate::error::{ApiError, Result};
use crate::request::field;

const MAX_METADATA_BYTES: usize = 64 << 10;
/// The entries of a thread's metadata that name its graph.
const GRAPH_ENTRIES: [&str; 2] = ["graph_id", "assistant_id"];

#[derive(Serialize)]
pub struct WireThread<'a> {
    thread_id: &'a str,
    created_at: String,
    updated_at: String,
    state_updated_at: String,
    metadata: IndexMap<String, Json>,
    status: WireThreadStatus,
    config: EmptyObject,
    values: Option<WireValues<'a>>,
    /// By the id of the task that asks.
    interrupts: IndexMap<String, Vec<WireInterrupt<'a>>>,
    error: Option<WireError<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<WireTtl>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WireThreadStatus {
    Idle,
    Busy,
    Interrupted,
    Error,
}

/// The `metadata` of a request.
#[derive(Clone, Default)]
pub struct Metadata(IndexMap<String, Json>);

impl<'a> WireThread<'a> {
    /// `has_run` says that a run of the thread is queued or running.
    pub fn new(thread: &'a ThreadSummary, has_run: bool, values: Option<&'a Values>) -> Self {
        let mut metadata = thread.metadata.entries().unwrap_or_default();
        if let Some(graph) = &thread.graph {
            metadata.extend(GRAPH_ENTRIES.map(|name| (name.to_owned(), Json::of(graph))));
        }
        let status = match thread.status {
            _ if has_run => WireThreadStatus::Busy,
            Status::Running => WireThreadStatus::Busy,
            Status::Done => WireThreadStatus::Idle,
            Status::Paused => WireThreadStatus::Interrupted,
            Status::Failed if thread.is_cancelled() => WireThreadStatus::Interrupted,
            Status::Failed => WireThreadStatus::Error,
        };
        Self {
            thread_id: &thread.thread,
            created_at: time(thread.created),
            updated_at: time(thread.updated),
            state_updated_at: time(thread.updated),
            metadata,
            status,
            config: EmptyObject {},
            values: values.map(|values| WireValues(Some(values))),
            interrupts: thread.interrupts.iter().map(|asked| (asked.task.to_string(), interrupts([asked]))).collect(),
            error: thread.error.as_ref().map(WireError::from),
            ttl: None,
        }
    }
}

impl Metadata {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `object` has each of these entries.
    pub fn matches(&self, object: &impl Serialize) -> bool {
        if self.is_empty() {
            return true;
        }
        let object = Json::of(object);
        self.0.iter().all(|(name, wanted)| object.get(name).is_some_and(|own| own.canonical() == wanted.canonical()))
    }

    /// The graph that the entries name, and the other entries.
    pub fn split_graph(mut self) -> Result<(Option<String>, IndexMap<String, Json>)> {
        let mut graph = None;
        for name in GRAPH_ENTRIES {
            let Some(value) = self.0.shift_remove(name).filter(|value| !value.is_null()) else { continue };
            let invalid = || format!("`metadata.{name}` is not valid: expected a string, not {}", value.kind());
            let named = value.string().ok_or_else(|| ApiError::invalid(invalid()))?;
            graph.get_or_insert(named);
        }
        Ok((graph, self.0))
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(object) = field::object(deserializer)? else { return Ok(Self::default()) };
        if object.text().len() > MAX_METADATA_BYTES {
            return Err(D::Error::custom("it is past the limit of 64 KiB"));
        }
        Ok(Self(object.entries().unwrap_or_default()))
    }
}
