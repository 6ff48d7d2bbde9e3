//! The local runs in flight, in a line for each thread.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use osier::Failure;
use osier::catalog::{QueuedRun, RunRecord, Stage, has_a_run, other_graph};
use parking_lot::Mutex;

use super::{Job, Phase};
use crate::Notice;
use crate::app::App;
use crate::error::Result;
use crate::runs::{RunHandle, Runs, full};
use crate::wire::run::{RunRequest, Strategy};

/// The most that the requests of all runs in flight may hold.
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// How many ended runs keep their streams for a client that comes back, and how much those may hold.
const MAX_RECENT: usize = 512;
const MAX_RECENT_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Board {
    max_runs: usize,
    jobs: Arc<Mutex<Jobs>>,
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
        Self { max_runs, jobs: Arc::default() }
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
}

#[async_trait]
impl Runs for Board {
    /// Those of other graphs wait for a server that has theirs.
    async fn start(&self, app: &Arc<App>) -> Result<(), Failure> {
        let mut jobs = Vec::new();
        for RunRecord { ticket, stage, .. } in app.catalog.open_runs()? {
            if let (Ok(request), Ok(_)) = (RunRequest::parse(&ticket.request), app.graph(&ticket.graph)) {
                let job = Job::new(ticket, request, true, Phase::Accepted);
                jobs.push((self.jobs.lock().add(&job), job, stage));
            }
        }
        if !jobs.is_empty() {
            (app.config.notify)(Notice::Recovered(jobs.len()));
        }
        for (ahead, job, stage) in jobs {
            tokio::spawn(job.carry_out(app.clone(), self.clone(), stage, ahead));
        }
        Ok(())
    }

    fn check_room(&self, request_bytes: usize) -> Result<()> {
        let jobs = self.jobs.lock();
        let fits = jobs.count < self.max_runs && jobs.request_bytes + request_bytes <= MAX_REQUEST_BYTES;
        if fits { Ok(()) } else { Err(full(jobs.count)) }
    }

    async fn admit(
        &self,
        app: &Arc<App>,
        ticket: Arc<QueuedRun>,
        request: RunRequest,
        is_streamed: bool,
    ) -> Result<Arc<dyn RunHandle>> {
        let job = Job::new(ticket, request, is_streamed, Phase::Admitted);
        let ahead = self.jobs.lock().admit(&job)?;
        tokio::spawn(job.clone().carry_out(app.clone(), self.clone(), Stage::Pending, ahead));
        Ok(job)
    }

    fn find(&self, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>> {
        let jobs = self.jobs.lock();
        let mut known = jobs.lines.get(thread).into_iter().flatten().chain(jobs.recent.iter().map(|(job, _)| job));
        Ok(known.find(|job| job.ticket.id == id && job.ticket.thread == thread).map(flight))
    }

    fn line(&self, thread: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>> {
        let lines = &self.jobs.lock().lines;
        Ok(match thread {
            Some(thread) => lines.get(thread).into_iter().flatten().map(flight).collect(),
            None => lines.values().flatten().map(flight).collect(),
        })
    }

    fn count(&self) -> Result<usize> {
        Ok(self.jobs.lock().count)
    }

    async fn drain(&self) {
        let jobs = Vec::from_iter(self.jobs.lock().lines.values().flatten().cloned());
        for job in jobs {
            job.end().await.ok();
        }
    }

    fn left(&self, app: &App) -> Result<usize, Failure> {
        Ok(app.catalog.open_runs()?.len())
    }
}

impl Jobs {
    fn admit(&mut self, job: &Arc<Job>) -> Result<Vec<Arc<Job>>, Failure> {
        let thread = &job.ticket.thread;
        match self.lines.get(thread).and_then(VecDeque::front) {
            Some(first) if first.ticket.graph != job.ticket.graph => Err(other_graph(thread, &first.ticket.graph)),
            Some(_) if job.request.strategy == Strategy::Reject => Err(has_a_run(thread)),
            _ => Ok(self.add(job)),
        }
    }

    /// Returns the runs ahead of it.
    fn add(&mut self, job: &Arc<Job>) -> Vec<Arc<Job>> {
        self.count += 1;
        self.request_bytes += job.ticket.request.text().len();
        let line = self.lines.entry(job.ticket.thread.clone()).or_default();
        let ahead = line.iter().cloned().collect();
        line.push_back(job.clone());
        ahead
    }
}

fn flight(job: &Arc<Job>) -> Arc<dyn RunHandle> {
    job.clone()
}
