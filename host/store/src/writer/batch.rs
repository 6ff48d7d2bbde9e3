//! What one lease has queued for the next commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use osier_graph::Failure;

use crate::lease::LeaseState;
use crate::{Op, RunEnd, TaskEvent};

/// What a command costs the writer whatever its size, in bytes that would take as long.
const COMMAND_COST: u64 = 512;

/// One thing that a lease asks of the writer.
#[expect(clippy::large_enum_variant, reason = "nearly every command is an op, and boxing each would cost every step")]
pub(crate) enum WriterRequest {
    Op(Op),
    /// Only advances the thread's version, which shows that the lease still has the thread.
    Confirm,
    /// Frees the thread, and records how its run ended.
    Release(Option<Box<RunEnd>>),
}

/// One lease's commands, which commit together or not at all.
pub(crate) struct Batch {
    pub lease_state: Arc<LeaseState>,
    commands: VecDeque<QueuedCommand>,
    /// The position before the first of them.
    start: u64,
    /// The lease's [`written`](LeaseState::written) position once these are on disk.
    end: u64,
}

struct QueuedCommand {
    request: WriterRequest,
    /// Whether it is the first of some that were queued together, and so must commit together.
    is_first: bool,
}

impl WriterRequest {
    /// About how many bytes it writes. It is never zero, so that each command has a position of its own.
    fn weight(&self) -> u64 {
        match self {
            Self::Op(op) => op.weight() as u64 + 1,
            Self::Confirm | Self::Release(_) => 1,
        }
    }

    pub(super) fn is_result(&self) -> bool {
        matches!(self, Self::Op(Op::TaskEvent(_, TaskEvent::Finished(_))))
    }
}

impl Batch {
    pub(super) fn new(lease_state: Arc<LeaseState>) -> Self {
        let end = lease_state.queued.load(Ordering::Acquire);
        Self { lease_state, commands: VecDeque::new(), start: end, end }
    }

    /// Returns the position of the batch's new end.
    pub(super) fn push(&mut self, request: WriterRequest, is_first: bool) -> u64 {
        self.end += request.weight();
        self.commands.push_back(QueuedCommand { request, is_first });
        self.end
    }

    /// Its graph and user, unless its lease is on no thread.
    pub(super) fn tenant(&self) -> Option<(&str, Option<&str>)> {
        let user = self.lease_state.user.get().and_then(Option::as_deref);
        Some((&self.lease_state.thread.as_ref()?.graph, user))
    }

    /// About how much work it is for the writer.
    pub(super) fn cost(&self) -> u64 {
        self.end - self.start + COMMAND_COST * self.commands.len() as u64
    }

    /// Removes the fewest first writes that cost at least `cost`, unless that would be all of them.
    pub(super) fn split_off_front(&mut self, cost: u64) -> Option<Self> {
        let mut weight = 0;
        for (count, command) in self.commands.iter().enumerate() {
            if command.is_first && count > 0 && weight + COMMAND_COST * count as u64 >= cost {
                let start = self.start;
                self.start += weight;
                let commands = self.commands.drain(..count).collect();
                return Some(Self { lease_state: self.lease_state.clone(), commands, start, end: self.start });
            }
            weight += command.request.weight();
        }
        None
    }

    fn requests(&self) -> impl DoubleEndedIterator<Item = &WriterRequest> + ExactSizeIterator {
        self.commands.iter().map(|command| &command.request)
    }

    /// Removes the results that follow the last other command, so that they can wait for their step to close.
    pub(super) fn split_off_trailing_results(&mut self) -> Option<Self> {
        let last_other = self.requests().rposition(|command| !command.is_result())?;
        let commands = self.commands.split_off(last_other + 1);
        if commands.is_empty() {
            return None;
        }
        let end = self.end;
        self.end -= commands.iter().map(|command| command.request.weight()).sum::<u64>();
        Some(Self { lease_state: self.lease_state.clone(), commands, start: self.end, end })
    }

    /// About how much it writes.
    pub(super) fn bytes(&self) -> u64 {
        self.requests().map(WriterRequest::weight).sum()
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.requests().filter_map(|command| match command {
            WriterRequest::Op(op) => Some(op),
            WriterRequest::Confirm | WriterRequest::Release(_) => None,
        })
    }

    /// The ops, without the results of steps that a later op of the batch closes.
    pub fn needed(&self) -> impl Iterator<Item = &Op> {
        let mut closed_at = foldhash::HashMap::default();
        for (index, op) in self.ops().enumerate() {
            if let Op::DropResults { scope, step_index, task: None } = op {
                closed_at.insert((*scope, *step_index), index);
            }
        }
        let is_needed = move |(index, op): &(usize, &Op)| match op {
            Op::TaskEvent(at, TaskEvent::Finished(_)) => {
                closed_at.get(&(at.scope, at.task.step_index)).is_none_or(|closed_at| closed_at < index)
            }
            _ => true,
        };
        self.ops().enumerate().filter(is_needed).map(|(_, op)| op)
    }

    /// Whether it releases its lease.
    pub fn is_last(&self) -> bool {
        self.requests().rev().any(|command| matches!(command, WriterRequest::Release(_)))
    }

    /// How the run ended, if this is the last batch and the lease said so.
    pub fn run_end(&self) -> Option<&RunEnd> {
        for command in self.requests().rev() {
            if let WriterRequest::Release(end) = command {
                return end.as_deref();
            }
        }
        None
    }

    /// The failure of this batch or an earlier one of its lease.
    pub fn failure(&self) -> Option<Failure> {
        self.lease_state.written.borrow().as_ref().err().cloned()
    }

    /// Tells the lease how the commit went. Its first failure stands.
    pub(super) fn report(&self, outcome: Result<(), Failure>) {
        let lease = &self.lease_state;
        if outcome.is_ok() {
            lease.commits.fetch_add(1, Ordering::Relaxed);
        }
        if self.is_last() {
            lease.claim.lock().take();
        }
        if self.failure().is_none() {
            lease.written.send_modify(|written| *written = outcome.map(|()| self.end));
        }
    }
}
