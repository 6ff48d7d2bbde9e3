//! A thread's record, and the metadata that clients label and filter by.

use indexmap::IndexMap;
use osier::catalog::{RowsSize, ThreadSize};
use osier::{Json, Status, ThreadSummary, Values};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::messages::WireValues;
use super::state::{WireInterrupt, interrupts};
use super::ttl::WireTtl;
use super::{EmptyObject, WireError, time};
use crate::assistants::stored_id;
use crate::error::{ApiError, Result};
use crate::openapi::Object;
use crate::request::field;

const MAX_METADATA_BYTES: usize = 64 << 10;
const MAX_FILTERS: usize = 32;
/// The entries of a thread's metadata that name its graph.
const GRAPH_ENTRIES: [&str; 2] = ["graph_id", "assistant_id"];

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Thread")]
pub struct WireThread<'a> {
    thread_id: &'a str,
    created_at: String,
    updated_at: String,
    state_updated_at: String,
    metadata: IndexMap<String, Json>,
    status: WireThreadStatus,
    config: EmptyObject,
    #[schemars(with = "Option<Object>")]
    pub values: Option<WireValues<'a>>,
    /// By the id of the task that asks.
    interrupts: IndexMap<String, Vec<WireInterrupt<'a>>>,
    error: Option<WireError<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<WireTtl>,
    /// What a search's `extract` asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extracted: Option<IndexMap<String, Json>>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ThreadStatus")]
pub enum WireThreadStatus {
    Idle,
    Busy,
    Interrupted,
    Error,
}

/// What a thread takes in the store.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ThreadStorage")]
pub struct WireStorage<'a> {
    thread_id: &'a str,
    total_bytes: i64,
    /// With the deltas that they hold.
    checkpoints: StorageSection,
    /// Snapshots of the whole state. Nothing is stored by key, so `by_channel` is empty.
    channel_values: StorageSection,
    /// The journals and results of tasks.
    pending_writes: StorageSection,
}

#[derive(Serialize, JsonSchema)]
struct StorageSection {
    count: i64,
    bytes: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    by_channel: Option<EmptyObject>,
}

/// The `metadata` of a request.
#[derive(Clone, Default, JsonSchema)]
#[schemars(with = "Object", inline, description = "At most 64 KiB.")]
pub struct Metadata(IndexMap<String, Json>);

impl<'a> WireThread<'a> {
    /// `has_run` says that a run of the thread is queued or running.
    pub fn new(thread: &'a ThreadSummary, has_run: bool, values: Option<&'a Values>) -> Self {
        let mut metadata = thread.metadata.entries().unwrap_or_default();
        if let Some(graph) = &thread.graph {
            metadata.insert("graph_id".to_owned(), Json::of(graph));
            metadata.entry("assistant_id".to_owned()).or_insert_with(|| Json::of(graph));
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
            extracted: None,
        }
    }
}

impl<'a> WireStorage<'a> {
    pub fn new(thread: &'a str, size: ThreadSize) -> Self {
        let ThreadSize { checkpoints, snapshots, task_events } = size;
        let section = |rows: RowsSize| StorageSection { count: rows.count, bytes: rows.bytes, by_channel: None };
        Self {
            thread_id: thread,
            total_bytes: checkpoints.bytes + snapshots.bytes + task_events.bytes,
            checkpoints: section(checkpoints),
            channel_values: StorageSection { by_channel: Some(EmptyObject {}), ..section(snapshots) },
            pending_writes: section(task_events),
        }
    }
}

impl Metadata {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn entries(&self) -> &IndexMap<String, Json> {
        &self.0
    }

    /// The entries, as a search takes them.
    pub fn filters(&self) -> Result<Vec<(String, Json)>> {
        if self.0.len() > MAX_FILTERS {
            return Err(ApiError::invalid(format!("a search has at most {MAX_FILTERS} entries of `metadata`")));
        }
        Ok(self.0.clone().into_iter().collect())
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
            // A stored assistant's id is an ordinary entry.
            match stored_id(&named).filter(|_| name == "assistant_id") {
                Some(id) => _ = self.0.insert(name.to_owned(), Json::of(&id)),
                None => _ = graph.get_or_insert(named),
            }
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
