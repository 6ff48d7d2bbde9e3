//! A clock that repeats its recorded readings, and then tells the real time.
//!
//! Equal readings in a row are kept as one, and the clock grows coarser the more it has to keep. So a
//! guest can read it in a tight loop for as long as its limits allow.

use std::time::{Duration, SystemTime};

use super::entry::ClockReading;

#[derive(Default)]
pub struct Clock {
    readings: Vec<ClockReading>,
    /// How many of `readings` are in the journal.
    recorded: usize,
    /// The next to be replayed, and how many of its repeats have been.
    next: usize,
    repeats: u64,
}

impl Clock {
    pub fn len(&self) -> usize {
        self.readings.len()
    }

    pub fn is_replaying(&self) -> bool {
        self.next < self.readings.len()
    }

    /// Takes in readings from the journal.
    pub fn restore(&mut self, readings: Vec<ClockReading>) {
        self.readings.extend(readings);
        self.recorded = self.readings.len();
    }

    pub fn rewind(&mut self) {
        self.next = 0;
        self.repeats = 0;
    }

    pub fn truncate(&mut self, len: usize) {
        self.readings.truncate(len);
        self.recorded = self.readings.len();
    }

    /// Never less than the reading before, so that it serves as the monotonic clock too.
    pub fn read(&mut self, real: impl FnOnce() -> u64) -> u64 {
        if let Some(&ClockReading(time, repeats)) = self.readings.get(self.next) {
            self.repeats += 1;
            if self.repeats >= repeats {
                self.next += 1;
                self.repeats = 0;
            }
            return time;
        }
        let last = self.readings.last().map_or(0, |reading| reading.0);
        let real = real();
        let time = if real.saturating_sub(last) >= self.resolution() { real } else { last };
        match self.readings[self.recorded..].last_mut() {
            Some(ClockReading(last, repeats)) if *last == time => *repeats += 1,
            _ => self.readings.push(ClockReading(time, 1)),
        }
        self.next = self.readings.len();
        time
    }

    pub fn unrecorded(&self) -> &[ClockReading] {
        &self.readings[self.recorded..]
    }

    pub fn mark_recorded(&mut self) {
        self.recorded = self.readings.len();
    }

    fn resolution(&self) -> u64 {
        match self.readings.len() {
            ..1_000 => 1,
            1_000..20_000 => 1_000_000,
            _ => 20_000_000,
        }
    }
}

/// Nanoseconds since 1970.
pub fn real_time() -> u64 {
    nanoseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
