//! Giving a model's reply the id under which its tokens were streamed, so that a client sees one message.

use osier_graph::message::{Message, MessageRole};
use osier_graph::{Graph, Json};

use crate::TaskKey;

impl TaskKey {
    /// The id of an assistant message that this task streams during the run with this id. See [`Event::reply`](crate::Event::reply).
    pub fn reply_id(self, run_id: &str, reply: usize) -> String {
        if reply == 0 { format!("{run_id}-{self}") } else { format!("{run_id}-{self}-{reply}") }
    }
}

/// The delta, in which each assistant message with no id has that of the reply which it was made from.
///
/// `streamed` has each reply's id and text.
pub(super) fn named(graph: &Graph, delta: &Json, mut streamed: Vec<(String, &str)>) -> Option<Json> {
    let mut entries = delta.entries()?;
    for is_source in [is_same, is_edited, is_rewritten] {
        for (_, write) in entries.iter_mut().filter(|(key, _)| graph.holds_messages(key)) {
            name_messages(write, &mut streamed, is_source);
        }
    }
    Some(Json::of(&entries))
}

/// Takes the replies that it uses out of `streamed`.
fn name_messages(write: &mut Json, streamed: &mut Vec<(String, &str)>, is_source: fn(&str, &str) -> bool) {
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
            && let Some(index) = streamed.iter().rposition(|(_, text)| is_source(text, &content))
        {
            message.set("id", &streamed.remove(index).0);
            *stored = message.to_json();
        }
    }
    if streamed.len() < unused {
        *write = Json::of(&messages);
    }
}

fn is_same(reply: &str, content: &str) -> bool {
    reply == content
}

/// Whether the node only cut the reply or added to it.
fn is_edited(reply: &str, content: &str) -> bool {
    !content.is_empty() && (reply.contains(content) || content.contains(reply))
}

/// A message that matches no reply is taken to replace the last one that no message has claimed.
fn is_rewritten(_reply: &str, _content: &str) -> bool {
    true
}
