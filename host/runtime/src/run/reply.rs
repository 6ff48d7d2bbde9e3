//! Giving a model's reply the id under which its tokens were streamed, so that a client sees one message.

use osier_graph::message::{Message, MessageRole};
use osier_graph::{Graph, Json};

use crate::TaskKey;

/// What has been streamed of one reply.
#[derive(Default)]
pub(super) struct StreamedReply {
    pub text: String,
    pub call_ids: Vec<String>,
}

/// Whether a message with this content was made from the reply.
type IsSource = fn(&StreamedReply, &Message, &str) -> bool;

impl TaskKey {
    /// The id of an assistant message that this task streams during the run with this id. See [`Event::reply`](crate::Event::reply).
    pub fn reply_id(self, run_id: &str, reply: usize) -> String {
        if reply == 0 { format!("{run_id}-{self}") } else { format!("{run_id}-{self}-{reply}") }
    }
}

/// The delta, in which each assistant message with no id has that of the reply which it was made from.
///
/// `streamed` has each reply with its id.
pub(super) fn named(graph: &Graph, delta: &Json, mut streamed: Vec<(String, &StreamedReply)>) -> Option<Json> {
    let mut entries = delta.entries()?;
    for is_source in [has_same_call, is_same, is_edited, is_rewritten] {
        for (_, write) in entries.iter_mut().filter(|(key, _)| graph.holds_messages(key)) {
            name_messages(write, &mut streamed, is_source);
        }
    }
    Some(Json::of(&entries))
}

/// Takes the replies that it uses out of `streamed`.
fn name_messages(write: &mut Json, streamed: &mut Vec<(String, &StreamedReply)>, is_source: IsSource) {
    let unused = streamed.len();
    if unused == 0 {
        return;
    }
    let mut messages = write.listed();
    for stored in messages.iter_mut().rev() {
        let Some(mut message) = Message::parse(stored) else { continue };
        if message.role() == Some(MessageRole::Assistant)
            && !message.fields.contains_key("id")
            && let Some(content) = message.text("content")
            && let Some(index) = streamed.iter().rposition(|(_, reply)| is_source(reply, &message, &content))
        {
            message.set("id", &streamed.remove(index).0);
            *stored = message.to_json();
        }
    }
    if streamed.len() < unused {
        *write = Json::of(&messages);
    }
}

fn has_same_call(reply: &StreamedReply, message: &Message, _content: &str) -> bool {
    let is_streamed =
        |call: &Json| call.get("id").and_then(|id| id.string()).is_some_and(|id| reply.call_ids.contains(&id));
    !reply.call_ids.is_empty() && message.tool_calls().first().is_some_and(is_streamed)
}

fn is_same(reply: &StreamedReply, _message: &Message, content: &str) -> bool {
    reply.text == content
}

/// Whether the node only cut the reply or added to it.
fn is_edited(reply: &StreamedReply, _message: &Message, content: &str) -> bool {
    !content.is_empty() && !reply.text.is_empty() && (reply.text.contains(content) || content.contains(&reply.text))
}

/// A message that matches no reply is taken to replace the last one with text that no message has claimed.
fn is_rewritten(reply: &StreamedReply, _message: &Message, _content: &str) -> bool {
    !reply.text.is_empty()
}
