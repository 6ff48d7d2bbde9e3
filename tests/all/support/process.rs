//! A command that is still running. It is killed when dropped, so a failed test leaves nothing behind.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};

use super::{Outcome, PATIENCE, Value};

pub struct Process {
    child: Child,
    lines: Receiver<String>,
    stdout: String,
    stderr: Option<JoinHandle<String>>,
}

impl Process {
    /// Stdout is read only as the test asks for it, so a test can be a slow reader.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::sync_channel(0);
        thread::spawn(move || BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|l| sender.send(l)));
        let stderr = Some(thread::spawn(|| io::read_to_string(stderr).unwrap()));
        Self { child, lines, stdout: String::new(), stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line of stdout, or `None` at its end.
    #[track_caller]
    pub fn line(&mut self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "it hangs after printing:\n{}", self.stdout);
        line.ok().inspect(|line| self.stdout.extend([line, "\n"]))
    }

    /// Reads a stream up to the next event of `kind` from `node`.
    #[track_caller]
    pub fn event(&mut self, kind: &str, node: &str) -> Value {
        while let Some(line) = self.line() {
            let event: Value = serde_json::from_str(&line).unwrap();
            if event["event"] == kind && event["node"] == node {
                return event;
            }
        }
        panic!("the stream ended with no {kind} event from {node}\n{}", self.outcome());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Needs a command whose stdin is piped.
    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn ctrl_c(&self) {
        self.signal("INT");
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.id())).status().unwrap();
        assert!(sent.success());
    }

    /// Ends it with no chance to clean up.
    pub fn kill(mut self) -> Outcome {
        self.child.kill().unwrap();
        self.finish()
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        while self.line().is_some() {}
        self.outcome()
    }

    fn outcome(&mut self) -> Outcome {
        let code = self.child.wait().unwrap().code();
        Outcome { code, stdout: std::mem::take(&mut self.stdout), stderr: self.stderr.take().unwrap().join().unwrap() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
