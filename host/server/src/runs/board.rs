//! The runs in flight, in a line for each thread.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::Job;
use crate::error::{Refusal, Result};
use crate::wire::run::Strategy;

/// The most that the requests of all runs in flight may hold.
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// How many ended runs keep their streams for a client that comes back, and how much those may hold.
const MAX_RECENT: usize = 512;
const MAX_RECENT_BYTES: usize = 64 << 20;

pub struct Board {
    max_runs: usize,
    jobs: Mutex<Jobs>,
}

#[derive(Default)]
struct Jobs {
    lines: HashMap<String, VecDeque<Arc<Job>>>,
    count: usize,
    request_bytes: usize,
    recent: VecDeque<(Arc<Job>, usize)>,
    recent_bytes: usize,
}

impl Board {
    pub fn new(max_runs: usize) -> Self {
        Self { max_runs, jobs: Mutex::default() }
    }

    /// Asked first, so that a refusal costs little. Runs that are admitted at the same instant may all fit.
    pub fn check_room(&self, request_bytes: usize) -> Result<()> {
        let jobs = self.jobs.lock();
        if jobs.count < self.max_runs && jobs.request_bytes + request_bytes <= MAX_REQUEST_BYTES {
            return Ok(());
        }
        let detail = format!("the server is full, with {} runs in flight (see --max-runs); try again soon", jobs.count);
        Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, detail))
    }

    /// Adds a new run to its thread's line, and returns those ahead of it.
    pub(super) fn admit(&self, job: &Arc<Job>) -> Result<Vec<Arc<Job>>> {
        let (mut jobs, thread) = (self.jobs.lock(), &job.ticket.thread);
        match jobs.lines.get(thread).and_then(VecDeque::front) {
            Some(first) if first.ticket.graph != job.ticket.graph => Err(other_graph(thread, &first.ticket.graph)),
            Some(_) if job.request.strategy == Strategy::Reject => Err(Refusal::conflict(format!(
                "thread `{thread}` already has a run; wait for it, or choose another `multitask_strategy`"
            ))),
            _ => Ok(jobs.add(job)),
        }
    }

    /// As `admit`, for a run that was admitted before a restart.
    pub(super) fn restore(&self, job: &Arc<Job>) -> Vec<Arc<Job>> {
        self.jobs.lock().add(job)
    }

    /// Takes a run out of its line. With the size of its stream and result, it stays to be found for a while.
    pub(super) fn remove(&self, job: &Arc<Job>, kept_bytes: Option<usize>) {
        let (jobs, thread) = (&mut *self.jobs.lock(), &job.ticket.thread);
        let Some(line) = jobs.lines.get_mut(thread) else { return };
        line.retain(|other| !Arc::ptr_eq(other, job));
        if line.is_empty() {
            jobs.lines.remove(thread);
        }
        let request_bytes = job.ticket.request.text().len();
        jobs.count -= 1;
        jobs.request_bytes -= request_bytes;
        if let Some(bytes) = kept_bytes.map(|bytes| bytes + 2 * request_bytes) {
            jobs.recent.push_back((job.clone(), bytes));
            jobs.recent_bytes += bytes;
        }
        while jobs.recent.len() > MAX_RECENT || jobs.recent_bytes > MAX_RECENT_BYTES {
            jobs.recent_bytes -= jobs.recent.pop_front().map_or(0, |(_, bytes)| bytes);
        }
    }

    /// A run that is in flight or has just ended.
    pub fn find(&self, thread: &str, id: &str) -> Option<Arc<Job>> {
        let jobs = self.jobs.lock();
        let mut known = jobs.lines.get(thread).into_iter().flatten().chain(jobs.recent.iter().map(|(job, _)| job));
        known.find(|job| job.ticket.id == id && job.ticket.thread == thread).cloned()
    }

    pub fn line(&self, thread: &str) -> Vec<Arc<Job>> {
        self.jobs.lock().lines.get(thread).into_iter().flatten().cloned().collect()
    }

    pub fn is_busy(&self, thread: &str) -> bool {
        self.jobs.lock().lines.contains_key(thread)
    }

    pub fn all(&self) -> Vec<Arc<Job>> {
        self.jobs.lock().lines.values().flatten().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.jobs.lock().count
    }

    pub async fn all_ended(&self) {
        for job in self.all() {
            job.result().await.ok();
        }
    }
}

impl Jobs {
    fn add(&mut self, job: &Arc<Job>) -> Vec<Arc<Job>> {
        self.count += 1;
        self.request_bytes += job.ticket.request.text().len();
        let line = self.lines.entry(job.ticket.thread.clone()).or_default();
        let ahead = line.iter().cloned().collect();
        line.push_back(job.clone());
        ahead
    }
}

pub(super) fn other_graph(thread: &str, graph: &str) -> Refusal {
    Refusal::conflict(format!("thread `{thread}` belongs to the graph `{graph}`; use a new thread for another"))
}
