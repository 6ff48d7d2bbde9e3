//! Streams a reply's tool calls while the model writes them.
//!
//! Calls are sent one after another, however the endpoint interleaves them, since some clients add each piece to the
//! call that began last. A call's pieces add up to the call that the node gets. So one that has no id of its own
//! waits, with all that follow it, until the reply has ended and it has been given one.

use std::collections::HashSet;

use osier_graph::message::ToolCallPiece;

use super::api::Decoder;
use super::reply::Completion;
use crate::secrets::Secrets;

/// A tool call as far as it has come. Its arguments only ever grow.
#[derive(Clone, Copy)]
pub struct CallSoFar<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
    pub is_complete: bool,
}

/// Follows the calls of one response.
pub struct CallStream<'a> {
    secrets: &'a Secrets,
    /// How many calls the reply had before this response, which continues it.
    earlier_calls: usize,
    /// The ids of the calls that have begun.
    begun: HashSet<String>,
    /// The id of the call that has begun and not ended, and how many bytes of its arguments have been sent.
    current: Option<(String, usize)>,
    pieces: Vec<ToolCallPiece>,
}

impl<'a> CallStream<'a> {
    pub fn new(completion: &Completion, secrets: &'a Secrets) -> Self {
        let begun: HashSet<_> = completion.calls().map(|call| call.id.to_owned()).collect();
        Self { secrets, earlier_calls: begun.len(), begun, current: None, pieces: Vec::new() }
    }

    /// The pieces that the latest event has added.
    pub fn advance(&mut self, decoder: &dyn Decoder, completion: &Completion) -> Vec<ToolCallPiece> {
        loop {
            let index = self.begun.len() - usize::from(self.current.is_some());
            let Some(call) = completion.call(index).or_else(|| decoder.open_call(index - self.earlier_calls)) else {
                break;
            };
            if self.current.is_none() && (call.id.is_empty() || call.name.is_empty() || self.begun.contains(call.id)) {
                break;
            }
            self.send(call);
            if !call.is_complete {
                break;
            }
        }
        std::mem::take(&mut self.pieces)
    }

    /// The pieces that are left once `completion` has all of its calls.
    pub fn finish(mut self, completion: &Completion) -> Vec<ToolCallPiece> {
        let current = self.current.as_ref().and_then(|(id, _)| completion.calls().find(|call| call.id == id));
        if let Some(call) = current {
            self.send(call);
        }
        self.current = None;
        for call in completion.calls() {
            if !self.begun.contains(call.id) {
                self.send(call);
            }
        }
        self.pieces
    }

    fn send(&mut self, call: CallSoFar<'_>) {
        let (id, mut sent_bytes) = self.current.take().unwrap_or_else(|| {
            let (id, name) = (Some(self.secrets.scrub(call.id)), Some(self.secrets.scrub(call.name)));
            self.pieces.push(ToolCallPiece { index: self.begun.len(), id, name, arguments: String::new() });
            self.begun.insert(call.id.to_owned());
            (call.id.to_owned(), 0)
        });
        let unsent = call.arguments.get(sent_bytes..).unwrap_or_default();
        if !unsent.is_empty() && (call.is_complete || !self.secrets.ends_with_partial_secret(unsent)) {
            let arguments = self.secrets.scrub(unsent);
            self.pieces.push(ToolCallPiece { index: self.begun.len() - 1, id: None, name: None, arguments });
            sent_bytes = call.arguments.len();
        }
        if !call.is_complete {
            self.current = Some((id, sent_bytes));
        }
    }
}
