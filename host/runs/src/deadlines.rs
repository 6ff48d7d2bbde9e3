//! Resuming a paused thread when one of its questions times out.
//!
//! The run that pauses sets the thread's timer in its last commit, with or without a server. The timer only says when
//! to look: the thread is the truth, so one that is out of date does no harm. A rollback that brings a question
//! back sets its timer again.

use async_trait::async_trait;
use osier::graph::Digest;
use osier::{Failure, FailureKind, Status};
use osier_store::{QueuedRun, Thread, Timer, now_ms};

use crate::{NewRun, RunError, RunThread, Runs, TimerHandler};

pub(crate) struct Deadlines;

#[async_trait]
impl TimerHandler for Deadlines {
    async fn fire(&self, runs: &Runs, timer: &Timer) -> Result<(), Failure> {
        let Some(name) = timer.thread.clone() else { return Ok(()) };
        let key = (timer.graph.clone(), name.clone());
        let Some(thread) = runs.records().read(move |reader| reader.thread(&key.0, &key.1)).await? else {
            return Ok(());
        };
        let now = now_ms();
        // In a cluster, another machine's clock has said that it is due.
        if now < timer.due {
            return Err(FailureKind::Busy.because("a question's deadline has not passed on this machine's clock"));
        }
        let Some(end) = &thread.end else { return Ok(()) };
        if end.status != Status::Paused || osier::first_deadline(&end.pending).is_none_or(|deadline| deadline > now) {
            return Ok(());
        }

        let protocol = &runs.records().protocol;
        let request = protocol.timeout_request(&timer.graph);
        let decoded = protocol.decode(&request)?;
        let new = NewRun::new(timer.graph.clone(), RunThread::Existing(name), request, decoded);
        let accepted = async { runs.submit(NewRun { id: Some(run_id(timer)), ..new }).await?.accepted().await };
        match accepted.await {
            Ok(()) | Err(RunError::Exists(_) | RunError::NoThread(_) | RunError::OtherGraph { .. }) => Ok(()),
            Err(RunError::Failed(failure)) => Err(failure),
            Err(refusal) => Err(FailureKind::Busy.because(refusal)),
        }
    }
}

/// The deadline that `thread` is paused on, unless it had passed when `run` was created. So rolling back the run that
/// applies a timeout does not start another.
pub(crate) fn deadline_ahead_of(run: &QueuedRun, thread: &Thread) -> Option<i64> {
    let end = thread.end.as_ref().filter(|end| end.status == Status::Paused)?;
    osier::first_deadline(&end.pending).filter(|deadline| *deadline > run.created)
}

/// The same each time that a timer fires for one deadline, so that only one run is accepted.
fn run_id(timer: &Timer) -> String {
    let digest = Digest::of(format!("{} {} {}", timer.kind, timer.id, timer.due));
    let bytes = *digest.0.first_chunk().expect("a digest has 32 bytes");
    uuid::Builder::from_custom_bytes(bytes).into_uuid().to_string()
}
