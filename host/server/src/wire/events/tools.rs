//! The mode `tools`.
//!
//! LangGraph has one form for it in Python and another in JavaScript. A program gets that of its language, and a graph
//! file gets JavaScript's, which is the one that `useStream` reads.

use indexmap::IndexMap;
use osier::graph::{Graph, Source};
use osier::{Event, EventDetail, Json, ToolEvent, ToolStage};

use super::mode::{Output, StreamMode};
use crate::wire::messages::message_out;

pub fn add(output: &mut Output<'_>, namespace: &str, graph: &Graph, event: &Event) {
    let Some(EventDetail::Tool(tool)) = event.detail.as_deref() else { return };
    output.add(
        StreamMode::Tools,
        namespace,
        || if is_python(graph) { python_form(tool) } else { javascript_form(tool) },
    );
}

/// The event's value, with a message in LangChain's form.
pub fn shown_value(tool: &ToolEvent) -> Json {
    let is_stored_message = tool.stage == ToolStage::Ended && tool.metadata.is_none();
    if is_stored_message { message_out(&tool.value) } else { tool.value.clone() }
}

fn is_python(graph: &Graph) -> bool {
    match graph.from.as_ref().map(|function| &function.source) {
        Some(Source::Python(_)) => true,
        Some(Source::UntrustedScript(path)) => path.extension().is_some_and(|extension| extension == "py"),
        _ => false,
    }
}

fn python_form(tool: &ToolEvent) -> Json {
    let (event, field) = match tool.stage {
        ToolStage::Started => ("tool-started", "input"),
        ToolStage::Output => ("tool-output-delta", "delta"),
        ToolStage::Ended => ("tool-finished", "output"),
        ToolStage::Failed => ("tool-error", "message"),
    };
    let mut entries = IndexMap::from([("event", Json::of(event)), ("tool_call_id", Json::of(&tool.call_id))]);
    if tool.stage == ToolStage::Started {
        entries.insert("tool_name", Json::of(&tool.name));
    }
    entries.insert(field, shown_value(tool));
    Json::of(&entries)
}

fn javascript_form(tool: &ToolEvent) -> Json {
    let (event, field) = match tool.stage {
        ToolStage::Started => ("on_tool_start", "input"),
        ToolStage::Output => ("on_tool_event", "data"),
        ToolStage::Ended => ("on_tool_end", "output"),
        ToolStage::Failed => ("on_tool_error", "error"),
    };
    Json::of(&IndexMap::from([
        ("event", Json::of(event)),
        ("toolCallId", Json::of(&tool.call_id)),
        ("name", Json::of(&tool.name)),
        (field, shown_value(tool)),
    ]))
}
