//! The limits that are the same for every node. Those that a graph sets are in [`osier_graph::Limits`].

use std::fmt::Display;
use std::time::Duration;

use osier_graph::{Failure, FailureKind, Limits};

pub const MIB: usize = 1 << 20;

pub const COMPONENT_BYTES: usize = 256 * MIB;
pub const STACK_BYTES: usize = MIB;
pub const TABLE_ELEMENTS: usize = 100_000;
/// Resources that the guest holds at once, such as streams and pollables.
pub const HANDLES: usize = 4096;
/// What one call may copy out of the guest. It is above the limit on JSON, whose error gives the exact size.
pub const TRANSFER_BYTES: usize = 32 * MIB;
pub const RANDOM_BYTES: usize = MIB;
/// The files and folders that a task has made in its scratch folder.
pub const SCRATCH_BYTES: usize = 64 * MIB;
pub const SCRATCH_ENTRIES: usize = 4096;
/// For a script's top level, which runs once for all of its nodes and so is under none of their limits.
pub const TOP_LEVEL: Limits =
    Limits { memory: 1 << 30, cpu: Duration::from_secs(120), timeout: Duration::from_secs(600) };

pub const CALLS: usize = 1000;
/// One request or response body, both as it is sent and after it is decompressed.
pub const BODY_BYTES: usize = 16 * MIB;
/// Each part of a `wasi:http` request that is built up in the host: the URL's parts, the headers, a write.
pub const REQUEST_PART_BYTES: usize = 32 << 10;
/// Requests and replies that a task has under way at once.
pub const IN_FLIGHT_BYTES: usize = 64 * MIB;
pub const JOURNAL_BYTES: usize = 64 * MIB;
pub const EVENT_BYTES: usize = 16 * MIB;
/// For `emit-token`. A library wraps each token in about a kilobyte.
pub const CHUNK_BYTES: usize = 128 * MIB;
pub const LOG_BYTES: usize = MIB;
pub const FAN_OUT: usize = 100_000;
/// The least that an event or a choice counts for, since the host pays for each however short it is.
pub const SMALLEST_ITEM_BYTES: usize = 32;

/// The failure of a task that passed the limit called `name`.
pub fn passed(name: &'static str, amount: impl Display) -> Failure {
    FailureKind::Limit.because(format_args!("passed the {name} limit of {amount}")).under(name)
}

/// As [`passed`], for a limit that the graph file can change.
pub fn passed_node_limit(name: &'static str, amount: impl Display) -> Failure {
    passed(name, format_args!("{amount}; if it needs more, raise `limits.{name}`"))
}

/// Fails if `bytes` is past the limit called `name`.
pub fn check_size(name: &'static str, bytes: usize, limit: usize) -> Result<(), Failure> {
    if bytes > limit { Err(passed(name, size(limit))) } else { Ok(()) }
}

/// Formats a number of bytes for a message.
pub fn size(bytes: usize) -> String {
    if bytes.is_multiple_of(MIB) { format!("{} MiB", bytes / MIB) } else { format!("{bytes} bytes") }
}
