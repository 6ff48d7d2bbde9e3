//! Crons: runs that start on a schedule.
//!
//! A cron is a row with a timer. Every change to it, a firing included, is refused unless it follows the version that it
//! read. `fire` commits that change together with the run's acceptance, so each firing makes one run however many
//! processes try. `declared` keeps the rows of a graph file's crons in step with the file.

pub mod declared;
mod fire;

pub use fire::CronHandler;
use osier::graph::CronSchedule;
use osier::{Failure, FailureKind, Json};
use osier_store::{Cron, CronOp, Op, now_ms};

use crate::app::App;

const MAX_OF_USER: u32 = 100;
const MAX_OF_OPERATOR: u32 = 10_000;

/// A cron that has no schedule yet, and is not stored.
pub fn blank(id: String, graph: String) -> Cron {
    let now = now_ms();
    Cron {
        id,
        graph,
        assistant: None,
        thread: None,
        user: None,
        name: None,
        version: 0,
        created: now,
        updated: now,
        schedule: String::new(),
        timezone: None,
        end_time: None,
        is_enabled: true,
        next: None,
        last: None,
        metadata: Json::empty_object(),
        request: Json::empty_object(),
    }
}

pub fn schedule_of(cron: &Cron) -> Result<CronSchedule, Failure> {
    CronSchedule::parse(&cron.schedule, cron.timezone.as_deref()).map_err(|why| FailureKind::Input.because(why))
}

/// Stores a cron that is new or has been edited, and was `before` when it was read. Fails as `busy` if it has changed since.
pub async fn save(app: &App, before: Option<&Cron>, mut cron: Cron) -> Result<Cron, Failure> {
    cron.updated = now_ms();
    // A firing that is due stays due, unless the edit is to when it fires.
    let kept = before.filter(|before| before.schedule == cron.schedule && before.timezone == cron.timezone);
    cron.next = match kept.and_then(|before| before.next) {
        Some(next) => Some(next).filter(|next| may_fire_at(&cron, *next)),
        None => next_firing(&cron, cron.updated)?,
    };
    app.catalog.store().commit(vec![put_next_version(&mut cron)]).await?;
    if let Some(timer) = cron.timer() {
        app.runs.announce_timer(timer);
    }
    Ok(cron)
}

/// The first firing after `now` that has not been made, as one may have been if the clock has gone back.
fn next_firing(cron: &Cron, now: i64) -> Result<Option<i64>, Failure> {
    let after = cron.last.as_ref().map_or(now, |last| now.max(last.due));
    Ok(schedule_of(cron)?.next_after(after).filter(|next| may_fire_at(cron, *next)))
}

fn may_fire_at(cron: &Cron, time: i64) -> bool {
    cron.is_enabled && cron.end_time.is_none_or(|end| time <= end)
}

fn put_next_version(cron: &mut Cron) -> Op {
    cron.version += 1;
    let max_of_user = if cron.user.is_some() { MAX_OF_USER } else { MAX_OF_OPERATOR };
    CronOp::Put { cron: Box::new(cron.clone()), max_of_user }.into()
}

/// A UUID that is the same for the same `parts`.
fn derived_id(parts: &[&str]) -> String {
    let digest = osier::graph::Digest::of(Json::of(parts).text());
    uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest.0[index])).into_uuid().to_string()
}

#[cfg(test)]
mod tests {
    use osier_store::Firing;

    use super::*;

    const HOUR_MS: i64 = 3_600_000;

    #[test]
    fn a_clock_that_jumps_neither_repeats_a_firing_nor_makes_up_for_each() {
        let mut cron = Cron { schedule: "0 * * * *".to_owned(), ..blank(String::new(), String::new()) };
        cron.last = Some(Firing { due: 100 * HOUR_MS, thread: String::new(), run: String::new() });
        assert_eq!(next_firing(&cron, 90 * HOUR_MS).unwrap(), Some(101 * HOUR_MS));
        assert_eq!(next_firing(&cron, 200 * HOUR_MS + 1).unwrap(), Some(201 * HOUR_MS));
        cron.end_time = Some(101 * HOUR_MS);
        assert_eq!(next_firing(&cron, 100 * HOUR_MS).unwrap(), Some(101 * HOUR_MS));
        assert_eq!(next_firing(&cron, 101 * HOUR_MS).unwrap(), None);
    }
}
