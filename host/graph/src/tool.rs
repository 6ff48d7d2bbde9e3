//! Nodes that a model can call.
//!
//! A tool is an ordinary node, with its own plugin, grants and limits. What differs is both ends of its task:
//! it is sent a call's arguments, and what it returns, or why it failed, goes back as a message to its caller.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::route::Target;
use crate::schedule::TaskResult;
use crate::state::{Action, Reducer, Schema, Write};
use crate::{Failure, FailureKind, Graph, Json, Name, Node};

/// The key that holds an agent's conversation.
pub(crate) const MESSAGES: &str = "messages";

#[derive(Debug)]
pub struct Tool {
    pub schema: Schema,
}

/// The input of a tool's task.
#[derive(Debug, Serialize, Deserialize)]
pub struct ToolCall {
    /// Set by the host, so that a plugin cannot choose where the run goes next.
    #[serde(default)]
    pub caller: Name,
    pub id: String,
    /// JSON text, as the model wrote it, so that large integers survive and bad JSON is the tool's failure.
    pub arguments: String,
}

impl ToolCall {
    /// Reads what `caller` sent to a tool.
    pub fn sent_by(caller: &Node, input: Option<&Json>) -> Result<Self, Failure> {
        let call = input.and_then(|input| input.to::<Self>().ok());
        let call =
            call.ok_or_else(|| FailureKind::Node.because("a tool is sent `{id, arguments}`, both of them text"))?;
        Ok(Self { caller: caller.name.clone(), ..call })
    }

    pub fn checked_arguments(&self, tool: &Tool) -> Result<Json, Failure> {
        // Some models write nothing at all for a tool that takes no arguments.
        let text = if self.arguments.trim().is_empty() { "{}" } else { &self.arguments };
        let arguments = Json::parse(text).map_err(|error| format!("it {error}"));
        let checked = arguments.and_then(|arguments| tool.schema.check(&arguments).map(|()| arguments));
        checked.map_err(|why| FailureKind::Input.because(format!("the call has bad arguments: {why}")))
    }

    /// The part of a tool's result that is also a delta: its entries for the keys in the node's `writes`.
    pub fn delta(graph: &Graph, node: &Node, result: &Json) -> Json {
        let mut entries = result.entries().unwrap_or_default();
        entries.retain(|key, _| key != MESSAGES && graph.has_key(&node.writes, key));
        Json::of(&entries)
    }

    /// Adds the message that tells the caller how the call went, and makes the caller run next.
    pub fn answer(&self, tool: &Node, result: Result<&Json, &Failure>, id: String, finished: TaskResult) -> TaskResult {
        let content = match result {
            Ok(result) => result.string().unwrap_or_else(|| result.to_string()),
            // The rest is a stack and the task's log, which are for a person.
            Err(failure) => format!("The tool failed: {}", failure.message.lines().next().unwrap_or_default()),
        };
        let mut message = IndexMap::from([("role", "tool"), ("tool_call_id", &self.id), ("name", &tool.name)]);
        message.extend([("content", content.as_str()), ("id", &id)]);
        message.extend(result.is_err().then_some(("status", "error")));
        let TaskResult { mut writes, .. } = finished;
        let value = Json::of(&[message]);
        writes.push(Write { key: MESSAGES.into(), reducer: Reducer::Messages, value, action: Action::Reduce });
        let targets = vec![Target::new(self.caller.clone(), None)];
        TaskResult { writes, targets, error: result.err().cloned(), ..finished }
    }
}
