//! The `tracing` targets that say what an event is, where a module's path would not.

/// The end of a run, or the failure of a task. A server logs every one.
pub const OUTCOMES: &str = "osier::outcomes";

/// Trouble that a command's user hears of in other ways, and a server's operator only from the log.
pub const TROUBLE: &str = "osier::trouble";

/// The message of a failure, which may quote state. It is outside `osier`, so that no level for Osier's crates shows it.
pub const FAILURE_MESSAGES: &str = "failure_messages";
