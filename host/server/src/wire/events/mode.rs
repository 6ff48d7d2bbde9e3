//! The stream modes, and what each is made from.

use osier::{EventKind, Json};
use osier_runs::StreamEvent;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StreamMode {
    Values,
    Updates,
    /// Each message as far as it has come.
    Messages,
    /// Each piece of a message, with where it came from.
    MessagesTuple,
    Custom,
    Tasks,
    Checkpoints,
    /// The events of `tasks` and `checkpoints`, each with its step and time.
    Debug,
    /// LangChain's `astream_events`.
    Events,
    Tools,
    /// Osier's own: the lines that nodes print.
    Logs,
    /// Osier's own: each checkpoint's id and its parent's, just before its `values`.
    CheckpointIds,
}

/// Collects the events of the modes that a run was asked for.
pub struct Output<'a> {
    modes: &'a [StreamMode],
    events: Vec<StreamEvent>,
}

impl StreamMode {
    /// Whether a client that asks for this mode gets `event`.
    pub fn includes(self, event: &StreamEvent) -> bool {
        event.channel.as_deref().is_none_or(|channel| channel == self.name())
    }

    fn name(self) -> &'static str {
        match self {
            Self::Values => "values",
            Self::Updates => "updates",
            Self::Messages => "messages",
            Self::MessagesTuple => "messages-tuple",
            Self::Custom => "custom",
            Self::Tasks => "tasks",
            Self::Checkpoints => "checkpoints",
            Self::Debug => "debug",
            Self::Events => "events",
            Self::Tools => "tools",
            Self::Logs => "logs",
            Self::CheckpointIds => "checkpoint-ids",
        }
    }

    /// The runtime's events that it is made from.
    pub(super) fn kinds(self) -> &'static [EventKind] {
        match self {
            Self::Values => &[EventKind::Checkpoint, EventKind::Interrupt],
            Self::Checkpoints | Self::CheckpointIds => &[EventKind::Checkpoint],
            Self::Updates => &[EventKind::Update, EventKind::Interrupt],
            Self::Messages | Self::MessagesTuple => &[EventKind::Token, EventKind::Reply, EventKind::Update],
            Self::Custom => &[EventKind::Custom],
            Self::Tasks | Self::Debug => &[EventKind::Checkpoint, EventKind::Update],
            Self::Events => &[
                EventKind::Checkpoint,
                EventKind::Update,
                EventKind::Token,
                EventKind::Reply,
                EventKind::Tool,
                EventKind::Library,
            ],
            Self::Tools => &[EventKind::Tool],
            Self::Logs => &[EventKind::Log],
        }
    }

    pub(super) fn event(self, namespace: &str, data: Json) -> StreamEvent {
        let mut name = if self == Self::MessagesTuple { "messages" } else { self.name() }.to_owned();
        if !namespace.is_empty() {
            // An event's name ends at a line break.
            name = format!("{name}|{}", namespace.replace(['\r', '\n'], " "));
        }
        StreamEvent { channel: Some(self.name().into()), name, data }
    }
}

impl<'a> Output<'a> {
    pub fn new(modes: &'a [StreamMode]) -> Self {
        Self { modes, events: Vec::new() }
    }

    pub fn wants(&self, mode: StreamMode) -> bool {
        self.modes.contains(&mode)
    }

    pub fn add(&mut self, mode: StreamMode, namespace: &str, data: impl FnOnce() -> Json) {
        if self.wants(mode) {
            self.events.push(mode.event(namespace, data()));
        }
    }

    /// Adds an event whose name is not that of its mode.
    pub fn add_named(&mut self, mode: StreamMode, name: &str, data: Json) {
        self.events.push(StreamEvent { name: name.to_owned(), ..mode.event("", data) });
    }

    pub fn take(&mut self) -> Vec<StreamEvent> {
        std::mem::take(&mut self.events)
    }
}
