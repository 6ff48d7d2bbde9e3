//! Delivering the webhooks that the store has.
//!
//! A webhook's timer only queues it in its receiver's lane, so no timer waits for a receiver. At its turn it is claimed
//! in the store, which lets one process make each attempt. The timer stays set meanwhile, in case that process dies.

mod lanes;

use std::sync::Arc;

use async_trait::async_trait;
use lanes::{Lanes, Place};
use osier::webhook::{WebhookError, WebhookSender, WebhookTarget};
use osier::{Failure, FailureKind};
use osier_runs::{Runs, TimerHandler};
use osier_store::{Timer, Webhook, WebhookOp, now_ms};

use crate::app::App;
use crate::budget::ByteBudget;
use crate::wire::webhook::body;

/// How long a webhook is left to the process that has it. It is longer than an attempt may take.
const HOLD_MS: i64 = WebhookSender::TIMEOUT.as_millis() as i64 + 5_000;
const FIRST_PAUSE_MS: i64 = 1_000;
const MAX_PAUSE_MS: i64 = 3_600_000;
/// How long after its run's end a failed attempt is still followed by another.
const RETRY_PERIOD_MS: i64 = 24 * 3_600_000;
const LARGE_REPORTS_BYTES: usize = 64 << 20;
/// A smaller report is not charged, so that it never waits behind a large one.
const FREE_REPORT_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct WebhookHandler {
    app: Arc<App>,
    sender: Arc<WebhookSender>,
    lanes: Lanes,
    large_reports: ByteBudget,
}

#[async_trait]
impl TimerHandler for WebhookHandler {
    async fn fire(&self, runs: &Runs, timer: &Timer) -> Result<(), Failure> {
        let run = timer.id.clone();
        let Some(webhook) = runs.records().read(move |reader| reader.webhook(&run)).await? else { return Ok(()) };
        let due = recheck_time(webhook.ended, now_ms());
        self.commit(WebhookOp::Postpone { run: webhook.run.clone(), attempts: webhook.attempts, due }).await?;

        let origin = url::Url::parse(&webhook.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let tenant = (webhook.graph.clone(), webhook.user.clone());
        let Some(place) = self.lanes.join(tenant, origin.clone(), webhook.run.clone()) else { return Ok(()) };
        let (handler, timer) = (self.clone(), timer.clone());
        tokio::spawn(async move {
            if let Err(failure) = handler.deliver(&webhook, &origin, place, timer).await {
                tracing::warn!(run = webhook.run, %failure, "an attempt at a webhook was not recorded");
            }
        });
        Ok(())
    }
}

impl WebhookHandler {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            app,
            sender: Arc::default(),
            lanes: Lanes::default(),
            large_reports: ByteBudget::new(LARGE_REPORTS_BYTES),
        }
    }

    /// Waits for its turn, makes one attempt, and records how that went.
    async fn deliver(&self, webhook: &Webhook, origin: &str, place: Place, timer: Timer) -> Result<(), Failure> {
        let turn = place.turn().await;
        let is_large = webhook.report_bytes > FREE_REPORT_BYTES;
        let charge = if is_large { Some(self.large_reports.charge(webhook.report_bytes).await) } else { None };
        if self.app.closing.is_cancelled() {
            return Ok(());
        }
        let run = webhook.run.clone();
        match self
            .commit(WebhookOp::Claim { run: run.clone(), attempts: webhook.attempts, due: now_ms() + HOLD_MS })
            .await
        {
            Err(Failure { kind: FailureKind::Busy, .. }) => return Ok(()),
            claimed => claimed?,
        }
        let sent = self.send(webhook).await;
        drop((charge, turn, place));

        let (graph, attempts) = (&webhook.graph, webhook.attempts + 1);
        let Err(WebhookError { cause, may_retry }) = sent else { return self.commit(WebhookOp::Delete { run }).await };
        let Some(due) = retry_time(webhook.ended, attempts, now_ms()).filter(|_| may_retry) else {
            tracing::error!(graph, run, origin, attempts, cause, "a webhook was not delivered");
            return self.commit(WebhookOp::Delete { run }).await;
        };
        tracing::warn!(graph, run, origin, attempts, cause, "a webhook will be sent again");
        self.commit(WebhookOp::Postpone { run, attempts, due }).await?;
        self.app.runs.announce_timer(Timer { due, ..timer });
        Ok(())
    }

    async fn send(&self, webhook: &Webhook) -> Result<(), WebhookError> {
        let failed = |cause, may_retry| WebhookError { cause, may_retry };
        // The operator may have changed `[webhooks]` since the run was created, and may yet mend it.
        let runtime = self.app.graph(&webhook.graph).map_err(|error| failed(error.detail, true))?;
        let target = WebhookTarget::new(runtime.graph(), &webhook.url).map_err(|failure| match failure.kind {
            FailureKind::Denied => failed("`webhooks.allow` no longer lists its URL".to_owned(), true),
            _ => failed(failure.message, true),
        })?;
        let run = webhook.run.clone();
        let read = self.app.runs.records().read(move |reader| Ok(reader.webhook_report(&run)?.as_ref().map(body)));
        match read.await.map_err(|failure| failed(failure.message, true))? {
            Some(body) => self.sender.send(target, &webhook.run, body).await,
            None => Ok(()),
        }
    }

    async fn commit(&self, op: WebhookOp) -> Result<(), Failure> {
        self.app.catalog.store().commit(vec![op.into()]).await
    }
}

/// When to look again at a webhook that waits for its turn. Each look is a commit, so an old backlog gets fewer.
fn recheck_time(ended: i64, now: i64) -> i64 {
    now + ((now - ended) / 4).clamp(HOLD_MS, MAX_PAUSE_MS)
}

/// When to try again, if at all, after `attempts` have failed for a run that ended at `ended`.
fn retry_time(ended: i64, attempts: i64, now: i64) -> Option<i64> {
    let pause = (FIRST_PAUSE_MS << (attempts - 1).clamp(0, 20)).min(MAX_PAUSE_MS);
    Some(now + pause).filter(|due| *due <= ended + RETRY_PERIOD_MS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_that_waits_a_day_for_its_turn_is_seldom_looked_at() {
        let looks = std::iter::successors(Some(0), |&now| Some(recheck_time(0, now)));
        assert!(looks.take_while(|&now| now < RETRY_PERIOD_MS).count() < 60);
        assert_eq!(recheck_time(0, 0), HOLD_MS);
    }

    #[test]
    fn pauses_double_up_to_an_hour_and_end_after_a_day() {
        let mut times = vec![0];
        while let Some(due) = retry_time(0, times.len() as i64, times[times.len() - 1]) {
            times.push(due);
        }
        assert_eq!(times[..4], [0, 1_000, 3_000, 7_000]);
        assert_eq!((times.len(), times[34] - times[33]), (35, MAX_PAUSE_MS));
    }
}
