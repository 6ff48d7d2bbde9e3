//! Waking the processes that wait for something in a shared store to change.
//!
//! A signal carries no data and may be lost. So a waiter reads the store whenever it is woken, and is also woken
//! after [`POLL_INTERVAL`] with no signal.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::watch;

const POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Something that can be waited for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A dispatched run has new stream events, or is over.
    Progress(String),
    /// A dispatched run has been told to stop.
    Stop(String),
    /// An answer has been queued for the thread of this name.
    Answers(String),
    /// A run of the thread of this name has started or is over, or the thread has been edited.
    Thread(String),
    Swaps,
}

/// Progress has a channel of its own, so that workers need not receive it.
#[derive(Clone, Copy)]
pub(super) enum Channel {
    Progress,
    Orders,
}

/// A store's signals. Each channel is listened to from when a topic of it is first waited for.
#[derive(Clone)]
pub struct Signals(Arc<Listeners>);

type StartListener = dyn Fn(&'static str, Arc<Waiters>) -> ListenerTask + Send + Sync;
/// Stops when it is dropped.
type ListenerTask = tokio::task::JoinSet<()>;

struct Listeners {
    start: Box<StartListener>,
    by_channel: [OnceLock<ListenerTask>; 2],
    waiters: Arc<Waiters>,
}

/// Those who wait in this process, by their topic's payload.
#[derive(Default)]
pub(super) struct Waiters(Mutex<HashMap<String, watch::Sender<()>>>);

struct Waiter {
    waiters: Arc<Waiters>,
    payload: String,
    woken: watch::Receiver<()>,
}

impl Topic {
    pub(super) fn channel(&self) -> Channel {
        match self {
            Self::Progress(_) | Self::Thread(_) => Channel::Progress,
            Self::Stop(_) | Self::Answers(_) | Self::Swaps => Channel::Orders,
        }
    }

    /// What a notification of it says.
    pub(super) fn payload(&self) -> String {
        match self {
            Self::Progress(run) => format!("progress {run}"),
            Self::Stop(run) => format!("stop {run}"),
            Self::Answers(thread) => format!("answers {thread}"),
            Self::Thread(thread) => format!("thread {thread}"),
            Self::Swaps => "swaps".to_owned(),
        }
    }
}

impl Channel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Progress => "osier_progress",
            Self::Orders => "osier_orders",
        }
    }
}

impl Signals {
    pub(super) fn new(start: impl Fn(&'static str, Arc<Waiters>) -> ListenerTask + Send + Sync + 'static) -> Self {
        Self(Arc::new(Listeners { start: Box::new(start), by_channel: Default::default(), waiters: Arc::default() }))
    }

    /// Signals that come only from [`Signals::wake`].
    pub fn in_process() -> Self {
        Self::new(|_, _| ListenerTask::new())
    }

    /// Wakes those who wait in this process.
    pub fn wake(&self, topic: &Topic) {
        self.0.waiters.wake(&topic.payload());
    }

    /// Yields at once, and then whenever `topic` may have changed since the last time.
    pub fn changes(&self, topic: &Topic) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        let Listeners { start, by_channel, waiters } = &*self.0;
        let channel = topic.channel();
        by_channel[channel as usize].get_or_init(|| start(channel.name(), waiters.clone()));

        let payload = topic.payload();
        let mut woken = waiters.0.lock().entry(payload.clone()).or_default().subscribe();
        woken.mark_changed();
        let next = async |mut waiter: Waiter| {
            tokio::select! {
                _ = waiter.woken.changed() => {}
                () = tokio::time::sleep(POLL_INTERVAL) => {}
            }
            Some(((), waiter))
        };
        Box::pin(futures::stream::unfold(Waiter { waiters: waiters.clone(), payload, woken }, next))
    }
}

impl Waiters {
    pub fn wake(&self, payload: &str) {
        if let Some(sender) = self.0.lock().get(payload) {
            sender.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        for sender in self.0.lock().values() {
            sender.send_replace(());
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = self.waiters.0.lock();
        // The receiver is dropped under the lock. Otherwise two last waiters could each count the other, and the
        // entry would never be removed.
        self.woken = watch::channel(()).1;
        if waiters.get(&self.payload).is_some_and(|sender| sender.receiver_count() == 0) {
            waiters.remove(&self.payload);
        }
    }
}
