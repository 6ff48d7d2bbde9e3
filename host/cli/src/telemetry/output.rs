//! Writing a server's log to standard error from a thread of its own, so that a reader that stalls stops nothing.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use tracing::Level;

use super::entry::{Entry, Format};

/// Entries that come while this much is waiting are dropped, and counted.
const MAX_WAITING_BYTES: usize = 2 << 20;
/// The pause after each write. A busy server's entries gather meanwhile, and none of them has to wake the thread.
const PAUSE: Duration = Duration::from_millis(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Output {
    state: Mutex<OutputState>,
    has_lines: Condvar,
    is_drained: Condvar,
}

#[derive(Default)]
struct OutputState {
    waiting: String,
    dropped: u64,
    is_busy: bool,
}

impl Output {
    pub fn start(format: Format) -> io::Result<Arc<Self>> {
        // A descriptor of its own, since a blocked write to `io::stderr()` would hold the lock that all others need.
        let file = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let output = Arc::new(Self::default());
        let shared = output.clone();
        std::thread::Builder::new().name("osier-log".into()).spawn(move || shared.write_forever(&file, format))?;
        Ok(output)
    }

    pub fn push(&self, line: &str) {
        let mut state = self.state.lock();
        if state.waiting.len() >= MAX_WAITING_BYTES {
            state.dropped += 1;
            return;
        }
        state.waiting.extend([line, "\n"]);
        state.is_busy = true;
        self.has_lines.notify_one();
    }

    /// Waits for what has been pushed to be written, but not for long.
    pub fn flush(&self) {
        self.is_drained.wait_while_for(&mut self.state.lock(), |state| state.is_busy, FLUSH_TIMEOUT);
    }

    fn write_forever(&self, file: &File, format: Format) {
        loop {
            let mut state = self.state.lock();
            if state.waiting.is_empty() {
                state.is_busy = false;
                self.is_drained.notify_all();
                self.has_lines.wait_while(&mut state, |state| state.waiting.is_empty());
            }
            let (mut lines, dropped) = (std::mem::take(&mut state.waiting), std::mem::take(&mut state.dropped));
            drop(state);
            if dropped > 0 {
                let entry = Entry::new(Level::WARN, "the log was read too slowly").with("dropped", dropped);
                lines.extend([&entry.render(format, Some(SystemTime::now())), "\n"]);
            }
            write_or_drop(file, lines.as_bytes());
            std::thread::sleep(PAUSE);
        }
    }
}

/// Whoever shares the descriptor may have made it non-blocking. After any other error there is nowhere to say so.
fn write_or_drop(mut file: &File, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                std::thread::sleep(PAUSE);
            }
            Ok(0) | Err(_) => return,
        }
    }
}
