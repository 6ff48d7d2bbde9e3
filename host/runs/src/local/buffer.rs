//! The latest events of one run's stream, which any number of clients read, each from where it left off.
//!
//! Only the fastest reader holds the run back, so a slow one slows no other.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use futures::StreamExt;
use osier::Failure;
use osier_store::now_ms;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use crate::error::fell_behind;
use crate::execute::EventSink;
use crate::{EventStream, HeldEvent, StreamEvent};

/// Past this, the oldest events are dropped, once every connected reader has had them.
const MAX_BYTES: usize = 4 << 20;
/// Past this they are dropped even so, and a reader that has not had them is left behind.
const MAX_BYTES_FOR_SLOW_READERS: usize = 16 << 20;
/// How long the fastest reader may hold the run back before it is left behind.
const PATIENCE: Duration = Duration::from_secs(20);

/// The next serial. It starts from the clock, at 64 to the millisecond since 2025, and so goes on rising after a restart.
static SERIAL: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new((now_ms() - 1_735_689_600_000).max(1) * 64));

pub(super) struct EventBuffer {
    /// A random number that begins each event's id, so that an id from before a restart matches none of these.
    epoch: u64,
    contents: watch::Sender<Contents>,
    was_read: Arc<Notify>,
}

#[derive(Default)]
struct Contents {
    events: VecDeque<BufferedEvent>,
    /// The number of the first of `events`.
    first: u64,
    bytes: usize,
    dropped_bytes: usize,
    is_closed: bool,
    /// The number of the event that each reader needs next.
    readers: Vec<Weak<AtomicU64>>,
}

struct BufferedEvent {
    /// The size of all the events before it, dropped ones included.
    bytes_before: usize,
    serial: i64,
    time: i64,
    event: StreamEvent,
}

struct BufferReader {
    epoch: u64,
    contents: watch::Receiver<Contents>,
    /// `None` once the stream has ended.
    next: Option<Arc<AtomicU64>>,
    was_read: Arc<Notify>,
}

impl EventBuffer {
    pub fn new() -> Self {
        let (_, random) = uuid::Uuid::new_v4().as_u64_pair();
        Self { epoch: random & 0xFFFF_FFFF_FFFF, contents: watch::Sender::default(), was_read: Arc::default() }
    }

    pub fn close(&self) {
        self.contents.send_modify(|contents| contents.is_closed = true);
    }

    pub fn bytes(&self) -> usize {
        self.contents.borrow().bytes
    }

    pub fn last_serial(&self) -> Option<i64> {
        self.contents.borrow().events.back().map(|last| last.serial)
    }

    /// Each event after the one with this id, or else from the oldest that is held.
    pub fn read_after(&self, last_id: Option<&str>) -> EventStream {
        let prefix = format!("{}-", self.epoch);
        let seen = last_id.and_then(|id| id.strip_prefix(&prefix)?.parse::<u64>().ok());
        let next = Arc::new(AtomicU64::new(0));
        self.contents.send_modify(|contents| {
            next.store(seen.map_or(contents.first, |seen| seen.saturating_add(1)), Ordering::Relaxed);
            contents.readers.retain(|reader| reader.strong_count() > 0);
            contents.readers.push(Arc::downgrade(&next));
        });
        let reader = BufferReader {
            epoch: self.epoch,
            contents: self.contents.subscribe(),
            next: Some(next),
            was_read: self.was_read.clone(),
        };
        futures::stream::unfold(reader, |mut reader| async move { Some((reader.next().await?, reader)) }).boxed()
    }

    /// Drops the events that are past the limit. Unless `is_forced`, it keeps those that a reader still needs, and
    /// returns false if even the fastest reader is that far behind.
    fn trim(&self, is_forced: bool) -> bool {
        let mut fits = true;
        self.contents.send_if_modified(|contents| {
            while contents.bytes > MAX_BYTES && contents.events.len() > 1 {
                if !is_forced && contents.positions().any(|next| next == contents.first) {
                    fits = contents.fewest_unread_bytes() <= MAX_BYTES;
                    if !fits || contents.bytes <= MAX_BYTES_FOR_SLOW_READERS {
                        break;
                    }
                }
                let dropped = contents.events.pop_front().map_or(0, |oldest| size(&oldest.event));
                contents.bytes -= dropped;
                contents.dropped_bytes += dropped;
                contents.first += 1;
            }
            // Readers have nothing new to read.
            false
        });
        fits
    }
}

