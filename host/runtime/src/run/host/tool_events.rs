//! Tells whoever streams the run when a task that answers a tool call starts and ends.

use osier_graph::message::FunctionCall;
use osier_graph::{Body, Failure, Json, Source};
use serde_json::json;

use super::TaskHost;
use crate::run::task::TaskOutput;
use crate::{Event, EventDetail, EventKind, TaskKey, ToolEvent, ToolStage};

/// The entry of the item with which `std:agent` sends itself a call of an MCP server's tool.
const MCP_CALL: &str = "__mcp__";

struct AnsweredCall {
    id: String,
    name: String,
    /// JSON text, unless the model got it wrong.
    arguments: String,
}

impl TaskHost {
    pub fn report_tool_start(&self) {
        let Some(call) = self.answered_call() else { return };
        let arguments = Json::parse(&call.arguments).unwrap_or_else(|_| Json::of(&call.arguments));
        self.report_tool(call, ToolStage::Started, arguments);
    }

    pub fn report_tool_end(&self, outcome: Result<&TaskOutput, &Failure>) {
        let Some(call) = self.answered_call() else { return };
        let message = match outcome {
            Err(failure) => {
                // The other lines are a stack and the task's log.
                let reason = Json::of(failure.message.lines().next().unwrap_or_default());
                return self.report_tool(call, ToolStage::Failed, reason);
            }
            Ok(TaskOutput { value: Some(value), .. }) if self.parent_call.is_some() => {
                let content = value.string().unwrap_or_else(|| value.to_string());
                json!({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": content}).into()
            }
            Ok(TaskOutput { result, .. }) => {
                result.writes.last().and_then(|write| write.value.listed().pop()).unwrap_or_else(Json::null)
            }
        };
        if message.get("status").and_then(|status| status.string()).is_some_and(|status| status == "error") {
            self.report_tool(call, ToolStage::Failed, message.get("content").unwrap_or_else(Json::null));
        } else {
            self.report_tool(call, ToolStage::Ended, message);
        }
    }

    /// `None` also if nobody is listening.
    fn answered_call(&self) -> Option<AnsweredCall> {
        if !self.run().has_listener(EventKind::Tool) {
            return None;
        }
        let node = self.node();
        let name = node.name.to_string();
        if let Some(call) = &self.tool_call {
            return Some(AnsweredCall { id: call.id.clone(), name, arguments: call.arguments.clone() });
        }
        if self.parent_call.is_some() {
            let id = TaskKey::from(self.scoped_id()).to_string();
            return node.tool.as_ref().map(|_| AnsweredCall { id, name, arguments: self.input().to_string() });
        }
        if !matches!(&node.body, Body::Plugin(function) if function.source == Source::Std) {
            return None;
        }
        let FunctionCall { id, name, arguments } =
            FunctionCall::parse(&self.item.as_ref()?.get(MCP_CALL)?.get("call")?)?;
        Some(AnsweredCall { id: id?.string()?, name: name?.string()?, arguments })
    }

    fn report_tool(&self, call: AnsweredCall, stage: ToolStage, value: Json) {
        let tool = ToolEvent { call_id: call.id, name: call.name, stage, value, metadata: None };
        let event = self.event(EventKind::Tool, Json::null);
        self.frame.send(event.map(|event| Event { detail: Some(Box::new(EventDetail::Tool(tool))), ..event }));
    }
}
