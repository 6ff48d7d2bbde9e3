//! What `start` can start. Each capability reads its own requests and checks its own grant.

mod chat;
pub mod http;
mod memory;
mod sleep;

use std::sync::Arc;

use osier_graph::{Digest, Failure, FailureKind, Json, suggest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::calls::{self, Started};
use crate::log::clip;
use crate::session::Session;
use crate::stop::{Stop, parse_json};

const NAMES: [&str; 7] = ["sleep", "http", "chat", "memory.get", "memory.put", "memory.delete", "memory.search"];

pub fn start(session: &Arc<Session>, capability: &str, request: &str) -> Result<Started, Stop> {
    let bytes = request.len();
    let request = parse_json("the request", request, FailureKind::Node);
    match capability {
        "sleep" => calls::start(session, request.and_then(|request| sleep::Sleep::parse(&request)), bytes),
        "http" => calls::start(session, request.and_then(|request| http::Request::parse(&request)), bytes),
        "chat" => chat::start(session, request),
        _ if NAMES.contains(&capability) => {
            calls::start(session, request.and_then(|request| memory::Access::parse(capability, &request)), bytes)
        }
        _ => {
            let unknown = format!("there is no capability `{}`; {}", clip(capability, 100), suggest(capability, NAMES));
            calls::start::<sleep::Sleep>(session, Err(FailureKind::Node.because(unknown)), bytes)
        }
    }
}

/// Reads a request to `capability`.
fn read<T: DeserializeOwned>(capability: &str, request: &Json) -> Result<T, Failure> {
    request.to().map_err(|error| {
        // The position is in text that the node's author never saw.
        let error = error.to_string();
        bad_request(capability, error.rsplit_once(" at line ").map_or(&error, |(error, _)| error))
    })
}

fn bad_request(capability: &str, why: &str) -> Failure {
    FailureKind::Node.because(format_args!("bad `{capability}` request: {}", clip(why, 500)))
}

/// The content by which the journal matches a call.
fn content(capability: &str, request: impl Serialize) -> Digest {
    Digest::of(Json::of(&(capability, request)).text())
}
