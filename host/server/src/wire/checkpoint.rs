//! How clients name a checkpoint: by its id, and by the namespace of its subgraph.

use osier::graph::Name;
use osier::{Runtime, TaskKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{ApiError, Result};
use crate::request::field::Ignored;

/// The `checkpoint` of a request.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckpointRef {
    pub checkpoint_id: Option<String>,
    pub checkpoint_ns: Option<String>,
    #[serde(rename = "thread_id")]
    _thread_id: Ignored,
    /// The ids of the checkpoints around a subgraph's. Osier finds them from that one.
    #[serde(rename = "checkpoint_map")]
    _checkpoint_map: Ignored,
}

/// The `checkpoint` of a reply.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Checkpoint")]
pub struct WireCheckpoint<'a> {
    thread_id: &'a str,
    checkpoint_ns: String,
    pub checkpoint_id: String,
}

impl CheckpointRef {
    /// Fills in what is missing from the other places where a request may give it.
    pub fn or(self, id: Option<String>, namespace: Option<String>) -> Self {
        let checkpoint_ns = self.checkpoint_ns.filter(|own| !own.is_empty()).or(namespace);
        Self { checkpoint_id: self.checkpoint_id.or(id), checkpoint_ns, ..self }
    }

    pub fn label(&self) -> Option<String> {
        self.checkpoint_id.as_deref().map(checkpoint_label)
    }

    /// Whether it names a subgraph and none of its checkpoints.
    pub fn is_namespace_alone(&self) -> bool {
        self.checkpoint_id.is_none() && self.checkpoint_ns.as_ref().is_some_and(|namespace| !namespace.is_empty())
    }

    /// As [`CheckpointRef::label`], where a namespace alone stands for its subgraph's latest checkpoint.
    pub fn resolve(&self, runtime: &Runtime, thread: &str) -> Result<Option<String>> {
        let Some(namespace) = self.checkpoint_ns.as_deref().filter(|_| self.is_namespace_alone()) else {
            return Ok(self.label());
        };
        let task = match namespace.rsplit_once(':').map(|(_, task)| task.parse()) {
            Some(Ok(task)) => Some(task),
            _ => open_subgraph_task(runtime, thread, namespace)?,
        };
        let path =
            Vec::from_iter(namespace.split('|').map(|segment| segment.rsplit_once(':').map_or(segment, |it| it.0)));
        let label = match task {
            Some(task) => runtime.subgraph_checkpoint(thread, &path, task)?,
            None => None,
        };
        let unknown = || format!("thread `{thread:.300}` has no subgraph with the `checkpoint_ns` `{namespace:.300}`");
        label.map(Some).ok_or_else(|| ApiError::not_found(unknown()))
    }
}

/// The subgraph task under way that `namespace` leads to, where a segment may leave out its task's id.
fn open_subgraph_task(runtime: &Runtime, thread: &str, namespace: &str) -> Result<Option<TaskKey>> {
    let top = runtime.state_with_subgraphs(thread, None)?;
    let mut state = &top;
    for segment in namespace.split('|') {
        let mut named = state.tasks.iter().filter_map(|task| {
            let is_named = *task.node == *segment || segment == format!("{}:{}", task.node, task.key);
            task.subgraph.as_deref().filter(|_| is_named)
        });
        let Some(subgraph) = named.next() else { return Ok(None) };
        if named.next().is_some() {
            return Err(ApiError::invalid(format!(
                "`{segment:.100}` has several tasks; give the `checkpoint_ns` of one, from the state's `tasks`"
            )));
        }
        state = subgraph;
    }
    Ok(state.within.last().map(|(_, task)| *task))
}

impl<'a> WireCheckpoint<'a> {
    pub fn new(thread: &'a str, within: &[(Name, TaskKey)], label: &str) -> Self {
        let checkpoint_ns = namespace(within.iter().map(|(node, task)| (node, task)));
        Self { thread_id: thread, checkpoint_ns, checkpoint_id: checkpoint_id(label) }
    }
}

/// `node:task_id` for each subgraph task, outermost first, joined by `|`.
pub fn namespace<'a>(within: impl IntoIterator<Item = (&'a Name, &'a TaskKey)>) -> String {
    Vec::from_iter(within.into_iter().map(|(node, task)| format!("{node}:{task}"))).join("|")
}

/// Clients sort checkpoints by their ids as text, so the number in front is padded.
pub fn checkpoint_id(label: &str) -> String {
    format!("{label:0>17}")
}

/// The reverse of [`checkpoint_id`].
pub fn checkpoint_label(id: &str) -> String {
    let (number, suffix) = id.split_once('-').unwrap_or_default();
    match number.parse::<u64>() {
        Ok(number) => format!("{number}-{suffix}"),
        Err(_) => id.to_owned(),
    }
}
