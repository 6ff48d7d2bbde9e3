//! Splits what a task prints into lines, and keeps the last few for its error message.

use std::collections::VecDeque;

use osier_graph::Failure;

use super::host::{Host, LiveEvent};
use crate::limits::{self, check_size};
use crate::text::{clip, escape_invalid_utf8};

const TAIL_LINES: usize = 12;
const TAIL_LINE_BYTES: usize = 500;

#[derive(Clone, Copy)]
pub enum StdStream {
    Stdout,
    Stderr,
}

#[derive(Default)]
pub struct TaskLog {
    bytes: usize,
    /// How many of `bytes` the guest has written in its current instance.
    rewritten: usize,
    /// What each stream has written since its last line ending.
    unfinished: [Vec<u8>; 2],
    tail: VecDeque<String>,
}

impl TaskLog {
    pub fn write(&mut self, host: &dyn Host, stream: StdStream, bytes: &[u8]) -> Result<(), Failure> {
        if !self.charge(bytes.len())? {
            return Ok(());
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished[stream as usize].extend(piece);
            if piece.ends_with(b"\n") {
                self.end_line(host, stream);
            }
        }
        Ok(())
    }

    /// Logs `text` as one or more whole lines.
    pub fn write_lines(&mut self, host: &dyn Host, text: &str) -> Result<(), Failure> {
        if !self.charge(text.len() + 1)? {
            return Ok(());
        }
        for line in text.strip_suffix('\n').unwrap_or(text).split('\n') {
            self.publish(host, line);
        }
        Ok(())
    }

    /// Emits any last line that has no line ending.
    pub fn close(&mut self, host: &dyn Host) {
        self.end_line(host, StdStream::Stdout);
        self.end_line(host, StdStream::Stderr);
    }

    /// The last few lines, ready to follow a failure's message.
    pub fn tail(&self) -> String {
        let mut text = String::new();
        if !self.tail.is_empty() {
            text.push_str("\nits log ends:");
        }
        for line in &self.tail {
            text.push_str("\n  ");
            text.push_str(line);
        }
        text
    }

    /// For a guest that runs again. What it has already written is dropped when it comes again.
    pub fn rewind(&mut self) {
        self.rewritten = 0;
    }

    /// Counts a write, and says whether it is new.
    fn charge(&mut self, bytes: usize) -> Result<bool, Failure> {
        self.rewritten += bytes;
        let is_new = self.rewritten > self.bytes;
        self.bytes = self.bytes.max(self.rewritten);
        check_size("log", self.bytes, limits::LOG_BYTES).map(|()| is_new)
    }

    fn end_line(&mut self, host: &dyn Host, stream: StdStream) {
        let line = std::mem::take(&mut self.unfinished[stream as usize]);
        if !line.is_empty() {
            self.publish(host, &escape_invalid_utf8(&line));
        }
    }

    fn publish(&mut self, host: &dyn Host, line: &str) {
        let line = line.trim_end_matches(['\r', '\n']);
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(clip(line, TAIL_LINE_BYTES).into_owned());
        host.emit(LiveEvent::Log(line.to_owned()));
    }
}
