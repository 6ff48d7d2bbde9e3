//! What one attempt of a task did and when, for people to look at. No run ever reads it back.
//!
//! A finished task's trace is stored in its checkpoint, so it costs no row of its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use osier_graph::{Json, Name};
use serde::Serialize;

use super::host::ReadExtent;
use crate::Timeout;

/// The end of a log is kept, since that is where a failure shows.
const MAX_LOG_BYTES: usize = 8 << 10;
const MAX_LINE_BYTES: usize = 1 << 10;
const MAX_CALLS: usize = 100;
const MAX_PREVIEW_CHARS: usize = 200;
const MAX_WAITS: usize = 100;
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// `at` is in microseconds since 1970, and every other time in microseconds from `at`.
#[derive(Serialize)]
pub(super) struct TaskTrace {
    at: u64,
    took: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reads: Vec<(Name, String)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waits: Vec<(u64, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<TracedCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timeouts: Vec<Timeout>,
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    log: VecDeque<String>,
    /// How many log lines and calls were left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    #[serde(skip)]
    began: Instant,
    #[serde(skip)]
    log_bytes: usize,
}

#[derive(Serialize)]
struct TracedCall {
    what: String,
    at: u64,
    replayed: bool,
}

impl Default for TaskTrace {
    fn default() -> Self {
        Self {
            at: micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            took: 0,
            reads: Vec::new(),
            waits: Vec::new(),
            calls: Vec::new(),
            timeouts: Vec::new(),
            log: VecDeque::new(),
            omitted: None,
            cached: false,
            began: Instant::now(),
            log_bytes: 0,
        }
    }
}

impl TaskTrace {
    pub fn log(&mut self, line: &str) {
        let kept = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
        let line = if kept.len() < line.len() { format!("{kept}…") } else { kept.to_owned() };
        self.log_bytes += line.len() + 1;
        self.log.push_back(line);
        while let Some(oldest) = self.log.pop_front_if(|_| self.log_bytes > MAX_LOG_BYTES) {
            self.log_bytes -= oldest.len() + 1;
            *self.omitted.get_or_insert(0) += 1;
        }
    }

    pub fn called(&mut self, what: String, replayed: bool) {
        if self.calls.len() < MAX_CALLS {
            self.calls.push(TracedCall { what, at: micros(self.began.elapsed()), replayed });
        } else {
            *self.omitted.get_or_insert(0) += 1;
        }
    }

    pub fn timed_out(&mut self, question: &Json, default: Option<&Json>) {
        let preview = |value: &Json| value.preview(MAX_PREVIEW_CHARS);
        let timeout = Timeout { question: preview(question), default: default.map(preview) };
        // An attempt replays it in each of its instances.
        if self.timeouts.len() < MAX_CALLS && !self.timeouts.contains(&timeout) {
            self.timeouts.push(timeout);
        }
    }

    /// Records a wait that ends now.
    pub fn waited(&mut self, since: Instant) {
        if since.elapsed() >= SHORTEST_WAIT && self.waits.len() < MAX_WAITS {
            self.waits.push((micros(since - self.began), micros(self.began.elapsed())));
        }
    }

    pub fn end(&mut self, reads: impl Iterator<Item = (Name, ReadExtent)>) -> Json {
        let describe = |extent: ReadExtent| match extent {
            ReadExtent { all: true, .. } => String::new(),
            ReadExtent { tail: 0, count: true, .. } => "count".to_owned(),
            ReadExtent { tail, .. } => format!("last {tail}"),
        };
        self.reads = reads.map(|(key, extent)| (key, describe(extent))).collect();
        self.took = micros(self.began.elapsed());
        Json::of(self)
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_stays_small_and_keeps_the_end_of_its_log() {
        let mut trace = TaskTrace::default();
        for n in 0..1_000 {
            trace.log(&format!("{n} {}", "é".repeat(n)));
            trace.called("sleep 1ms".to_owned(), false);
        }
        let stored = trace.end(std::iter::empty());
        let log: Vec<String> = stored.get("log").unwrap().to().unwrap();
        assert!(stored.text().len() < 16 << 10 && log.last().unwrap().starts_with("999 é"));
        assert_eq!(stored.get("omitted").unwrap().to::<usize>().unwrap(), 2_000 - MAX_CALLS - log.len());
    }
}