impl Contents {
    fn positions(&self) -> impl Iterator<Item = u64> {
        self.readers.iter().filter_map(Weak::upgrade).map(|next| next.load(Ordering::Relaxed))
    }

    /// What the fastest reader has yet to read.
    fn fewest_unread_bytes(&self) -> usize {
        let index = self.positions().max().map_or(0, |next| next.saturating_sub(self.first));
        self.events.get(index as usize).map_or(0, |next| self.dropped_bytes + self.bytes - next.bytes_before)
    }
}

impl EventSink for EventBuffer {
    async fn push(&self, event: StreamEvent) {
        self.contents.send_modify(|contents| {
            let bytes_before = contents.dropped_bytes + contents.bytes;
            contents.bytes += size(&event);
            let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
            contents.events.push_back(BufferedEvent { bytes_before, serial, time: now_ms(), event });
        });
        let deadline = Instant::now() + PATIENCE;
        while !self.trim(false) {
            if timeout_at(deadline, self.was_read.notified()).await.is_err() {
                self.trim(true);
            }
        }
    }
}

impl BufferReader {
    async fn next(&mut self) -> Option<Result<HeldEvent, Failure>> {
        let next = self.next.take()?;
        let number = next.load(Ordering::Relaxed);
        let is_ready =
            |contents: &Contents| contents.is_closed || number < contents.first + contents.events.len() as u64;
        let contents = self.contents.wait_for(is_ready).await.ok()?;
        let Some(index) = number.checked_sub(contents.first) else { return Some(Err(fell_behind())) };
        let BufferedEvent { serial, time, event, .. } = contents.events.get(index as usize)?;
        next.store(number + 1, Ordering::Relaxed);
        self.next = Some(next);
        self.was_read.notify_one();
        let id = format!("{}-{number}", self.epoch);
        Some(Ok(HeldEvent { id, serial: *serial, attempt: 0, time: *time, event: event.clone() }))
    }
}

impl Drop for BufferReader {
    fn drop(&mut self) {
        self.next = None;
        self.was_read.notify_one();
    }
}

fn size(event: &StreamEvent) -> usize {
    size_of::<BufferedEvent>() + event.name.len() + event.data.text().len()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use osier::Json;

    use super::*;

    /// Whether a megabyte is taken without the run having to wait.
    fn push_at_once(buffer: &EventBuffer) -> bool {
        let event = StreamEvent { channel: None, name: "x".repeat(1 << 20), data: Json::null() };
        buffer.push(event).now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_slow_reader_holds_back_neither_a_faster_one_nor_their_run() {
        let buffer = EventBuffer::new();
        let [mut fast, mut slow, mut stalled] = [(); 3].map(|()| buffer.read_after(None));
        for round in 0..3 {
            for _ in 0..10 {
                assert!(push_at_once(&buffer));
                fast.next().await.unwrap().unwrap();
            }
            for number in 0..10 {
                let id = slow.next().await.unwrap().unwrap().id;
                assert!(id.ends_with(&format!("-{}", 10 * round + number)));
            }
        }
        assert_eq!(stalled.next().await.unwrap().unwrap_err().message, fell_behind().message);
        assert!(buffer.bytes() <= MAX_BYTES_FOR_SLOW_READERS);
    }

    #[tokio::test]
    async fn the_fastest_reader_holds_its_own_run_back() {
        let buffer = EventBuffer::new();
        let _reader = buffer.read_after(None);
        assert_eq!([(); 4].map(|()| push_at_once(&buffer)), [true, true, true, false]);
    }
}
