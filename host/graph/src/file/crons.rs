//! Checking `[crons]` and `[webhooks]`.

use std::num::NonZeroU64;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::forms::{Form, Spanned};
use super::syntax::{HttpGrant, Text};
use super::values::Data;
use super::{Checker, GraphError};
use crate::{CronSchedule, DeclaredCron, Grants, Json, KeySet, Template, Webhooks, parse_time};

const MAX_THREAD_BYTES: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Cron")]
pub struct CronTable {
    /// The minute, hour, day, month and weekday, such as `"30 9 * * MON-FRI"`. A sixth field is the second.
    schedule: Text,
    /// An IANA time zone, such as `"Europe/Paris"`. By default UTC.
    timezone: Option<Text>,
    /// When it stops firing, such as `"2030-01-31T09:00:00Z"`.
    end_time: Option<Spanned<Data>>,
    /// With `false`, it does not fire.
    enabled: Option<bool>,
    /// The thread of every run, which is created if there is none. By default each run has a new one.
    thread: Option<Text>,
    /// The input of each run.
    #[serde(default)]
    input: IndexMap<Text, Data>,
    /// The context of each run.
    context: Option<IndexMap<String, Data>>,
    /// The most steps in each run.
    max_steps: Option<NonZeroU64>,
    /// The URL that is told when a run ends. `[webhooks]` must allow it.
    webhook: Option<Text>,
    /// What a firing does while the run before it is still going.
    multitask_strategy: Option<MultitaskStrategy>,
    /// What becomes of a run's new thread. By default it is deleted.
    on_run_completed: Option<Spanned<OnRunCompleted>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MultitaskStrategy {
    Enqueue,
    Reject,
    Interrupt,
    Rollback,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnRunCompleted {
    Delete,
    Keep,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Webhooks")]
pub struct WebhooksTable {
    /// The URLs that a run's `webhook` may name, with those below them. They are written as in `allow.http`.
    allow: Vec<Spanned<Form<String, HttpGrant>>>,
    /// The key that signs each request, such as `"${WEBHOOK_SECRET}"`. Its value is `whsec_` and then base64.
    secret: Option<Text>,
}

/// The `run` of a [`DeclaredCron`].
#[derive(Serialize)]
struct CronRun {
    input: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_steps: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    webhook: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    multitask_strategy: Option<MultitaskStrategy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_run_completed: Option<OnRunCompleted>,
}

impl WebhooksTable {
    /// The variables that no node's `env` may show.
    pub fn secret_names(&self) -> Vec<String> {
        let mut templates = Vec::from_iter(self.secret.iter().map(|secret| Template(secret.get_ref().clone())));
        for grant in &self.allow {
            if let Form::Table(grant) = grant.get_ref() {
                templates.extend(grant.headers.values().map(|value| Template(value.get_ref().clone())));
            }
        }
        templates.iter().flat_map(Template::variables).map(|(name, _)| name.to_owned()).collect()
    }
}

impl Checker<'_, '_> {
    pub(super) fn webhooks(&self, table: Option<Spanned<WebhooksTable>>) -> Result<Webhooks, GraphError> {
        let Some(table) = table else { return Ok(Webhooks::default()) };
        if self.loader.depth > 1 {
            return Err(self.advise(
                table.span(),
                "a subgraph has no runs of its own",
                "set `webhooks` in the top graph",
            ));
        }
        let WebhooksTable { allow, secret } = table.into_inner();
        let mut grants = Grants { host_variables: self.loader.variables.clone(), ..Grants::default() };
        for given in allow {
            let span = given.span();
            let grant = self.http_grant(given)?;
            if grant.idempotent || grant.safe || grant.secrets_in_body || !grant.secrets.is_empty() {
                return Err(self.error(span, "a webhook's grant has only `url`, `headers` and `private`"));
            }
            grants.http.push(grant);
        }
        Ok(Webhooks { grants, secret: secret.map(|secret| self.template(secret)).transpose()? })
    }

    /// `input` is the keys that the graph's runs accept.
    pub(super) fn crons(
        &self,
        tables: IndexMap<Text, CronTable>,
        input: &KeySet,
    ) -> Result<Vec<DeclaredCron>, GraphError> {
        tables.into_iter().map(|(name, table)| self.cron(&name, table, input)).collect()
    }

    fn cron(&self, name: &Text, table: CronTable, accepted: &KeySet) -> Result<DeclaredCron, GraphError> {
        if self.loader.depth > 1 {
            return Err(self.advise(name.span(), "a subgraph has no runs of its own", "set `crons` in the top graph"));
        }
        let schedule = table.schedule.get_ref();
        CronSchedule::parse(schedule, None).map_err(|why| self.error(table.schedule.span(), why))?;
        if let Some(zone) = &table.timezone {
            CronSchedule::parse(schedule, Some(zone.get_ref())).map_err(|why| self.error(zone.span(), why))?;
        }
        let end_time = table.end_time.map(|time| {
            let value = &time.get_ref().0;
            parse_time(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
                .map_err(|why| self.error(time.span(), why))
        });
        if let Some(thread) = &table.thread {
            if !(1..=MAX_THREAD_BYTES).contains(&thread.get_ref().len()) || thread.get_ref().contains(char::is_control)
            {
                return Err(
                    self.error(thread.span(), format!("a thread's name is text of 1 to {MAX_THREAD_BYTES} bytes"))
                );
            }
            if let Some(choice) = &table.on_run_completed {
                return Err(self.error(choice.span(), "`on_run_completed` is for a cron that has no `thread`"));
            }
        }
        let accepted = || accepted.members.ones().filter_map(|index| Some(&**self.keys.get_index(index)?.0));
        if let Some(key) = table.input.keys().find(|key| !accepted().any(|name| name == key.get_ref())) {
            return Err(self.unknown("input key", key, accepted()));
        }
        let run = CronRun {
            input: table.input.into_iter().map(|(key, value)| (key.into_inner(), value.0)).collect(),
            context: table.context.map(|context| context.into_iter().map(|(key, value)| (key, value.0)).collect()),
            max_steps: table.max_steps,
            webhook: table.webhook.map(Text::into_inner),
            multitask_strategy: table.multitask_strategy,
            on_run_completed: table.on_run_completed.map(Spanned::into_inner),
        };
        Ok(DeclaredCron {
            name: self.name(name, "cron")?.to_string(),
            schedule: table.schedule.into_inner(),
            timezone: table.timezone.map(Text::into_inner),
            end_time: end_time.transpose()?,
            is_enabled: table.enabled.unwrap_or(true),
            thread: table.thread.map(Text::into_inner),
            run: Json::of(&run),
        })
    }
}
