//! Decides the kind of a failure that the guest raised.
//!
//! The host returns each refusal to the guest as an error message, and remembers its kind. An SDK hands
//! the message back through `report-causes` if the node did not handle it. A guest that reports nothing
//! (it has no SDK, was built for the first release, or trapped) gets the kind of its last request, if
//! that request was refused. The text of the guest's own error is never searched.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use osier_graph::{Digest, Failure, FailureKind};
use parking_lot::Mutex;

/// How many refusals are remembered, and how many reported causes are looked at.
const REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Refusals {
    /// Outside the lock, because every successful read clears it.
    last_request_was_refused: AtomicBool,
    history: Mutex<RefusalHistory>,
}

#[derive(Default)]
struct RefusalHistory {
    /// Newest first.
    recent: VecDeque<RefusedRequest>,
    /// The result of `report-causes`, if the guest called it.
    reported: Option<FailureKind>,
}

struct RefusedRequest {
    kind: FailureKind,
    /// The digest of the message. `None` if the guest got only an error code, as from `wasi:http`.
    message: Option<Digest>,
}

impl Refusals {
    pub fn request_succeeded(&self) {
        self.last_request_was_refused.store(false, Relaxed);
    }

    pub fn refused(&self, failure: &Failure) {
        self.push(RefusedRequest { kind: failure.kind, message: Some(Digest::of(&failure.message)) });
    }

    /// Notes a refusal that the guest cannot report, because it was given no message.
    pub fn refused_with_code(&self, kind: FailureKind) {
        self.push(RefusedRequest { kind, message: None });
    }

    pub fn report_causes(&self, messages: &[String]) {
        let mut history = self.history.lock();
        let kind = messages.iter().take(REMEMBERED).find_map(|message| {
            let digest = Some(Digest::of(message));
            history.recent.iter().find(|refusal| refusal.message == digest).map(|refusal| refusal.kind)
        });
        history.reported = Some(kind.unwrap_or(FailureKind::Node));
    }

    /// The kind for the error or trap with which the guest ended.
    pub fn failure_kind(&self) -> FailureKind {
        let history = self.history.lock();
        let last = if self.last_request_was_refused.load(Relaxed) { history.recent.front() } else { None };
        match (history.reported, last) {
            (None, Some(last)) => last.kind,
            (Some(FailureKind::Node), Some(last)) if last.message.is_none() => last.kind,
            (Some(reported), _) => reported,
            (None, None) => FailureKind::Node,
        }
    }

    fn push(&self, refusal: RefusedRequest) {
        let mut history = self.history.lock();
        history.recent.truncate(REMEMBERED - 1);
        history.recent.push_front(refusal);
        self.last_request_was_refused.store(true, Relaxed);
    }
}
