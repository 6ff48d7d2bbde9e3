//! Which of a thread's events a client asks for.

use osier::graph::suggest;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ProtocolEvent, SEQS_PER_EVENT, text_at};
use crate::error::{ApiError, Result};
use crate::request::field::one_or_many;

const CHANNELS: [&str; 9] =
    ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"];
/// Each event is compared with every channel and namespace.
const MAX_FILTERS: usize = 1_000;

#[derive(Deserialize, JsonSchema)]
pub struct Subscription {
    /// `values`, `updates`, `messages`, `tools`, `lifecycle`, `input`, `checkpoints`, `tasks`, `custom` or `custom:NAME`.
    #[serde(default, deserialize_with = "one_or_many")]
    channels: Vec<String>,
    /// Only the events under these. A segment is `node`, or `node:task_id` for one task of it.
    #[serde(default, deserialize_with = "one_or_many")]
    namespaces: Vec<Vec<String>>,
    /// How far below each of the `namespaces` to go.
    depth: Option<usize>,
    /// The `seq` of the last event that the client has.
    since: Option<u64>,
}

impl Subscription {
    pub fn check(&self) -> Result<()> {
        if self.channels.is_empty() {
            return Err(ApiError::invalid("`channels` must name at least one channel, such as `values`"));
        }
        if self.channels.len() + self.namespaces.len() > MAX_FILTERS {
            return Err(ApiError::invalid(format!("a subscription has at most {MAX_FILTERS} channels and namespaces")));
        }
        for channel in &self.channels {
            if !CHANNELS.contains(&channel.as_str()) && channel.strip_prefix("custom:").is_none_or(str::is_empty) {
                let advice = suggest(channel, CHANNELS);
                return Err(ApiError::invalid(format!("there is no channel `{channel:.100}`; {advice}")));
            }
        }
        Ok(())
    }

    /// The serial of the last held event that the client has had all of.
    pub fn seen_serial(&self) -> Option<i64> {
        Some((self.since()?.saturating_add(1)) / SEQS_PER_EVENT - 1)
    }

    /// Whether it is the one that a client opens for itself, to learn when a run pauses or ends.
    pub fn is_new_watcher(&self) -> bool {
        self.since.is_none() && self.channels.iter().all(|channel| matches!(channel.as_str(), "lifecycle" | "input"))
    }

    pub fn includes(&self, event: &ProtocolEvent) -> bool {
        self.is_unseen(event) && self.has_channel(event) && self.has_namespace(&event.namespace)
    }

    fn since(&self) -> Option<i64> {
        self.since.map(|since| since.try_into().unwrap_or(i64::MAX))
    }

    /// Events may share the last but one `seq` of a held event, so a client that stopped there gets them all again.
    fn is_unseen(&self, event: &ProtocolEvent) -> bool {
        let (Some(seq), Some(since)) = (event.seq, self.since()) else { return true };
        seq > since || (seq == since && seq % SEQS_PER_EVENT == SEQS_PER_EVENT - 2)
    }

    fn has_channel(&self, event: &ProtocolEvent) -> bool {
        let own = event.method.split('.').next().unwrap_or_default();
        let name = if own == "custom" { text_at(&event.data, "name") } else { None };
        self.channels.iter().any(|channel| match channel.strip_prefix("custom:") {
            Some(wanted) => name.as_deref() == Some(wanted),
            None => channel == own,
        })
    }

    fn has_namespace(&self, namespace: &[String]) -> bool {
        let is_same = |(wanted, own): (&String, &String)| {
            own == wanted || own.rsplit_once(':').is_some_and(|(node, _)| node == wanted)
        };
        let is_under = |prefix: &Vec<String>| {
            let Some(below) = namespace.len().checked_sub(prefix.len()) else { return false };
            self.depth.is_none_or(|depth| below <= depth) && prefix.iter().zip(namespace).all(is_same)
        };
        self.namespaces.is_empty() || self.namespaces.iter().any(is_under)
    }
}
