//! A task's live events. Each is sent once, even if the plugin is blocked and runs again.

use std::collections::BTreeMap;

use osier_graph::Json;
use osier_sandbox::LiveEvent;
use osier_store::PartialReply;

use super::TaskHost;
use crate::run::reply::{self, StreamedReply};
use crate::{Event, EventDetail, EventKind, MessageChunk, TaskKey, ToolEvent};

#[derive(Default)]
pub(super) struct LiveEvents {
    /// How many events the attempt has sent, and how many its latest invocation has emitted.
    pub sent: usize,
    emitted: usize,
    /// The tokens of the reply that the node is streaming through a library.
    library_reply: String,
    /// Each reply that the host has streamed for the task, in the order in which they began.
    replies: Vec<StreamedReply>,
    /// The place in `replies` of each that has not ended, by the sandbox's number for it.
    open_replies: BTreeMap<u64, usize>,
}

impl LiveEvents {
    pub fn rewind(&mut self) {
        self.emitted = 0;
        self.library_reply.clear();
        // The replies themselves are kept, since a replay may store them and the client already has their ids.
        self.open_replies.clear();
    }

    pub fn forget_sent(&mut self) {
        self.sent = 0;
    }

    pub fn end_library_reply(&mut self) {
        self.library_reply.clear();
    }

    /// Adds a piece to a reply, and returns the reply's place among the task's.
    fn add_piece(&mut self, reply: u64, text: &str, call_id: Option<&String>) -> usize {
        let index = *self.open_replies.entry(reply).or_insert(self.replies.len());
        if index == self.replies.len() {
            self.replies.push(StreamedReply::default());
        }
        self.replies[index].text.push_str(text);
        self.replies[index].call_ids.extend(call_id.cloned());
        index
    }

    /// Counts `event`, and says whether it has yet to be sent.
    fn admit(&mut self, event: &LiveEvent) -> bool {
        // Replayed calls send no tokens, so those need no counting.
        if matches!(event, LiveEvent::Token { .. } | LiveEvent::ToolCall { .. } | LiveEvent::ReplyEnded { .. }) {
            return true;
        }
        if let LiveEvent::MessageChunk { text, .. } = event {
            self.library_reply.push_str(text);
        }
        self.emitted += 1;
        let is_new = self.emitted > self.sent;
        self.sent = self.sent.max(self.emitted);
        is_new
    }
}

impl TaskHost {
    /// The task's event, if anyone is listening for its kind.
    pub fn event(&self, kind: EventKind, data: impl FnOnce() -> Json) -> Option<Event> {
        self.frame.event_from(self.origin(), kind, &self.node().name, self.id, data)
    }

    pub(super) fn send(&self, event: LiveEvent) {
        if !self.stream.lock().admit(&event) {
            return;
        }
        self.frame.send(match event {
            LiveEvent::Custom(value) => self.event(EventKind::Custom, || value),
            LiveEvent::Log(line) => {
                self.trace.lock().log(&line);
                self.event(EventKind::Log, || Json::of(&line))
            }
            LiveEvent::Token { reply, text } => {
                let reply = self.stream.lock().add_piece(reply, &text, None);
                let event = self.event(EventKind::Token, || Json::of(&text));
                event.map(|event| Event { reply, ..event })
            }
            LiveEvent::ToolCall { reply, piece } => {
                let reply = self.stream.lock().add_piece(reply, "", piece.id.as_ref());
                self.reply_event(reply, EventDetail::ToolCall(piece))
            }
            LiveEvent::ReplyEnded { reply, message } => {
                let reply = self.stream.lock().open_replies.remove(&reply);
                reply.and_then(|reply| self.reply_event(reply, EventDetail::ReplyEnded(message)))
            }
            LiveEvent::MessageChunk { text, message, metadata } => self.library_event(&text, message, metadata),
        });
    }

    fn reply_event(&self, reply: usize, detail: EventDetail) -> Option<Event> {
        self.event(EventKind::Reply, Json::null).map(|event| Event { reply, detail: Some(Box::new(detail)), ..event })
    }

    /// What a guest gave to `emit-token`. With no text, the message may be `{tool_event}` or `{library_event}`.
    fn library_event(&self, text: &str, message: Json, metadata: Json) -> Option<Event> {
        let report = |name| if text.is_empty() { message.get(name) } else { None };
        if let Some(tool) = report("tool_event").and_then(|tool| tool.to::<ToolEvent>().ok()) {
            let detail = Some(Box::new(EventDetail::Tool(ToolEvent { metadata: Some(metadata), ..tool })));
            return self.event(EventKind::Tool, Json::null).map(|event| Event { detail, ..event });
        }
        let (event, message) = match report("library_event") {
            Some(own) => (self.event(EventKind::Library, Json::null)?, own),
            None => (self.event(EventKind::Token, || Json::of(text))?, message),
        };
        Some(Event { chunk: Some(Box::new(MessageChunk { message, metadata })), ..event })
    }

    /// The parts of replies that had been streamed when the task stopped.
    pub fn partial_replies(&self) -> Vec<PartialReply> {
        let LiveEvents { mut replies, open_replies, library_reply, .. } = std::mem::take(&mut *self.stream.lock());
        let texts =
            open_replies.into_values().map(|index| std::mem::take(&mut replies[index].text)).chain([library_reply]);
        let partial = |text| PartialReply { node: self.node().name.clone(), path: self.path(), text };
        texts.filter(|text| !text.is_empty()).map(partial).collect()
    }

    /// The delta, with the ids under which its replies were streamed.
    pub(super) fn with_reply_ids(&self, delta: Json) -> Json {
        let Some(run_id) = self.run().options.run_id() else { return delta };
        let stream = self.stream.lock();
        // A cached result is used again, and so must not hold an id. A child's result is not stored as a message.
        if stream.replies.is_empty() || self.node().cache.is_some() || self.parent_call.is_some() {
            return delta;
        }
        let task = TaskKey::from(self.scoped_id());
        let replies = stream.replies.iter().enumerate();
        let streamed = replies.map(|(index, reply)| (task.reply_id(run_id, index), reply)).collect();
        reply::named(&self.frame.graph, &delta, streamed).unwrap_or(delta)
    }
}
