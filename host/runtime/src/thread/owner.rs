//! Whose a thread is.
//!
//! A thread belongs for good to the user who made it, or else to nobody. Each of its runs is that user's, whoever starts
//! it: it has their `context.user`, memory, cache and share of the host.

use osier_graph::{Failure, FailureKind, Json, Name};
use osier_store::{Reader, Thread};

/// A thread that is not stored yet. If its name has been taken ahead of the first run, it is that owner's.
pub(super) fn new_thread(reader: &Reader, graph: &str, name: &str, user: Option<&Name>) -> Result<Thread, Failure> {
    let mut thread = Thread::new(graph, name);
    thread.user = match reader.owner_of(name)? {
        Some(owner) => owner.user,
        None => user.cloned(),
    };
    Ok(thread)
}

/// Refuses a run that is asked for by a `user` who does not own its thread.
pub(super) fn check_owner(thread: &Thread, user: Option<&Name>) -> Result<(), Failure> {
    if user.is_none() || thread.user.as_ref() == user {
        return Ok(());
    }
    Err(FailureKind::Input.because(format!("the graph `{}` has no thread `{}`", thread.graph, thread.name)))
}

/// `context`, with the thread's owner as its `user`, whatever the caller put there.
pub(super) fn with_owner(context: Json, thread: &Thread) -> Json {
    let Some(user) = &thread.user else { return context };
    let mut entries = context.entries().unwrap_or_default();
    entries.insert("user".to_owned(), Json::of(user));
    Json::of(&entries)
}
