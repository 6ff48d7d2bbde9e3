//! The body of a webhook.

use osier::Json;
use osier_store::{WebhookReport, now_ms};
use serde::Serialize;

use super::run::WireRun;
use super::time;

#[derive(Serialize)]
struct WireWebhook<'a> {
    #[serde(flatten)]
    run: WireRun<'a>,
    run_started_at: String,
    run_ended_at: String,
    webhook_sent_at: String,
    values: Option<&'a Json>,
}

pub fn body(report: &WebhookReport) -> String {
    let webhook = WireWebhook {
        run: WireRun::from(&report.record),
        run_started_at: time(report.started),
        run_ended_at: time(report.record.updated),
        webhook_sent_at: time(now_ms()),
        values: report.values.as_ref(),
    };
    serde_json::to_string(&webhook).expect("it has only text and JSON")
}
