//! Finding a run that kills its process, such as by using too much memory, without blaming the runs beside it.
//!
//! An attempt is counted in the store before it begins. The count is cleared if the attempt is stopped cleanly, and
//! starts again once the run has added a checkpoint or a task's result. So what is left counts deaths in a row without progress.
//!
//! After two of those a run is a *suspect*. Suspects start one at a time, and a death counts as *solo* only against the
//! one whose turn it was. Three solo deaths in a row fail the run. A suspect that has any goes first, so that from the
//! second on no other has started before it.
//!
//! A suspect may wait a long time for an outside call, so it keeps its turn only for a share of a round while others
//! wait. It then goes on beside them. Rounds get longer with each death, so a slow crash is caught in the end too.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use osier::{Failure, FailureKind};
use osier_store::{AttemptCount, RunProgress};
use tokio::sync::watch;
use tokio::time::Instant;

const DEATHS_TO_SUSPECT: u32 = 2;
const MAX_SOLO_DEATHS: u32 = 3;
/// The time that the suspects share in their first round. It grows fourfold with each death.
const FIRST_ROUND: Duration = Duration::from_secs(4);
const LONGEST_ROUND: Duration = Duration::from_secs(3_600);

/// What to do with a run whose earlier attempt may have died with its process.
pub(crate) enum CrashRetry {
    /// Store `count` and go on. A suspect waits for its turn first.
    Again {
        count: AttemptCount,
        turn: Option<Turn>,
    },
    GiveUp(Failure),
}

/// The suspects of one process.
#[derive(Clone, Default)]
pub(crate) struct Suspects(watch::Sender<SuspectQueue>);

#[derive(Default)]
struct SuspectQueue {
    waiting: BTreeSet<Priority>,
    current: Option<Priority>,
    arrivals: u64,
}

/// Most solo deaths first, and then in order of arrival.
type Priority = (Reverse<u32>, u64);

/// One suspect's place among the others. Dropping it lets the next one start.
pub(crate) struct Turn {
    suspects: Suspects,
    priority: Priority,
    round: Duration,
}

impl Suspects {
    pub fn decide(&self, progress: &RunProgress) -> CrashRetry {
        let mut deaths = progress.attempts;
        if deaths.mark != progress.mark {
            deaths = AttemptCount { total: deaths.total.min(1), solo: 0, mark: progress.mark };
        }
        if deaths.solo >= MAX_SOLO_DEATHS {
            return CrashRetry::GiveUp(FailureKind::Limit.because(format!(
                "the process died during each of the last {} attempts at this run, which made no progress, so it is not \
                 tried again. It may need more memory than the process has; resume the thread to try once more",
                deaths.total
            )).under("crashes"));
        }
        let mut count = AttemptCount { total: deaths.total + 1, ..deaths };
        if deaths.total < DEATHS_TO_SUSPECT {
            return CrashRetry::Again { count, turn: None };
        }
        count.solo += 1;
        CrashRetry::Again { count, turn: Some(self.join(deaths)) }
    }

    fn join(&self, deaths: AttemptCount) -> Turn {
        let mut priority = (Reverse(deaths.solo), 0);
        self.0.send_modify(|queue| {
            queue.arrivals += 1;
            priority.1 = queue.arrivals;
            queue.waiting.insert(priority);
        });
        let round = FIRST_ROUND.saturating_mul(4_u32.saturating_pow(deaths.total - DEATHS_TO_SUSPECT));
        Turn { suspects: self.clone(), priority, round: round.min(LONGEST_ROUND) }
    }
}

impl Turn {
    pub async fn begin(&self) {
        let mut changes = self.suspects.0.subscribe();
        while !self.try_begin() {
            changes.changed().await.expect("this turn holds a sender");
        }
    }

    /// Returns once this suspect has had its share of the round and another is waiting.
    pub async fn expired(&self) {
        let began = Instant::now();
        let mut changes = self.suspects.0.subscribe();
        loop {
            let waiting = changes.borrow_and_update().waiting.len() as u32;
            tokio::select! {
                () = tokio::time::sleep_until(began + self.round / (waiting + 1)), if waiting > 0 => return,
                _ = changes.changed() => {}
            }
        }
    }

    fn try_begin(&self) -> bool {
        self.suspects.0.send_if_modified(|queue| {
            let is_next = queue.current.is_none() && queue.waiting.first() == Some(&self.priority);
            if is_next {
                queue.current = queue.waiting.pop_first();
            }
            is_next
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.suspects.0.send_modify(|queue| {
            queue.waiting.remove(&self.priority);
            queue.current.take_if(|current| *current == self.priority);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use osier_store::{RunOutcome, Stage};

    use super::*;

    fn decide(suspects: &Suspects, total: u32, solo: u32, has_progressed: bool) -> CrashRetry {
        suspects.decide(&RunProgress {
            stage: Stage::Running,
            outcome: RunOutcome::default(),
            attempts: AttemptCount { total, solo, mark: 7 },
            mark: 7 + i64::from(has_progressed),
            request_bytes: 0,
        })
    }

    fn turn(suspects: &Suspects, solo: u32) -> Turn {
        match decide(suspects, 2 + solo, solo, false) {
            CrashRetry::Again { turn: Some(turn), .. } => turn,
            _ => panic!("it is not a suspect"),
        }
    }

    #[test]
    fn only_solo_deaths_without_progress_fail_a_run() {
        for (total, solo, has_progressed, expected) in [
            (0, 0, false, Some((1, 0))),
            (1, 0, false, Some((2, 0))),
            (2, 0, false, Some((3, 1))),
            (4, 2, false, Some((5, 3))),
            (5, 3, false, None),
            (5, 3, true, Some((2, 0))),
            (500, 0, false, Some((501, 1))),
        ] {
            let next = match decide(&Suspects::default(), total, solo, has_progressed) {
                CrashRetry::Again { count, turn } => {
                    assert_eq!(turn.is_some(), count.solo > 0);
                    Some((count.total, count.solo))
                }
                CrashRetry::GiveUp(_) => None,
            };
            assert_eq!(next, expected, "{total} deaths, {solo} solo");
        }
    }

    #[test]
    fn suspects_start_one_at_a_time_and_the_likeliest_first() {
        let suspects = Suspects::default();
        let [early, late, likeliest] = [0, 0, 1].map(|solo| turn(&suspects, solo));
        let begins = |turn: &Turn| turn.begin().now_or_never().is_some();
        assert!(!begins(&early) && begins(&likeliest) && !begins(&early));
        drop(likeliest);
        assert!(!begins(&late) && begins(&early) && !begins(&late));
        drop(early);
        assert!(begins(&late));
    }
}
