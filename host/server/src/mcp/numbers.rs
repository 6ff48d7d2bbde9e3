//! Integers past 64 bits. A graph's state keeps them exactly, and the SDK's JSON values round them.

use std::collections::VecDeque;
use std::sync::Arc;

use osier::Json;
use osier::graph::json::MAX_JSON_BYTES;
use parking_lot::Mutex;
use rmcp::model::{JsonObject, RequestId};
use serde::Deserialize;
use serde_json::Value;

/// Any shorter integer fits in 64 bits.
const LONG_DIGITS: usize = 19;
/// A request that the SDK refuses leaves its arguments behind, so only the latest are kept.
const MAX_KEPT: usize = 1_024;

/// The arguments of calls as they were written, from when a transport reads them until the handler takes them. Only those
/// that may have a long integer are kept. Clones share them.
#[derive(Clone, Default)]
pub struct ExactArguments(Arc<Mutex<VecDeque<(RequestId, Json)>>>);

#[derive(Deserialize)]
struct Call {
    id: RequestId,
    params: CallParams,
}

#[derive(Deserialize)]
struct CallParams {
    arguments: Json,
}

impl ExactArguments {
    pub fn read_message(&self, message: &[u8]) {
        if has_long_digits(message)
            && let Ok(Call { id, params }) = serde_json::from_slice(message)
        {
            let mut kept = self.0.lock();
            kept.push_back((id, params.arguments));
            if kept.len() > MAX_KEPT {
                kept.pop_front();
            }
        }
    }

    /// Takes a stream that has a message on each line, in pieces of any size.
    pub fn line_reader(self) -> impl FnMut(&[u8]) {
        let mut line = Vec::new();
        move |bytes| {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                // The SDK refuses a longer line.
                if line.len() <= MAX_JSON_BYTES {
                    line.extend_from_slice(piece);
                }
                if piece.ends_with(b"\n") {
                    self.read_message(&std::mem::take(&mut line));
                }
            }
        }
    }

    /// The arguments of the request `id`, which the SDK has read as `parsed`.
    pub fn take(&self, id: &RequestId, parsed: &JsonObject) -> Json {
        let is_same = |exact: &Json| exact.to::<JsonObject>().is_ok_and(|rounded| rounded == *parsed);
        let mut kept = self.0.lock();
        let index = kept.iter().position(|(other, exact)| other == id && is_same(exact));
        index.and_then(|index| kept.remove(index)).map_or_else(|| Json::of(parsed), |(_, exact)| exact)
    }
}

/// Whether `parsed`, which was read from `exact`, has lost digits of an integer.
pub fn is_rounded(exact: &Json, parsed: &Value) -> bool {
    has_long_digits(exact.text().as_bytes()) && exact.canonical() != Json::of(parsed).canonical()
}

fn has_long_digits(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= LONG_DIGITS)
}
