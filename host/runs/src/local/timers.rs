//! A lone server's loop that fires timers.
//!
//! It compares them with the wall clock several times a second, so a clock that jumps needs no special care. Each
//! graph's timers of each kind are fired apart from the others, a few at a time, earliest first. A timer that
//! is refused for lack of room is passed over for a while, since those behind it may have room.
//!
//! While more are due than are fired at once, the users also take turns at firing some early. So one user's backlog
//! does not hold up the timers of the others.

use std::collections::HashMap;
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
/// Past that, a user's turn still fires timers until the user has this many, or the lane has the second number.
const MAX_FIRING_OF_TURN: usize = 16;
const MAX_FIRING_WITH_TURNS: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The timers of one graph and kind.
#[derive(Default)]
struct Lane {
    graph: String,
    kind: String,
    /// The ids of those that are being fired, each with its user.
    firing: HashMap<String, Option<String>>,
    /// The latest that was refused. The lane goes on from there.
    last_refused: Option<Timer>,
    /// When it goes back to those that were refused. It is set once it has reached the last timer that is due.
    retry_at: Option<Instant>,
    has_backlog: bool,
    /// A timer of the user who had the last turn.
    last_turn: Option<Timer>,
}

/// How a timer is chosen.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    ByTime,
    ByUser,
}

/// A timer that may be fired again.
struct Fired {
    timer: Timer,
    order: Order,
    is_refused: bool,
}

impl Lane {
    /// Notes how far a page that was read in `order` has come.
    fn advance(&mut self, order: Order, page: &[Timer]) {
        let last = page.last().filter(|last| page.len() == MAX_FIRING && last.due <= now_ms());
        match order {
            Order::ByUser => self.last_turn = last.cloned(),
            Order::ByTime => {
                self.has_backlog = last.is_some();
                if !self.has_backlog {
                    self.reach_end();
                }
            }
        }
    }

    /// Counts a timer as being fired. False if it is already, or there is no room for it.
    fn begin(&mut self, order: Order, timer: &Timer) -> bool {
        let has_room = match order {
            Order::ByTime => self.firing.len() < MAX_FIRING,
            Order::ByUser => {
                let of_user = self.firing.values().filter(|user| **user == timer.user).count();
                of_user < MAX_FIRING_OF_TURN && self.firing.len() < MAX_FIRING_WITH_TURNS
            }
        };
        has_room && self.firing.insert(timer.id.clone(), timer.user.clone()).is_none()
    }

    fn finish(&mut self, Fired { timer, order, is_refused }: Fired) {
        self.firing.remove(&timer.id);
        let is_later = |last: &Timer| (last.due, &last.id) < (timer.due, &timer.id);
        if is_refused && order == Order::ByTime && self.last_refused.as_ref().is_none_or(is_later) {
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
            lanes.push(Lane { graph: graph.clone(), kind, ..Lane::default() });
        }
    }
    let mut firing = JoinSet::new();
    let mut last_turns = Instant::now();
    loop {
        let has_turns = last_turns.elapsed() >= POLL_INTERVAL;
        if has_turns {
            last_turns = Instant::now();
        }
        let mut pause = POLL_INTERVAL;
        for (index, order, page) in due_soon(&runs, &lanes, has_turns).await {
            let lane = &mut lanes[index];
            lane.advance(order, &page);
            for timer in page {
                if let Ok(left @ 1..) = u64::try_from(timer.due.saturating_sub(now_ms())) {
                    pause = pause.min(Duration::from_millis(left));
                } else if lane.begin(order, &timer) {
                    firing.spawn(fire(runs.clone(), timer, order).map(move |fired| (index, fired)));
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

/// The earliest timers that are due before the next look, with the index of their lane. With `has_turns`, also those
/// of the next users in each lane that is behind.
async fn due_soon(runs: &Runs, lanes: &[Lane], has_turns: bool) -> Vec<(usize, Order, Vec<Timer>)> {
    let mut wanted = Vec::new();
    for (index, lane) in lanes.iter().enumerate() {
        let is_full = lane.firing.len() >= MAX_FIRING;
        if !is_full {
            wanted.push((index, Order::ByTime, lane.graph.clone(), lane.kind.clone(), lane.last_refused.clone()));
        }
        if has_turns && (is_full || lane.has_backlog) {
            wanted.push((index, Order::ByUser, lane.graph.clone(), lane.kind.clone(), lane.last_turn.clone()));
        }
    }
    let now = now_ms();
    let until = now + POLL_INTERVAL.as_millis() as i64;
    let read = move |reader: &Reader| {
        let mut pages = Vec::new();
        for (index, order, graph, kind, after) in &wanted {
            let page = match order {
                Order::ByTime => reader.timers_due(graph, kind, until, after.as_ref(), MAX_FIRING as u32)?,
                Order::ByUser => reader.timers_due_by_user(graph, kind, now, after.as_ref(), MAX_FIRING as u32)?,
            };
            pages.push((*index, *order, page));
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

async fn fire(runs: Runs, timer: Timer, order: Order) -> Fired {
    let outcome = AssertUnwindSafe(runs.fire(&timer)).catch_unwind().await.unwrap_or_else(|_| Err(panicked()));
    let is_refused = outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Busy);
    if is_refused {
        tracing::warn!(graph = timer.graph, timer = timer.kind, id = timer.id, "a timer that is due waits for room");
    } else if outcome.is_err() {
        runs.lifecycle.report(outcome);
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Fired { timer, order, is_refused }
}
