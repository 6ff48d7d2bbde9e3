//! The modes `tasks` and `checkpoints`, and `debug`, which has the events of both.

use indexmap::IndexMap;
use osier::graph::Name;
use osier::{Event, Failure, FailureKind, Json, TaskKey, TaskState, ThreadState};
use serde::Serialize;

use super::mode::{Output, StreamMode};
use crate::wire::checkpoint::WireCheckpoint;
use crate::wire::messages::values_out;
use crate::wire::state::{StateParts, WireInterrupt, WireState, interrupts};
use crate::wire::time;

#[derive(Default)]
pub struct TaskEvents {
    /// The tasks that have been announced and have no result yet.
    open: IndexMap<TaskKey, OpenTask>,
}

struct OpenTask {
    namespace: String,
    /// The subgraph nodes that lead to it, and then its own node.
    path: Vec<Name>,
    step: u64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Checkpoint,
    Task,
    TaskResult,
}

#[derive(Serialize)]
struct DebugEvent<'a> {
    step: u64,
    timestamp: String,
    #[serde(rename = "type")]
    kind: Kind,
    payload: &'a Json,
}

#[derive(Serialize)]
struct TaskStarted<'a> {
    id: String,
    name: &'a str,
    input: Json,
    triggers: [String; 1],
}

#[derive(Serialize)]
struct TaskEnded<'a> {
    id: String,
    name: &'a str,
    error: Option<&'a str>,
    result: Json,
    interrupts: Vec<WireInterrupt<'a>>,
}

#[derive(Serialize)]
struct CheckpointEvent<'a> {
    #[serde(flatten)]
    state: &'a WireState<'a>,
    config: Option<CheckpointConfig<'a>>,
    parent_config: Option<CheckpointConfig<'a>>,
}

#[derive(Serialize)]
struct CheckpointConfig<'a> {
    configurable: &'a WireCheckpoint<'a>,
}

impl TaskEvents {
    pub fn add_checkpoint(&mut self, output: &mut Output<'_>, namespace: &str, event: &Event, snapshot: &ThreadState) {
        Kind::Checkpoint.add(output, namespace, event.step, || {
            let state = WireState::new(snapshot, StateParts { values: true, subgraphs: false });
            let config = state.checkpoint.as_ref().map(|configurable| CheckpointConfig { configurable });
            let parent_config = state.parent_checkpoint.as_ref().map(|configurable| CheckpointConfig { configurable });
            Json::of(&CheckpointEvent { state: &state, config, parent_config })
        });
        if !Kind::Task.is_wanted(output) {
            return;
        }
        let step = event.step + 1;
        for (task, input) in starting_tasks(snapshot) {
            let mut path = event.path.clone();
            path.push(task.node.clone());
            self.open.insert(task.key, OpenTask { namespace: namespace.to_owned(), path, step });
            let triggers = [format!("branch:to:{}", task.node)];
            let started = TaskStarted { id: task.key.to_string(), name: &task.node, input, triggers };
            Kind::Task.add(output, namespace, step, || Json::of(&started));
        }
    }

    pub fn add_result(&mut self, output: &mut Output<'_>, namespace: &str, event: &Event, result: Json) {
        self.open.swap_remove(&event.task);
        Kind::TaskResult.add(output, namespace, event.step, || {
            let id = event.task.to_string();
            Json::of(&TaskEnded { id, name: &event.node, error: None, result, interrupts: Vec::new() })
        });
    }

    /// Says why each task that has no result stopped.
    pub fn finish(&mut self, output: &mut Output<'_>, state: &ThreadState) {
        for (key, OpenTask { namespace, path, step }) in std::mem::take(&mut self.open).into_iter().rev() {
            let Some(node) = path.last() else { continue };
            let asked = state.interrupts.iter().filter(|asked| asked.task == key || asked.path.starts_with(&path));
            let is_own = |error: &&Failure| error.kind == FailureKind::Cancelled || error.node.as_deref() == Some(node);
            let ended = TaskEnded {
                id: key.to_string(),
                name: node,
                error: state.error.as_ref().filter(is_own).map(|failure| failure.message.as_str()),
                result: Json::empty_object(),
                interrupts: interrupts(asked),
            };
            Kind::TaskResult.add(output, &namespace, step, || Json::of(&ended));
        }
    }
}

/// The unfinished tasks of the step after `snapshot`, each with its item or else the state.
pub fn starting_tasks(snapshot: &ThreadState) -> impl Iterator<Item = (&TaskState, Json)> {
    let mut values = None;
    snapshot.tasks.iter().filter(|task| !task.is_finished).map(move |task| {
        let input = match &task.input {
            Some(item) => snapshot.state.graph().shown(item.clone()),
            None => values.get_or_insert_with(|| values_out(&snapshot.state)).clone(),
        };
        (task, input)
    })
}

impl Kind {
    fn mode(self) -> StreamMode {
        match self {
            Self::Checkpoint => StreamMode::Checkpoints,
            Self::Task | Self::TaskResult => StreamMode::Tasks,
        }
    }

    fn is_wanted(self, output: &Output<'_>) -> bool {
        output.wants(self.mode()) || output.wants(StreamMode::Debug)
    }

    fn add(self, output: &mut Output<'_>, namespace: &str, step: u64, payload: impl FnOnce() -> Json) {
        if !self.is_wanted(output) {
            return;
        }
        let payload = payload();
        output.add(self.mode(), namespace, || payload.clone());
        output.add(StreamMode::Debug, namespace, || {
            Json::of(&DebugEvent { step, timestamp: time(osier_runs::now_ms()), kind: self, payload: &payload })
        });
    }
}
