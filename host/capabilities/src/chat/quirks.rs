//! The ways in which servers of one API differ, which are learnt from their refusals.
//!
//! A URL does not say which server is behind it, but an error does. A refused request is sent again in the form that
//! its error asks for and, if that works, the process uses that form for the endpoint from then on.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::error::ModelError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    NoStreamOptions,
    /// OpenAI's reasoning models take `max_completion_tokens` in place of `max_tokens`.
    NoMaxTokens,
    /// The server sends reasoning, and does not take it back.
    NoReasoning,
    NoEncryptedReasoning,
    /// DeepSeek wants `reasoning_content` with each tool call, even one that another model made.
    NeedsReasoning,
    /// Gemini wants a signature likewise.
    NeedsSignatures,
    /// Mistral takes only ids of nine letters and digits.
    NeedsShortIds,
    /// Mistral takes no user's message straight after a tool's.
    NeedsReplyToTools,
}

pub type Quirks = BTreeSet<Quirk>;

/// An error that has all the words of a row shows that quirk.
const SIGNS: [(Quirk, &[&str]); 9] = [
    (Quirk::NoStreamOptions, &["stream_options"]),
    (Quirk::NoMaxTokens, &["max_tokens", "max_completion_tokens", "unsupported"]),
    (Quirk::NoReasoning, &["reasoning", "unsupported"]),
    (Quirk::NoReasoning, &["reasoning", "not permitted"]),
    (Quirk::NoEncryptedReasoning, &["encrypted content", "not supported"]),
    (Quirk::NeedsReasoning, &["reasoning_content"]),
    (Quirk::NeedsSignatures, &["thought_signature"]),
    (Quirk::NeedsShortIds, &["tool call id", "length of 9"]),
    (Quirk::NeedsReplyToTools, &["role 'user' after role 'tool'"]),
];

static LEARNT: LazyLock<Mutex<HashMap<String, Quirks>>> = LazyLock::new(Default::default);

pub fn known(endpoint_id: &str) -> Quirks {
    LEARNT.lock().get(endpoint_id).cloned().unwrap_or_default()
}

pub fn remember(endpoint_id: &str, quirks: &Quirks) {
    if !quirks.is_empty() {
        LEARNT.lock().entry(endpoint_id.to_owned()).or_default().extend(quirks);
    }
}

/// The quirk that `error` shows, unless it is already `known`.
pub fn shown_by(error: &ModelError, known: &Quirks) -> Option<Quirk> {
    if !matches!(error.status, Some(400 | 422)) {
        return None;
    }
    let message = error.message.to_lowercase();
    let (quirk, _) = SIGNS
        .iter()
        .find(|(quirk, words)| !known.contains(quirk) && words.iter().all(|word| message.contains(word)))?;
    Some(*quirk)
}
