//! Waking the processes that wait for something in a shared store to change.
//!
//! A signal carries nothing and may be lost. Whoever is woken reads the store, and is woken now and then anyway.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::watch;

const LONGEST_SLEEP: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A dispatched run has new parts, or is over.
    Progress(String),
    /// A dispatched run has been told to stop.
    Stop(String),
    Swaps,
}

#[derive(Clone)]
pub struct Signals(Arc<Shared>);

/// Progress has a channel of its own, so that workers need not hear it.
pub(super) const CHANNELS: [&str; 2] = ["osier_progress", "osier_orders"];

type Listen = dyn Fn(&'static str, Arc<Waiters>) -> Listener + Send + Sync;
/// Stops when it is dropped.
type Listener = tokio::task::JoinSet<()>;

struct Shared {
    listen: Box<Listen>,
    listeners: [OnceLock<Listener>; 2],
    waiters: Arc<Waiters>,
}

#[derive(Default)]
pub(super) struct Waiters(Mutex<HashMap<String, watch::Sender<()>>>);

struct Waiter {
    waiters: Arc<Waiters>,
    name: String,
    woken: watch::Receiver<()>,
}

impl Topic {
    /// The index of its channel, and its name there.
    pub(super) fn address(&self) -> (usize, String) {
        match self {
            Self::Progress(run) => (0, format!("progress {run}")),
            Self::Stop(run) => (1, format!("stop {run}")),
            Self::Swaps => (1, "swaps".to_owned()),
        }
    }
}

impl Signals {
    pub(super) fn new(listen: impl Fn(&'static str, Arc<Waiters>) -> Listener + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { listen: Box::new(listen), listeners: Default::default(), waiters: Arc::default() }))
    }

    /// Yields at once, and then whenever `topic` may have changed since the last time.
    pub fn changes(&self, topic: &Topic) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        let (Shared { listen, listeners, waiters }, (channel, name)) = (&*self.0, topic.address());
        listeners[channel].get_or_init(|| listen(CHANNELS[channel], waiters.clone()));
        let mut woken = waiters.0.lock().entry(name.clone()).or_default().subscribe();
        woken.mark_changed();
        let next = async |mut waiter: Waiter| {
            tokio::time::timeout(LONGEST_SLEEP, waiter.woken.changed()).await.ok();
            Some(((), waiter))
        };
        Box::pin(futures::stream::unfold(Waiter { waiters: waiters.clone(), name, woken }, next))
    }
}

impl Waiters {
    pub fn wake(&self, name: &str) {
        self.0.lock().get(name).inspect(|waiters| waiters.send_replace(()));
    }

    pub fn wake_all(&self) {
        self.0.lock().values().for_each(|waiters| waiters.send_replace(()));
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = self.waiters.0.lock();
        // Let go under the lock, so that of two last waiters one sees itself as the last.
        self.woken = watch::channel(()).1;
        if waiters.get(&self.name).is_some_and(|sender| sender.receiver_count() == 0) {
            waiters.remove(&self.name);
        }
    }
}
