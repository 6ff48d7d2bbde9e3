//! Counts the processor time that a guest uses, so that a busy machine does not use up its limit.
//!
//! Reading a thread's clock is a system call, and most tasks end within their first poll. So counting
//! begins with the second poll, and a guest gets up to one tick for free.

use std::time::Duration;

use osier_graph::Failure;
use rustix::time::{ClockId, clock_gettime};

use crate::limits::passed_node_limit;

const HOST_CALLS_PER_READING: u32 = 8;
/// What a first poll, which is not counted, may have taken.
const FIRST_POLL: Duration = Duration::from_millis(2);

pub struct CpuMeter {
    limit: Duration,
    spent: Duration,
    /// The thread's clock, when it was last read in this poll. The next poll may be on another thread.
    since: Option<Duration>,
    has_yielded: bool,
    host_calls: u32,
    /// What the guest spent in instances that it gave up.
    discarded: Duration,
}

impl CpuMeter {
    pub fn new(limit: Duration) -> Self {
        Self { limit, spent: Duration::ZERO, since: None, has_yielded: false, host_calls: 0, discarded: Duration::ZERO }
    }

    pub fn resume(&mut self) {
        self.since = self.has_yielded.then(thread_time);
    }

    pub fn suspend(&mut self) {
        self.has_yielded = true;
        self.read();
    }

    /// Notes a host call that may be slow.
    ///
    /// A guest yields only at a loop or at a call of its own functions. This check is therefore the
    /// only thing that stops a long straight run of host calls.
    pub fn host_call(&mut self) -> Result<(), Failure> {
        self.host_calls = (self.host_calls + 1) % HOST_CALLS_PER_READING;
        if self.host_calls == 0 {
            self.read();
        }
        self.check()
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.spent > self.limit { Err(passed_node_limit("cpu", format_args!("{:?}", self.limit))) } else { Ok(()) }
    }

    /// What the guest has spent in its current instance.
    pub fn spent(&self) -> Duration {
        self.spent
    }

    /// Running again was not the guest's choice, so it gets its whole limit anew. But no more than that limit is ever
    /// discarded, and so a task spends at most twice as much.
    pub fn can_restart(&self) -> bool {
        self.discarded + self.spent + FIRST_POLL <= self.limit
    }

    pub fn restart(&mut self) {
        self.discarded += std::mem::take(&mut self.spent) + FIRST_POLL;
    }

    fn read(&mut self) {
        let now = thread_time();
        if let Some(since) = self.since.replace(now) {
            self.spent += now.saturating_sub(since);
        }
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
