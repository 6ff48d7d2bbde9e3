//! A task's live events. Each is sent once, even if the plugin is blocked and runs again.

use osier_graph::Json;
use osier_sandbox::LiveEvent;
use osier_store::PartialReply;

use super::TaskHost;
use crate::run::reply;
use crate::{Event, EventKind, MessageChunk, TaskKey};

#[derive(Default)]
pub(super) struct LiveEvents {
    /// How many events the attempt has sent, and how many its latest invocation has emitted.
    sent: usize,
    emitted: usize,
    /// The tokens of the reply that is being streamed.
    partial: String,
    has_tokens: bool,
}

impl LiveEvents {
    pub fn rewind(&mut self) {
        *self = Self { sent: self.sent, ..Self::default() };
    }

    pub fn forget_sent(&mut self) {
        self.sent = 0;
    }

    pub fn end_reply(&mut self) {
        self.partial.clear();
    }

    /// Counts `event`, and says whether it has yet to be sent.
    fn admit(&mut self, event: &LiveEvent) -> bool {
        // Replayed calls send no tokens, so those need no counting.
        if let LiveEvent::Token(token) = event {
            self.partial.push_str(token);
            self.has_tokens = true;
            return true;
        }
        if let LiveEvent::MessageChunk { text, .. } = event {
            self.partial.push_str(text);
        }
        self.emitted += 1;
        let is_new = self.emitted > self.sent;
        self.sent = self.sent.max(self.emitted);
        is_new
    }
}

impl TaskHost {
    pub(super) fn send(&self, event: LiveEvent) {
        if !self.stream.lock().admit(&event) {
            return;
        }
        let node = &self.node().name;
        self.frame.send(match event {
            LiveEvent::Custom(value) => self.frame.event(EventKind::Custom, node, self.id, || value),
            LiveEvent::Log(line) => {
                self.trace.lock().log(&line);
                self.frame.event(EventKind::Log, node, self.id, || Json::of(&line))
            }
            LiveEvent::Token(token) => self.frame.event(EventKind::Token, node, self.id, || Json::of(&token)),
            LiveEvent::MessageChunk { text, message, metadata } => {
                let event = self.frame.event(EventKind::Token, node, self.id, || Json::of(&text));
                event.map(|event| Event { chunk: Some(Box::new(MessageChunk { message, metadata })), ..event })
            }
        });
    }

    /// The part of a reply that had been streamed when the task stopped.
    pub fn partial_reply(&self) -> Option<PartialReply> {
        let text = std::mem::take(&mut self.stream.lock().partial);
        (!text.is_empty()).then(|| PartialReply { node: self.node().name.clone(), path: self.frame.path.clone(), text })
    }

    /// The delta, with the id under which its reply was streamed.
    pub(super) fn with_reply_id(&self, delta: Json) -> Json {
        let Some(run_id) = self.run().options.run_id() else { return delta };
        // A cached result is used again, and so must not hold an id.
        if !self.stream.lock().has_tokens || self.node().cache.is_some() {
            return delta;
        }
        let id = TaskKey::from(self.scoped_id()).reply_id(run_id);
        reply::named(&self.frame.graph, &delta, &id).unwrap_or(delta)
    }
}
