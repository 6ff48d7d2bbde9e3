//! Reading a node's request, with errors that its author can act on.

use osier_graph::{Failure, FailureKind, Json};
use osier_sandbox::text::clip;
use serde::de::DeserializeOwned;

pub fn parse_request<T: DeserializeOwned>(capability: &str, request: &Json) -> Result<T, Failure> {
    request.to().map_err(|error| {
        // Drop the position, which refers to JSON text that the author never saw.
        let error = error.to_string();
        bad_request(capability, error.rsplit_once(" at line ").map_or(&error, |(error, _)| error))
    })
}

pub fn bad_request(capability: &str, why: &str) -> Failure {
    FailureKind::Node.because(format_args!("bad `{capability}` request: {}", clip(why, 500)))
}
