//! The one error that callers act on.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What went wrong, where, and what to do about it.
#[derive(Clone, Debug, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// The node whose task failed, if one did.
    pub node: Option<String>,
    pub message: String,
    /// The limit that was passed, or the grant that was lacking. Unlike the message it never quotes state, so it is logged.
    #[serde(skip)]
    pub rule: Option<&'static str>,
}

/// `rule` is left out, since it is not stored and a failure equals its stored form.
impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.node == other.node && self.message == other.message
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FailureKind {
    /// The graph file or one of its plugins is invalid.
    Graph,
    /// The caller's input, answer, thread or checkpoint is invalid.
    Input,
    /// A node raised an error or crashed.
    Node,
    /// A node returned a delta that the state does not accept.
    Delta,
    /// Two tasks of one step set the same key.
    Conflict,
    /// A node reached for something that it was not granted.
    Denied,
    Limit,
    /// Another run is writing the thread.
    Busy,
    Cancelled,
    /// The store failed. Its message is logged, so it must quote no state.
    Store,
}

impl FailureKind {
    /// A failure of this kind.
    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure { kind: self, node: None, message: message.to_string(), rule: None }
    }
}

impl Failure {
    /// Names the limit or the grant that caused it.
    #[must_use]
    pub fn under(self, rule: &'static str) -> Self {
        Self { rule: Some(rule), ..self }
    }

    /// Names `node` as the one that failed, unless the failure already names a node inside it.
    #[must_use]
    pub fn at(mut self, node: &str) -> Self {
        if self.node.is_none() {
            self.message = format!("node `{node}`: {}", self.message);
            self.node = Some(node.to_owned());
        }
        self
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Advice for a name that is not among `known`: the nearest one, or else the choices.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    // A name from a plugin can be megabytes long, and the distance is quadratic.
    let name: String = name.chars().take(100).flat_map(char::to_lowercase).collect();
    let likeness = |candidate: &str| strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase());
    let nearest = known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        None => "there are none".to_owned(),
        Some(nearest) if likeness(nearest) >= 0.5 => format!("did you mean `{nearest}`?"),
        Some(_) => {
            let more = if known.len() > LISTED { ", …" } else { "" };
            format!("the choices are `{}`{more}", known[..known.len().min(LISTED)].join("`, `"))
        }
    }
}

/// Whether `name` differs from `known` only by case, by `_` and `-`, and by one slip of typing, or two in a long name.
pub fn is_misspelling(name: &str, known: &str) -> bool {
    // The distance is quadratic.
    if name.len() > 2 * known.len() + 8 {
        return false;
    }
    let [name, known] = [name, known].map(|text| text.to_lowercase().replace(['_', '-'], ""));
    let slips = match name.chars().count().max(known.chars().count()) {
        0..=2 => 0,
        3..=7 => 1,
        _ => 2,
    };
    strsim::osa_distance(&name, &known) <= slips
}
