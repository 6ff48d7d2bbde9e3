//! The latest parts of one run's stream, which any number of clients read, each from where it left off.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::Stream;
use osier::catalog::now_ms;
use tokio::sync::{Notify, watch};

use crate::runs::execute::Outlet;
use crate::wire::events::Part;

/// Past this, the oldest parts are dropped, once every connected reader has had them.
const MAX_BYTES: usize = 4 << 20;
/// How long one reader may hold the run back before it is left behind.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Feed {
    /// Begins each event's id, so that one from before a restart is not taken for one of these.
    epoch: i64,
    log: watch::Sender<Log>,
    read: Arc<Notify>,
}

#[derive(Default)]
struct Log {
    parts: VecDeque<Part>,
    /// The number of the first of `parts`.
    first: u64,
    bytes: usize,
    is_closed: bool,
    /// The number of the part that each reader needs next.
    readers: Vec<Weak<AtomicU64>>,
}

struct Reader {
    log: watch::Receiver<Log>,
    next: Option<Arc<AtomicU64>>,
    read: Arc<Notify>,
}

impl Feed {
    pub(super) fn new() -> Self {
        Self { epoch: now_ms(), log: watch::Sender::default(), read: Arc::default() }
    }

    /// Drops what is past the limit. False if a reader still needs some of that, unless `regardless`.
    fn trim(&self, regardless: bool) -> bool {
        let mut fits = true;
        self.log.send_if_modified(|log| {
            while fits && log.bytes > MAX_BYTES && log.parts.len() > 1 {
                let mut places = log.readers.iter().filter_map(Weak::upgrade);
                fits = regardless || !places.any(|next| next.load(Ordering::Relaxed) == log.first);
                if fits {
                    log.bytes -= log.parts.pop_front().map_or(0, |part| weight(&part));
                    log.first += 1;
                }
            }
            false
        });
        fits
    }

    pub(super) fn close(&self) {
        self.log.send_modify(|log| log.is_closed = true);
    }

    pub(super) fn bytes(&self) -> usize {
        self.log.borrow().bytes
    }

    /// Each part after the one with this id, or else from the oldest that is held, with its own id.
    pub fn after(&self, last_id: Option<&str>) -> impl Stream<Item = (Option<String>, Part)> + use<> {
        let epoch = self.epoch;
        let seen = last_id.and_then(|id| id.strip_prefix(&format!("{epoch}-"))?.parse::<u64>().ok());
        let next = Arc::new(AtomicU64::new(0));
        self.log.send_modify(|log| {
            next.store(seen.map_or(log.first, |seen| seen.saturating_add(1)), Ordering::Relaxed);
            log.readers.retain(|reader| reader.strong_count() > 0);
            log.readers.push(Arc::downgrade(&next));
        });
        let reader = Reader { log: self.log.subscribe(), next: Some(next), read: self.read.clone() };
        futures::stream::unfold(reader, move |mut reader| async move {
            let (number, part) = reader.next().await?;
            Some(((number.map(|number| format!("{epoch}-{number}")), part), reader))
        })
    }
}

impl Outlet for Feed {
    async fn push(&self, part: Part) {
        self.log.send_modify(|log| {
            log.bytes += weight(&part);
            log.parts.push_back(part);
        });
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while !self.trim(false) {
            if tokio::time::timeout_at(deadline, self.read.notified()).await.is_err() {
                self.trim(true);
            }
        }
    }
}

impl Reader {
    async fn next(&mut self) -> Option<(Option<u64>, Part)> {
        let next = self.next.take()?;
        let number = next.load(Ordering::Relaxed);
        let log = self.log.wait_for(|log| log.is_closed || number < log.first + log.parts.len() as u64).await.ok()?;
        let Some(place) = number.checked_sub(log.first) else {
            return Some((None, Part::left_behind()));
        };
        let part = log.parts.get(place as usize)?.clone();
        next.store(number + 1, Ordering::Relaxed);
        self.next = Some(next);
        self.read.notify_one();
        Some((Some(number), part))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.next = None;
        self.read.notify_one();
    }
}

fn weight(part: &Part) -> usize {
    size_of::<Part>() + part.name.len() + part.data.text().len()
}
