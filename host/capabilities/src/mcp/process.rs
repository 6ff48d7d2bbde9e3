//! A server's process: starting it, reading its standard error, and ending it with the host.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use osier_sandbox::text::escape_invalid_utf8;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt as _;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::error::{McpError, McpErrorKind};
use super::grant::Program;
use crate::charset::Charset;
use crate::secrets::Secrets;

/// Leads the server's process group, and ends the whole group once its own input closes.
///
/// The host holds that pipe, so this works even if the host is killed, and reaches what a launcher such as `npx` has
/// started. The server's input closes at the same moment, and it has half a second to leave by itself.
const WATCHDOG: &str = "trap '' TERM; read -r line; sleep 0.5; kill -s TERM -- -$$; sleep 2; kill -s KILL -- -$$";
/// How much of the end of its standard error goes into an error message.
const TAIL_BYTES: usize = 2 << 10;
/// How much of its standard error is logged.
const LOGGED_BYTES: usize = 1 << 20;

/// Dropping it ends the process, and those that it has started.
pub struct Process {
    _server: Child,
    _watchdog: Option<Child>,
    stderr: Arc<Stderr>,
}

#[derive(Default)]
struct Stderr {
    /// Without secrets.
    tail: Mutex<VecDeque<u8>>,
    closed: CancellationToken,
}

impl Process {
    pub fn start(
        name: &str,
        program: &Program,
        secrets: &Secrets,
    ) -> Result<(Self, ChildStdout, ChildStdin), McpError> {
        if !program.cwd.is_dir() {
            return Err(
                McpErrorKind::Unsent.because(format_args!("its `cwd`, {}, is not a folder", program.cwd.display()))
            );
        }
        let watchdog = start_watchdog();
        let mut command = Command::new(&program.path);
        command.args(&program.args).env_clear().envs(&program.env).current_dir(&program.cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        match watchdog.as_ref().and_then(Child::id) {
            Some(group) => command.process_group(group.cast_signed()),
            None => command.kill_on_drop(true),
        };
        let mut server = command.spawn().map_err(|error| {
            McpErrorKind::Unsent.because(format_args!("`{}` cannot be started: {error}", program.path.display()))
        })?;
        let (Some(input), Some(output), Some(errors)) =
            (server.stdin.take(), server.stdout.take(), server.stderr.take())
        else {
            unreachable!("all three were piped")
        };
        let stderr = Arc::new(Stderr::default());
        let closed = stderr.closed.clone().drop_guard();
        tokio::spawn(stderr.clone().read(errors, name.to_owned(), secrets.clone(), closed));
        Ok((Self { _server: server, _watchdog: watchdog, stderr }, output, input))
    }

    /// Adds the last that the process printed to an error about it.
    pub async fn explain(&self, error: McpError) -> McpError {
        if error.kind == McpErrorKind::Lost {
            // Its last words may still be in the pipe.
            _ = tokio::time::timeout(Duration::from_millis(200), self.stderr.closed.cancelled()).await;
        }
        match printable(self.stderr.tail.lock().make_contiguous()) {
            tail if tail.is_empty() => error,
            tail => error.kind.because(format_args!("{error}\nIts standard error ends with:\n{tail}")),
        }
    }
}

/// `None` on a system with no shell.
fn start_watchdog() -> Option<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", WATCHDOG]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command.spawn().inspect_err(|error| tracing::debug!("an MCP server runs with no watchdog: {error}")).ok()
}

impl Stderr {
    /// Reads to the end, so that the server never blocks on a full pipe.
    async fn read(self: Arc<Self>, mut pipe: ChildStderr, server: String, secrets: Secrets, _closed: DropGuard) {
        let mut buffer = vec![0; 8 << 10];
        let mut held = Vec::new();
        let mut total = 0_usize;
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            held.extend_from_slice(&buffer[..count]);
            let whole = held.len() - secrets.unfinished_bytes(&held, Charset::UTF_8);
            let piece = secrets.scrub_bytes(held.drain(..whole).collect(), Charset::UTF_8);
            total = total.saturating_add(piece.len());
            if total <= LOGGED_BYTES {
                for line in printable(&piece).lines() {
                    tracing::debug!(server, "{line}");
                }
            }
            let mut tail = self.tail.lock();
            tail.extend(piece);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }
}

/// Text in which nothing can drive a terminal.
fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for letter in escape_invalid_utf8(bytes).trim().chars() {
        if letter.is_control() && letter != '\n' {
            text.extend(letter.escape_default());
        } else {
            text.push(letter);
        }
    }
    text
}
