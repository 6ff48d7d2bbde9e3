//! A lone server's loop that fires timers.
//!
//! It compares them with the wall clock several times a second, so a clock that jumps needs no special care. Each
//! graph's timers of each kind are fired apart from the others, a few at a time, earliest first.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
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
}

pub(crate) async fn fire_forever(runs: Runs) {
    let mut lanes = Vec::new();
    for graph in runs.records().graphs.keys() {
        for kind in runs.lifecycle.timer_handlers.kinds() {
            lanes.push(Lane { graph: graph.clone(), kind, firing: HashSet::new() });
        }
    }
    let mut firing = JoinSet::new();
    loop {
        let mut pause = POLL_INTERVAL;
        for (index, timer) in due_soon(&runs, &lanes).await {
            let lane = &mut lanes[index];
            if let Ok(left @ 1..) = u64::try_from(timer.due.saturating_sub(now_ms())) {
                pause = pause.min(Duration::from_millis(left));
            } else if lane.firing.len() < MAX_FIRING && lane.firing.insert(timer.id.clone()) {
                firing.spawn(fire(runs.clone(), timer).map(move |id| (index, id)));
            }
        }
        let mut fired = tokio::select! {
            Some(fired) = firing.join_next() => Some(fired),
            () = tokio::time::sleep(pause) => None,
        };
        tokio::time::sleep(MIN_INTERVAL).await;
        while let Some(Ok((index, id))) = fired.take().or_else(|| firing.try_join_next()) {
            lanes[index].firing.remove(&id);
        }
    }
}

/// The earliest timers that are due before the next look, each with the index of its lane.
async fn due_soon(runs: &Runs, lanes: &[Lane]) -> Vec<(usize, Timer)> {
    let with_room = lanes.iter().enumerate().filter(|(_, lane)| lane.firing.len() < MAX_FIRING);
    let with_room: Vec<_> = with_room.map(|(index, lane)| (index, lane.graph.clone(), lane.kind.clone())).collect();
    let until = now_ms() + POLL_INTERVAL.as_millis() as i64;
    let read = move |reader: &Reader| {
        let mut timers = Vec::new();
        for (index, graph, kind) in &with_room {
            let page = reader.timers_due(graph, kind, until, None, MAX_FIRING as u32)?;
            timers.extend(page.into_iter().map(|timer| (*index, timer)));
        }
        Ok(timers)
    };
    match runs.records().read(read).await {
        Ok(timers) => timers,
        Err(failure) => {
            runs.lifecycle.report(Err(failure));
            tokio::time::sleep(RETRY_PAUSE).await;
            Vec::new()
        }
    }
}

/// Returns the timer's id once it may be fired again.
async fn fire(runs: Runs, timer: Timer) -> String {
    let outcome = AssertUnwindSafe(runs.fire(&timer)).catch_unwind().await.unwrap_or_else(|_| Err(panicked()));
    if outcome.is_err() {
        runs.lifecycle.report(outcome);
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    timer.id
}
