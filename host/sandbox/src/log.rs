//! A task's prints, as lines.

use std::borrow::Cow;
use std::collections::VecDeque;

use osier_graph::Failure;

use crate::limits::{self, check_size};
use crate::task::{Host, LiveEvent};

const TAIL_LINES: usize = 12;
const TAIL_LINE_BYTES: usize = 500;

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Default)]
pub struct Log {
    bytes: usize,
    /// What each stream has written since its last line ending.
    unfinished: [Vec<u8>; 2],
    tail: VecDeque<String>,
}

impl Log {
    pub fn write(&mut self, host: &dyn Host, stream: Stream, bytes: &[u8]) -> Result<(), Failure> {
        self.charge(bytes.len())?;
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
        self.charge(text.len() + 1)?;
        for line in text.strip_suffix('\n').unwrap_or(text).split('\n') {
            self.publish(host, line);
        }
        Ok(())
    }

    /// Passes on what never got its line ending.
    pub fn close(&mut self, host: &dyn Host) {
        self.end_line(host, Stream::Stdout);
        self.end_line(host, Stream::Stderr);
    }

    /// The last few lines, ready to follow a failure's message.
    pub fn tail(&self) -> String {
        let heading = if self.tail.is_empty() { "" } else { "\nits log ends:" };
        self.tail.iter().fold(heading.to_owned(), |text, line| text + "\n  " + line)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        check_size("log", self.bytes, limits::LOG_BYTES)
    }

    fn end_line(&mut self, host: &dyn Host, stream: Stream) {
        let line = std::mem::take(&mut self.unfinished[stream as usize]);
        if !line.is_empty() {
            self.publish(host, &String::from_utf8_lossy(&line));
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

/// Shortens a guest's text to about `bytes`. Both ends stay, since a traceback says most at its end.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}…{}", &text[..head], &text[tail..]).into()
}
