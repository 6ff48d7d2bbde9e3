//! Where an event comes from: its run, its graph and its task.

use osier::graph::{Body, Graph};
use osier::{Event, EventDetail, Json};
use osier_runs::QueuedRun;
use serde::Serialize;

use crate::wire::checkpoint::namespace;
use crate::wire::merged;
use crate::wire::run::RunRequest;

#[derive(Clone, Copy)]
pub struct StreamedRun<'a> {
    pub run: &'a QueuedRun,
    pub request: &'a RunRequest,
    pub graph: &'a Graph,
}

#[derive(Serialize)]
struct Metadata<'a> {
    run_id: &'a str,
    thread_id: &'a str,
    graph_id: &'a str,
    assistant_id: &'a str,
    #[serde(flatten)]
    task: Option<TaskMetadata<'a>>,
}

#[derive(Serialize)]
pub struct TaskMetadata<'a> {
    langgraph_step: u64,
    langgraph_node: &'a str,
    langgraph_checkpoint_ns: &'a str,
    checkpoint_ns: &'a str,
}

impl<'a> StreamedRun<'a> {
    /// The graph or subgraph that the event's node is in.
    pub fn graph_of(&self, event: &Event) -> &'a Graph {
        let mut graph = self.graph;
        for node in &event.path {
            if let Some(Body::Subgraph(child)) = graph.nodes.get(node).map(|node| &node.body) {
                graph = child;
            }
        }
        graph
    }

    /// The run's own metadata, and what names it and `task`.
    pub fn metadata(&self, task: Option<TaskMetadata<'_>>) -> Json {
        let QueuedRun { id, thread, graph, .. } = self.run;
        let assistant_id = &self.request.assistant_id;
        let own = Json::of(&Metadata { run_id: id, thread_id: thread, graph_id: graph, assistant_id, task });
        match &self.request.metadata {
            Some(given) => merged(given, &own),
            None => own,
        }
    }

    /// As [`StreamedRun::metadata`] for the event's task, with what the node's library has said.
    pub fn metadata_of(&self, event: &Event) -> Json {
        let own = self.metadata(Some(TaskMetadata::new(event.step, &event.node, &task_namespace(event))));
        match library_metadata(event) {
            Some(library) => merged(library, &own),
            None => own,
        }
    }

    /// The namespace to send the event under, or `None` if it is from a subgraph and those are not streamed.
    pub fn shown_namespace(&self, event: &Event) -> Option<String> {
        // A graph that the node invoked by itself is a subgraph too, although the host does not run it.
        let is_from_inner_graph = library_metadata(event).is_some_and(|it| it.get("langgraph_checkpoint_ns").is_some());
        if (is_from_inner_graph || !event.path.is_empty()) && !self.request.stream_subgraphs {
            return None;
        }
        Some(if is_from_inner_graph { task_namespace(event) } else { graph_namespace(event) })
    }
}

impl<'a> TaskMetadata<'a> {
    pub fn new(step: u64, node: &'a str, namespace: &'a str) -> Self {
        Self {
            langgraph_step: step,
            langgraph_node: node,
            langgraph_checkpoint_ns: namespace,
            checkpoint_ns: namespace,
        }
    }
}

fn graph_namespace(event: &Event) -> String {
    namespace(event.path.iter().zip(&event.within))
}

fn task_namespace(event: &Event) -> String {
    namespace(event.path.iter().zip(&event.within).chain([(&event.node, &event.task)]))
}

fn library_metadata(event: &Event) -> Option<&Json> {
    match event.detail.as_deref() {
        Some(EventDetail::Tool(tool)) => tool.metadata.as_ref(),
        _ => event.chunk.as_ref().map(|chunk| &chunk.metadata),
    }
}
