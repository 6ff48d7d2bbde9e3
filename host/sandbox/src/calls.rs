//! The life of an outside call, whatever its capability: replay it if it was recorded; otherwise check
//! its grant, make it, and record the reply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use futures::FutureExt as _;
use futures::channel::oneshot;
use osier_graph::{Digest, Failure, Json, MemoryWrite};

use crate::driver::Job;
use crate::journal::{CallId, Keep, Plan, Question, Reply};
use crate::limits::{self, check_size, passed};
use crate::log::clip;
use crate::session::Session;
use crate::stop::{Stop, is_fatal};

/// A request that was understood, to one of the host's capabilities.
pub trait Call: Send + Sized + 'static {
    /// What a grant gives the call to work with.
    type Permit: Send;

    /// The same for two calls exactly if one can stand in for the other.
    fn content(&self) -> Digest;
    fn nature(&self) -> Nature;
    /// A few words for the task's trace, which is stored, and so must hold nothing that may be a secret.
    fn summary(&self) -> String;
    fn authorize(&self, session: &Session) -> Result<Self::Permit, Failure>;
    /// Whether an unsafe request of unknown outcome may be sent again without asking.
    fn is_idempotent(_permit: &Self::Permit) -> bool {
        false
    }
    fn perform(
        self,
        permit: Self::Permit,
        session: &Arc<Session>,
        id: CallId,
    ) -> impl Future<Output = Result<Performed, Failure>> + Send;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Nature {
    /// Stays within the task.
    Wait,
    /// Asks the outside, and changes nothing there.
    Fetch,
    /// Changes nothing, but is paid for.
    Paid,
    MemoryRead,
    MemoryWrite,
    /// May change the outside. Holds a line that describes it to a person.
    Unsafe(String),
}

pub enum Performed {
    Replied(Reply),
    /// A write, to be stored together with its record.
    Remembered(MemoryWrite),
    /// An unsafe request was sent, and no whole reply came.
    Unknown,
}

/// A call's reply, and its place among the task's replies.
#[derive(Clone)]
pub struct Ended {
    pub order: u64,
    pub reply: Result<Json, Failure>,
}

pub enum Started {
    Running(oneshot::Receiver<Ended>),
    Ended(Ended),
}

impl Started {
    /// A call that was not made. It leaves no record, so it is reported first, live and on a replay alike.
    fn refused(failure: Failure) -> Result<Self, Stop> {
        if is_fatal(&failure) { Err(failure.into()) } else { Ok(Self::Ended(Ended { order: 0, reply: Err(failure) })) }
    }

    /// The call's end, if it has come. It never does for a call that stopped the task.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Option<&Ended> {
        if let Self::Running(receiver) = self
            && let Poll::Ready(Ok(ended)) = receiver.poll_unpin(cx)
        {
            *self = Self::Ended(ended);
        }
        match self {
            Self::Running(_) => None,
            Self::Ended(ended) => Some(ended),
        }
    }
}

/// Bytes that the host holds for a call in flight.
pub struct Held {
    session: Arc<Session>,
    bytes: usize,
}

impl Held {
    pub fn new(session: &Arc<Session>) -> Self {
        Self { session: session.clone(), bytes: 0 }
    }

    /// Counts more of one body.
    pub fn add(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        let total = self.session.bytes_in_flight.fetch_add(bytes, Relaxed) + bytes;
        check_size("body size", self.bytes, limits::BODY_BYTES)?;
        check_size("calls in flight", total, limits::IN_FLIGHT_BYTES)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.session.bytes_in_flight.fetch_sub(self.bytes, Relaxed);
    }
}

/// Starts `call`, whose request takes up `bytes`, or refuses it if it was not understood.
pub fn start<C: Call>(session: &Arc<Session>, call: Result<C, Failure>, bytes: usize) -> Result<Started, Stop> {
    if session.calls.fetch_add(1, Relaxed) >= limits::CALLS {
        return Err(passed("outside call", format_args!("{} calls per task", limits::CALLS)).into());
    }
    let call = match session.network().and(call) {
        Ok(call) => call,
        Err(failure) => return Started::refused(failure),
    };
    let (nature, host) = (call.nature(), &session.task.host);
    let needs_current = matches!(nature, Nature::MemoryRead | Nature::MemoryWrite | Nature::Unsafe(_));
    if needs_current {
        session.cacheable.store(false, Relaxed);
    }

    let (id, plan) = session.journal.lock().plan(call.content(), matches!(nature, Nature::Unsafe(_)));
    let note = |replayed| host.called(clip(&call.summary(), 200).into_owned(), replayed);
    if let Plan::Replay { order, reply } = plan {
        note(true);
        return Ok(Started::Ended(deliver(session, order, reply)));
    }
    let permit = match call.authorize(session) {
        Ok(permit) => permit,
        Err(failure) => return Started::refused(failure),
    };
    if needs_current && !host.is_current() {
        return Err(Stop::Blocked);
    }
    let mut held = Held::new(session);
    held.add(bytes)?;
    session.journal.lock().check_size()?;
    if let Nature::Unsafe(request) = &nature {
        match plan {
            Plan::Unknown if !C::is_idempotent(&permit) => return Err(Stop::Paused(Question::unknown(id, request))),
            Plan::Diverged(unmatched, sent) => {
                return Err(Stop::Paused(Question::diverged(id, request, unmatched, &sent)));
            }
            _ => host.record(session.journal.lock().intend(id, request)),
        }
    }

    note(false);
    let (sender, receiver) = oneshot::channel();
    let costly = matches!(nature, Nature::Paid | Nature::MemoryWrite | Nature::Unsafe(_));
    let shared = session.clone();
    let work = Box::pin(async move {
        let _held = held;
        if !matches!(nature, Nature::Wait | Nature::MemoryWrite) {
            shared.task.host.flush().await?;
        }
        let performed = call.perform(permit, &shared, id).await;
        // The guest may be gone by now.
        _ = sender.send(settle(&shared, id, &nature, performed)?);
        Ok(())
    });
    session.launched.lock().push(Job { costly, work });
    Ok(Started::Running(receiver))
}

/// Records how a call ended.
fn settle(
    session: &Session,
    id: CallId,
    nature: &Nature,
    performed: Result<Performed, Failure>,
) -> Result<Ended, Stop> {
    let (reply, write) = match performed {
        Ok(Performed::Replied(reply)) => (reply, None),
        Ok(Performed::Remembered(write)) => (Reply::new(Json::null(), Keep::Always), Some(write)),
        Ok(Performed::Unknown) => {
            let request = if let Nature::Unsafe(request) = nature { request } else { "a request" };
            return Err(session.pause(Question::unknown(id, request)));
        }
        Err(failure) if is_fatal(&failure) => return Err(failure.into()),
        Err(failure) => (Reply { value: Err(failure), keep: Keep::Never, usage: None }, None),
    };
    let mut journal = session.journal.lock();
    let (order, entries) = journal.reply(id, reply.clone());
    match write {
        Some(write) => {
            journal.count_bytes(write.key.len() + write.value.as_ref().map_or(0, |value| value.text().len()));
            session.task.host.remember(write, entries);
        }
        None => session.task.host.record(entries),
    }
    // Checked last, since an effect that happened must be on record even if it ends the task.
    journal.check_size()?;
    Ok(deliver(session, order, reply))
}

fn deliver(session: &Session, order: u64, reply: Reply) -> Ended {
    if let Some(usage) = reply.usage {
        session.task.host.used(usage);
    }
    Ended { order, reply: reply.value }
}
