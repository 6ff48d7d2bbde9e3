//! Giving a model's reply the id under which its tokens were streamed, so that a client sees one message.

use osier_graph::state::Reducer;
use osier_graph::{Graph, Json};

use crate::TaskKey;

impl TaskKey {
    /// The id of the assistant message that this task streams during the run with this id.
    pub fn reply_id(self, run_id: &str) -> String {
        format!("{run_id}-{self}")
    }
}

/// The delta with `id` on its last assistant message, if that has none of its own.
pub(super) fn named(graph: &Graph, delta: &Json, id: &str) -> Option<Json> {
    let mut entries = delta.entries()?;
    let holds_messages = |key: &str| graph.keys.get(key).is_some_and(|key| key.reducer == Reducer::Messages);
    let (_, write) = entries.iter_mut().find(|(key, _)| holds_messages(key))?;
    let mut messages = write.listed();
    let is_reply = |message: &&mut Json| message.get("role").is_some_and(|role| role.text() == "\"assistant\"");
    let reply = messages.iter_mut().rfind(is_reply).filter(|reply| reply.get("id").is_none())?;
    let mut fields = reply.entries()?;
    fields.insert("id".to_owned(), Json::of(id));
    *reply = Json::of(&fields);
    *write = Json::of(&messages);
    Some(Json::of(&entries))
}
