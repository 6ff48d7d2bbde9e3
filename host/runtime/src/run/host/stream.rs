//! A task's live events. Each is sent once, however often a block makes its plugin run.

use osier_graph::Json;
use osier_sandbox::LiveEvent;
use osier_store::PartialReply;

use super::TaskHost;
use crate::run::reply;
use crate::{EventKind, TaskKey};

#[derive(Default)]
pub(super) struct Stream {
    /// How many events the attempt has sent, and how many the latest run of its plugin has come to.
    sent: usize,
    reached: usize,
    /// The tokens of the reply that is being streamed.
    partial: String,
    has_tokens: bool,
}

impl Stream {
    pub fn rewind(&mut self) {
        *self = Self { sent: self.sent, ..Self::default() };
    }

    pub fn forget_sent(&mut self) {
        self.sent = 0;
    }

    pub fn end_reply(&mut self) {
        self.partial.clear();
    }

    /// Notes `event`, and says whether it has yet to be sent.
    fn admit(&mut self, event: &LiveEvent) -> bool {
        // Replayed calls send no tokens, so those need no counting.
        if let LiveEvent::Token(token) = event {
            self.partial.push_str(token);
            self.has_tokens = true;
            return true;
        }
        self.reached += 1;
        let is_new = self.reached > self.sent;
        self.sent = self.sent.max(self.reached);
        is_new
    }
}

impl TaskHost {
    pub(super) fn send(&self, event: LiveEvent) {
        if !self.stream.lock().admit(&event) {
            return;
        }
        let (node, task) = (&self.node().name, self.id);
        self.frame.send(match event {
            LiveEvent::Custom(value) => self.frame.event(EventKind::Custom, node, task, || value),
            LiveEvent::Log(line) => {
                self.trace.lock().log(&line);
                self.frame.event(EventKind::Log, node, task, || Json::of(&line))
            }
            LiveEvent::Token(token) => self.frame.event(EventKind::Token, node, task, || Json::of(&token)),
        });
    }

    /// The part of a reply that had been streamed when the task stopped.
    pub fn partial(&self) -> Option<PartialReply> {
        let text = std::mem::take(&mut self.stream.lock().partial);
        (!text.is_empty()).then(|| PartialReply { node: self.node().name.clone(), path: self.frame.path.clone(), text })
    }

    /// The delta, with the id under which its reply was streamed.
    pub(super) fn with_reply_named(&self, delta: Json) -> Json {
        // A cached result is used again, and so must not hold an id.
        let is_named = self.stream.lock().has_tokens && self.node().cache.is_none();
        let ticket = self.frame.run.terms.ticket.as_ref().filter(|_| is_named);
        let id = ticket.map(|ticket| TaskKey::from(self.frame.address(self.id)).reply_id(ticket));
        id.and_then(|id| reply::named(&self.frame.graph, &delta, &id)).unwrap_or(delta)
    }
}
