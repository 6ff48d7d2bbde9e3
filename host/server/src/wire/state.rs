//! Threads, and their states at checkpoints.

use indexmap::IndexMap;
use osier::catalog::{Listed, Standing};
use osier::graph::Name;
use osier::{Cause, Interrupt, Json, StateSnapshot, TaskKey, TaskState};

use super::messages::{delta_out, values_out};
use super::{NOTHING, checkpoint_id, error, merged, object, time};

/// Each status of a thread, with the standings that it covers.
pub const STATUSES: [(&str, &[Standing]); 4] = [
    ("idle", &[Standing::Done]),
    ("busy", &[Standing::Running]),
    ("interrupted", &[Standing::Paused, Standing::Cancelled]),
    ("error", &[Standing::Failed]),
];

pub fn thread(thread: &Listed, is_busy: bool, values: Option<Json>) -> Json {
    let standing = if is_busy { Standing::Running } else { thread.standing };
    let status = STATUSES.iter().find(|(_, standings)| standings.contains(&standing)).map(|(status, _)| status);
    let graph = thread.graph.as_ref().map(|graph| object! {"graph_id": graph, "assistant_id": graph});
    let asked = thread.interrupts.iter().map(|it| (it.task.to_string(), interrupts([it])));
    object! {
        "thread_id": thread.name,
        "created_at": time(thread.created),
        "updated_at": time(thread.updated),
        "state_updated_at": time(thread.updated),
        "metadata": graph.map_or_else(|| thread.metadata.clone(), |graph| merged(&thread.metadata, &graph)),
        "status": status,
        "config": Json::empty_object(),
        "values": values,
        "interrupts": asked.collect::<IndexMap<_, _>>(),
        "error": thread.error.as_ref().map(error),
    }
}

pub fn interrupts<'a>(interrupts: impl IntoIterator<Item = &'a Interrupt>) -> Vec<Json> {
    interrupts.into_iter().map(|interrupt| object! {"id": interrupt.id, "value": interrupt.value}).collect()
}

/// How LangGraph names a place within subgraphs.
pub fn namespace<'a>(within: impl IntoIterator<Item = (&'a Name, &'a TaskKey)>) -> String {
    Vec::from_iter(within.into_iter().map(|(node, task)| format!("{node}:{task}"))).join("|")
}

pub fn checkpoint(thread: &str, within: &[(Name, TaskKey)], label: &str) -> Json {
    let namespace = namespace(within.iter().map(|(node, task)| (node, task)));
    object! {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id(label)}
}

/// The state of a thread that has no checkpoint.
pub fn no_snapshot() -> Json {
    object! {
        "values": Json::empty_object(), "next": NOTHING, "tasks": NOTHING, "interrupts": NOTHING, "metadata": (),
        "created_at": (), "checkpoint": (), "parent_checkpoint": (), "checkpoint_id": (), "parent_checkpoint_id": (),
    }
}

pub fn snapshot(thread: &str, moment: &StateSnapshot, subgraphs: bool) -> Json {
    let task = |task: &TaskState| {
        let inner = task.inner.as_deref();
        object! {
            "id": task.key.to_string(),
            "name": task.node,
            "path": [if task.input.is_some() { "__pregel_push" } else { "__pregel_pull" }, &task.node],
            "error": task.error.as_ref().map(|error| &error.message),
            "interrupts": interrupts(&task.interrupts),
            "checkpoint": inner.map(|inner| checkpoint(thread, &inner.within, &inner.checkpoint)),
            "state": inner.filter(|_| subgraphs).map(|inner| snapshot(thread, inner, true)),
            "result": task.delta.as_ref().map(|delta| delta_out(moment.state.graph(), delta)),
        }
    };
    let unfinished = moment.tasks.iter().filter(|task| !task.is_finished).map(|task| &*task.node);
    object! {
        "values": values_out(&moment.state),
        "next": Vec::from_iter(unfinished.chain(moment.step.is_none().then_some("__start__"))),
        "tasks": Vec::from_iter(moment.tasks.iter().map(task)),
        "interrupts": interrupts(moment.tasks.iter().flat_map(|task| &task.interrupts)),
        "metadata": metadata(thread, moment),
        "created_at": time(moment.time),
        "checkpoint": checkpoint(thread, &moment.within, &moment.checkpoint),
        "parent_checkpoint": moment.parent.as_ref().map(|parent| checkpoint(thread, &moment.within, parent)),
        "checkpoint_id": checkpoint_id(&moment.checkpoint),
        "parent_checkpoint_id": moment.parent.as_deref().map(checkpoint_id),
    }
}

pub fn metadata(thread: &str, moment: &StateSnapshot) -> Json {
    let source = match moment.cause {
        Cause::Input => "input",
        Cause::Step | Cause::Partial => "loop",
        Cause::Update => "update",
        Cause::Fork => "fork",
    };
    let (step, graph) = (moment.step.map_or(-1, |step| step as i64), &moment.state.graph().name);
    object! {"source": source, "step": step, "parents": Json::empty_object(), "graph_id": graph, "thread_id": thread}
}
