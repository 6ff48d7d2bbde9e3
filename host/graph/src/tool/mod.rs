//! Nodes that a model can call.
//!
//! A tool is an ordinary node, with its own plugin, grants and limits. What differs is both ends of its task:
//! it is sent a call's arguments, and what it returns, or why it failed, goes back as a message to its caller.
//! The caller then runs again, unless the tool hands the conversation to another node.

mod subgraph;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::code::ProgramResult;
use crate::route::{END, Target};
use crate::schedule::TaskResult;
use crate::state::{Action, Reducer, Schema, Write};
use crate::{ByName, Failure, FailureKind, Graph, Json, Key, Name, Node, NodeId};

/// The key that holds an agent's conversation.
pub(crate) const MESSAGES: &str = "messages";
/// The argument that becomes the first message of a tool with a conversation of its own.
pub(crate) const TASK: &str = "task";

/// Ends the result of a call that chose to hand off, if an earlier call did too.
const LOST_HANDOFF: &str =
    "\n\nThis call has not handed the conversation over, since an earlier call of the same reply has done so.";

#[derive(Debug)]
pub struct Tool {
    pub description: String,
    pub schema: Schema,
    /// Whether each call waits for a person's approval.
    pub approve: bool,
    /// Whether it has `next`, `route` or `goto`, and so may choose what runs in its caller's place.
    pub hands_off: bool,
    /// The nodes that may send it a call as a task of the next step, and that it then returns to.
    pub callers: Vec<NodeId>,
}

pub(crate) fn has_conversation(keys: &ByName<Key>) -> bool {
    keys.get(MESSAGES).is_some_and(|key| key.reducer == Reducer::Messages)
}

impl Tool {
    /// Parses the JSON text of a call's arguments, and checks them against the schema.
    pub fn checked_arguments(&self, arguments: &str) -> Result<Json, Failure> {
        // Some models write nothing at all for a tool that takes no arguments.
        let text = if arguments.trim().is_empty() { "{}" } else { arguments };
        let arguments = Json::parse(text).map_err(|error| format!("it {error}"));
        let checked = arguments.and_then(|arguments| self.schema.check(&arguments).map(|()| arguments));
        checked.map_err(|why| FailureKind::Input.because(format!("the call has bad arguments: {why}")))
    }

    pub(crate) fn task_property() -> Value {
        json!({"type": "string", "description": "What to do, with all that it needs. It cannot see this conversation."})
    }

    /// The one node among the `targets` of a tool that hands off. With none, it is [`END`].
    pub(crate) fn handoff(mut targets: Vec<Target>) -> Result<Target, Failure> {
        targets.dedup();
        match &targets[..] {
            [] => Ok(Target::new(END.into(), None)),
            [only] if only.input.is_none() => Ok(only.clone()),
            _ => Err(FailureKind::Node.because("a tool hands the conversation to one node, with `goto`")),
        }
    }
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

    /// The part of a tool's result that is also a delta: its entries for the keys in the node's `writes`.
    pub fn delta(graph: &Graph, node: &Node, result: &Json) -> Json {
        let mut entries = result.entries().unwrap_or_default();
        entries.retain(|key, _| key != MESSAGES && graph.has_key(&node.writes, key));
        Json::of(&entries)
    }

    /// Adds the message that tells the caller how the call went, and makes the caller run next, unless `finished`
    /// leads to another node.
    pub fn answer(&self, tool: &Node, result: Result<&Json, &Failure>, id: String, finished: TaskResult) -> TaskResult {
        let program = result.ok().zip(tool.code.as_ref()).map(|(result, code)| (ProgramResult::of(result), code));
        let has_failed = result.is_err() || program.as_ref().is_some_and(|(program, _)| program.error.is_some());
        let content = match (result, program) {
            (_, Some((program, code))) => program.text_for_model(code),
            (Ok(result), _) => result.string().unwrap_or_else(|| result.to_string()),
            // The rest is a stack and the task's log, which are for a person.
            (Err(failure), _) => format!("The tool failed: {}", failure.message.lines().next().unwrap_or_default()),
        };
        let mut message = IndexMap::from([("role", "tool"), ("tool_call_id", &self.id), ("name", &tool.name)]);
        message.extend([("content", content.as_str()), ("id", &id)]);
        message.extend(has_failed.then_some(("status", "error")));
        let TaskResult { mut writes, .. } = finished;
        let value = Json::of(&[message]);
        writes.push(Write { key: MESSAGES.into(), reducer: Reducer::Messages, value, action: Action::Reduce });
        let handoff = finished.targets.into_iter().next().filter(|target| target.node != self.caller);
        let mut targets = vec![Target { is_replaced: handoff.is_some(), ..Target::new(self.caller.clone(), None) }];
        targets.extend(handoff.filter(|target| *target.node != *END));
        TaskResult { writes, targets, error: result.err().cloned(), ..finished }
    }

    /// Says in the message of an [`answer`](Self::answer), unless it already does, that its handoff is not followed.
    pub(crate) fn note_lost_handoff(answer: &mut TaskResult) {
        let Some(write) = answer.writes.last_mut().filter(|write| *write.key == *MESSAGES) else { return };
        let Ok([mut message]) = write.value.to::<[IndexMap<String, String>; 1]>() else { return };
        if let Some(content) = message.get_mut("content").filter(|content| !content.ends_with(LOST_HANDOFF)) {
            content.push_str(LOST_HANDOFF);
            write.value = Json::of(&[message]);
        }
    }
}
