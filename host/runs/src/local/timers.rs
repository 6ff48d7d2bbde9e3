//! A lone server's loop that fires timers.
//!
//! It compares them with the wall clock several times a second, so a clock that jumps needs no special care. Each
//! graph's timers of each kind are fired apart from the others, a few at a time, earliest first. A timer that
//! is refused for lack of room is passed over for a while, since those behind it may belong to a user who has room.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use osier::FailureKind;
use osier_store::{Reader, Timer, now_ms};
use tokio::task::JoinSet;

use crate::Runs;
use crate::error::panicked;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The least time between two looks at the store, in which more timers finish.
const MIN_INTERVAL: Duration = Duration::from_millis(5);
/// How many timers of one graph and kind are being fired at once. Each run that wakes takes an instance.
const MAX_FIRING: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The timers of one graph and kind.
struct Lane {
    graph: String,
    kind: String,
    /// The ids of those that are being fired.
    firing: HashSet<String>,
    /// The latest that was refused. The lane goes on from there.
    last_refused: Option<Timer>,
    /// When it goes back to those that were refused. It is set once it has reached the last timer that is due.
    retry_at: Option<Instant>,
}

/// A timer that may be fired again.
struct Fired {
    timer: Timer,
    is_refused: bool,
}

impl Lane {
    fn finish(&mut self, Fired { timer, is_refused }: Fired) {
        self.firing.remove(&timer.id);
        if is_refused && self.last_refused.as_ref().is_none_or(|last| (last.due, &last.id) < (timer.due, &timer.id)) {
            self.last_refused = Some(timer);
        }
    }

    fn reach_end(&mut self) {
        match self.retry_at {
            None if self.last_refused.is_some() => self.retry_at = Some(Instant::now() + RETRY_PAUSE),
            Some(time) if time <= Instant::now() => (self.last_refused, self.retry_at) = (None, None),
            None | Some(_) => {}
        }
    }
}

pub(crate) async fn fire_forever(runs: Runs) {
    let mut lanes = Vec::new();
    for graph in runs.records().graphs.keys() {
        for kind in runs.lifecycle.timer_handlers.kinds() {
            lanes.push(Lane { graph: graph.clone(), kind, firing: HashSet::new(), last_refused: None, retry_at: None });
        }
    }
    let mut firing = JoinSet::new();
    loop {
        let mut pause = POLL_INTERVAL;
        for (index, page) in due_soon(&runs, &lanes).await {
            let lane = &mut lanes[index];
            if page.len() < MAX_FIRING || page.last().is_some_and(|last| last.due > now_ms()) {
                lane.reach_end();
            }
            for timer in page {
                if let Ok(left @ 1..) = u64::try_from(timer.due.saturating_sub(now_ms())) {
                    pause = pause.min(Duration::from_millis(left));
                } else if lane.firing.len() < MAX_FIRING && lane.firing.insert(timer.id.clone()) {
                    firing.spawn(fire(runs.clone(), timer).map(move |fired| (index, fired)));
                }
            }
        }
        let mut fired = tokio::select! {
            Some(fired) = firing.join_next() => Some(fired),
            () = tokio::time::sleep(pause) => None,
        };
        tokio::time::sleep(MIN_INTERVAL).await;
        while let Some(Ok((index, fired))) = fired.take().or_else(|| firing.try_join_next()) {
            lanes[index].finish(fired);
        }
    }
}

/// The earliest timers that are due before the next look, with the index of their lane.
async fn due_soon(runs: &Runs, lanes: &[Lane]) -> Vec<(usize, Vec<Timer>)> {
    let with_room = lanes.iter().enumerate().filter(|(_, lane)| lane.firing.len() < MAX_FIRING);
    let with_room: Vec<_> = with_room
        .map(|(index, lane)| (index, lane.graph.clone(), lane.kind.clone(), lane.last_refused.clone()))
        .collect();
    let until = now_ms() + POLL_INTERVAL.as_millis() as i64;
    let read = move |reader: &Reader| {
        let mut pages = Vec::new();
        for (index, graph, kind, after) in &with_room {
            pages.push((*index, reader.timers_due(graph, kind, until, after.as_ref(), MAX_FIRING as u32)?));
        }
        Ok(pages)
    };
    match runs.records().read(read).await {
        Ok(pages) => pages,
        Err(failure) => {
            runs.lifecycle.report(Err(failure));
            tokio::time::sleep(RETRY_PAUSE).await;
            Vec::new()
        }
    }
}

async fn fire(runs: Runs, timer: Timer) -> Fired {
    let outcome = AssertUnwindSafe(runs.fire(&timer)).catch_unwind().await.unwrap_or_else(|_| Err(panicked()));
    let is_refused = outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Busy);
    if is_refused {
        tracing::warn!(graph = timer.graph, timer = timer.kind, id = timer.id, "a timer that is due waits for room");
    } else if outcome.is_err() {
        runs.lifecycle.report(outcome);
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Fired { timer, is_refused }
}
