//! A graph file's crons and webhooks, as `osier check` reports them.

use std::time::{Duration, SystemTime};

use osier::catalog::now_ms;
use osier::graph::{CronSchedule, DeclaredCron, Graph};
use osier::webhook::WebhookTarget;
use serde::Serialize;

#[derive(Serialize)]
pub struct CronsReport {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    crons: Vec<CronReport>,
    /// The URLs that are allowed, as they are written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    webhooks: Vec<String>,
}

#[derive(Serialize)]
struct CronReport {
    name: String,
    schedule: String,
    timezone: String,
    next: Option<String>,
}

impl CronsReport {
    pub fn of(graph: &Graph) -> Self {
        let report = |cron: &DeclaredCron| CronReport {
            name: cron.name.clone(),
            schedule: cron.schedule.clone(),
            timezone: cron.timezone.as_deref().unwrap_or("UTC").to_owned(),
            next: next_firing(cron),
        };
        Self {
            crons: graph.crons.iter().map(report).collect(),
            webhooks: graph.webhooks.grants.http.iter().map(|grant| grant.url.0.clone()).collect(),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for CronReport { name, schedule, timezone, next } in &self.crons {
            let next = next.as_ref().map_or("will not fire".to_owned(), |next| format!("fires next at {next}"));
            lines.push(format!("The cron `{name}` ({schedule}, {timezone}) {next}.\n"));
        }
        lines.extend(self.webhooks.iter().map(|url| format!("Webhooks may go to {url}\n")));
        lines
    }
}

/// These are not errors, since they may depend on variables that only the server has.
pub fn warnings(graph: &Graph) -> Vec<String> {
    let refusal = |cron: &DeclaredCron| {
        let failure = WebhookTarget::new(graph, &cron.run.get("webhook")?.string()?).err()?;
        Some(format!("the cron `{}` will make no runs: {}", cron.name, failure.message))
    };
    let unset = graph.webhooks.grants.unset_variables().into_iter();
    let unset = unset.map(|variable| format!("`[webhooks]` needs the variable `{variable}`, which is not set"));
    graph.crons.iter().filter_map(refusal).chain(unset).collect()
}

fn next_firing(cron: &DeclaredCron) -> Option<String> {
    let next = CronSchedule::parse(&cron.schedule, cron.timezone.as_deref()).ok()?.next_after(now_ms())?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(next.try_into().ok()?);
    let will_fire = cron.is_enabled && cron.end_time.is_none_or(|end| next <= end);
    will_fire.then(|| humantime::format_rfc3339_seconds(time).to_string())
}
