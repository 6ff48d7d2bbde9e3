//! The modes `messages-tuple` and `messages`. Each message is sent once: in pieces if it streams, and otherwise whole.

use std::collections::HashSet;

use indexmap::IndexMap;
use osier::{Event, Json, TaskKey};

use super::chunk::chunk;
use super::mode::{Output, StreamMode};
use super::origin::StreamedRun;
use super::partial::PartialMessage;

pub struct MessageEvents<'a> {
    run: StreamedRun<'a>,
    /// The ids of the messages that have been sent, in part or whole.
    sent: HashSet<String>,
    /// For the mode `messages`, what each unfinished task has streamed, by the message's id.
    partial: IndexMap<TaskKey, IndexMap<String, PartialMessage>>,
}

impl<'a> MessageEvents<'a> {
    pub fn new(run: StreamedRun<'a>) -> Self {
        Self { run, sent: HashSet::new(), partial: IndexMap::new() }
    }

    /// Adds a piece of a reply. A library gives a reply that did not stream as one piece, which is a whole message.
    pub fn add_piece(&mut self, output: &mut Output<'_>, namespace: &str, event: &Event) {
        if !is_wanted(output) {
            return;
        }
        if let Some(own) = &event.chunk {
            self.add(output, namespace, event, text_at(&own.message, "id"), own.message.clone());
        } else {
            let id = event.task.reply_id(&self.run.run.id, event.reply);
            let chunk = chunk(&id, event);
            self.add(output, namespace, event, id, chunk);
        }
    }

    /// Adds the messages of a task's delta that have not been sent.
    pub fn add_written(&mut self, output: &mut Output<'_>, namespace: &str, event: &Event, delta: &Json) {
        if !is_wanted(output) {
            return;
        }
        if let Some(streamed) = self.partial.swap_remove(&event.task) {
            flush(output, streamed);
        }
        let graph = self.run.graph_of(event);
        let writes = delta.entries().unwrap_or_default().into_iter().filter(|(key, _)| graph.holds_messages(key));
        for message in writes.flat_map(|(_, write)| write.items().unwrap_or_default()) {
            let id = text_at(&message, "id");
            if text_at(&message, "type") != "remove" && !self.sent.contains(&id) {
                self.add(output, namespace, event, id, message);
            }
        }
    }

    pub fn finish(&mut self, output: &mut Output<'_>) {
        for streamed in std::mem::take(&mut self.partial).into_values() {
            flush(output, streamed);
        }
    }

    fn add(&mut self, output: &mut Output<'_>, namespace: &str, event: &Event, id: String, message: Json) {
        let is_new = self.sent.insert(id.clone());
        // LangGraph too sends only these if it is asked for both modes. A client would otherwise add each piece twice.
        if output.wants(StreamMode::MessagesTuple) {
            output.add(StreamMode::MessagesTuple, namespace, || Json::of(&[message, self.run.metadata_of(event)]));
            return;
        }
        if is_new {
            let about = IndexMap::from([(&id, IndexMap::from([("metadata", self.run.metadata_of(event))]))]);
            output.add_named(StreamMode::Messages, "messages/metadata", Json::of(&about));
        }
        if text_at(&message, "type") != "AIMessageChunk" {
            output.add_named(StreamMode::Messages, "messages/complete", Json::of(&[message]));
            return;
        }
        let partial = self.partial.entry(event.task).or_default().entry(id).or_default();
        partial.add(&message);
        if partial.is_due() {
            send_partial(output, partial);
        }
    }
}

fn is_wanted(output: &Output<'_>) -> bool {
    output.wants(StreamMode::MessagesTuple) || output.wants(StreamMode::Messages)
}

fn flush(output: &mut Output<'_>, streamed: IndexMap<String, PartialMessage>) {
    for mut partial in streamed.into_values().filter(PartialMessage::has_unsent) {
        send_partial(output, &mut partial);
    }
}

fn send_partial(output: &mut Output<'_>, partial: &mut PartialMessage) {
    output.add_named(StreamMode::Messages, "messages/partial", Json::of(&[partial.send()]));
}

fn text_at(message: &Json, name: &str) -> String {
    message.get(name).and_then(|value| value.string()).unwrap_or_default()
}
