//! What a client asks of a cron, and what it is told of one.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::json::present;
use osier::graph::{DeclaredCron, parse_time};
use osier_store::Cron;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use super::run::RunRequest;
use super::{merged, time};
use crate::error::{ApiError, Result};
use crate::openapi::{Object, inline_generator};
use crate::request::field::{Unsupported, object};

const MAX_CRON_BYTES: usize = 256 << 10;
/// The fields of a request for a cron that are passed on to each of its runs as they are.
const RUN_FIELDS: [&str; 12] = [
    "input",
    "config",
    "context",
    "webhook",
    "interrupt_before",
    "interrupt_after",
    "multitask_strategy",
    "stream_mode",
    "stream_subgraphs",
    "stream_resumable",
    "durability",
    "checkpoint_during",
];

/// The body of a request that creates or changes a cron. What it leaves out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = add_run_fields)]
pub struct CronRequest {
    pub assistant_id: Option<String>,
    pub schedule: Option<String>,
    timezone: Option<String>,
    /// `null` clears it.
    #[serde(default, deserialize_with = "present")]
    end_time: Option<Json>,
    enabled: Option<bool>,
    #[serde(default, deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    metadata: Option<Json>,
    on_run_completed: Option<OnRunCompleted>,
    // These are fields of a run that would not make sense for every firing.
    #[serde(default, rename = "command")]
    _command: Unsupported,
    #[serde(default, rename = "checkpoint")]
    _checkpoint: Unsupported,
    #[serde(default, rename = "checkpoint_id")]
    _checkpoint_id: Unsupported,
    #[serde(default, rename = "after_seconds")]
    _after_seconds: Unsupported,
    #[serde(default, rename = "if_not_exists")]
    _if_not_exists: Unsupported,
    /// A cron has `on_run_completed` for this.
    #[serde(default, rename = "on_completion")]
    _on_completion: Unsupported,
    #[serde(skip)]
    run_fields: IndexMap<String, Json>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnRunCompleted {
    Delete,
    Keep,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Cron")]
pub struct WireCron<'a> {
    cron_id: &'a str,
    assistant_id: &'a str,
    thread_id: Option<&'a str>,
    user_id: Option<&'a str>,
    schedule: &'a str,
    timezone: Option<&'a str>,
    end_time: Option<String>,
    enabled: bool,
    on_run_completed: Option<Json>,
    next_run_date: Option<String>,
    created_at: String,
    updated_at: String,
    metadata: &'a Json,
    payload: Json,
}

impl CronRequest {
    pub fn parse(body: &Json) -> Result<Self> {
        check_size(body.text().len())?;
        let Some(entries) = body.entries() else { return crate::request::parse(body) };
        let (mut run_fields, own): (IndexMap<_, _>, IndexMap<_, _>) =
            entries.into_iter().partition(|(name, _)| RUN_FIELDS.contains(&name.as_str()));
        run_fields.retain(|_, value| !value.is_null());
        let mut request: Self = crate::request::parse(&Json::of(&own))?;
        run_fields.extend(request.on_run_completed.map(|choice| ("on_completion".to_owned(), Json::of(&choice))));
        request.run_fields = run_fields;
        Ok(request)
    }

    /// The request that would create a graph file's cron.
    pub fn of_declared(declared: &DeclaredCron) -> Result<Self> {
        let mut fields = declared.run.entries().unwrap_or_default();
        if let Some(steps) = fields.shift_remove("max_steps") {
            fields.insert("config".to_owned(), Json::of(&IndexMap::from([("recursion_limit", steps)])));
        }
        Ok(Self {
            schedule: Some(declared.schedule.clone()),
            timezone: declared.timezone.clone(),
            end_time: declared.end_time.map(|end| Json::of(&time(end))),
            enabled: Some(declared.is_enabled),
            metadata: Some(Json::of(&IndexMap::from([("cron_name", &declared.name)]))),
            ..Self::parse(&Json::of(&fields))?
        })
    }

    pub fn only_disables(&self) -> bool {
        self.enabled == Some(false) && self.schedule.is_none() && self.timezone.is_none() && self.run_fields.is_empty()
    }

    pub fn apply_to(&self, cron: &mut Cron) -> Result<()> {
        if let Some(schedule) = &self.schedule {
            cron.schedule.clone_from(schedule);
        }
        if self.timezone.is_some() {
            cron.timezone.clone_from(&self.timezone);
        }
        if let Some(end) = &self.end_time {
            let parsed = (!end.is_null()).then(|| parse_time(&end.string().unwrap_or_else(|| end.preview(100))));
            cron.end_time =
                parsed.transpose().map_err(|why| ApiError::invalid(format!("`end_time` is not valid: {why}")))?;
        }
        cron.is_enabled = self.enabled.unwrap_or(cron.is_enabled);
        if let Some(metadata) = &self.metadata {
            cron.metadata = merged(&cron.metadata, metadata);
        }
        cron.request = merged(&cron.request, &Json::of(&self.run_fields));
        check_size(cron.request.text().len() + cron.metadata.text().len())
    }
}

impl<'a> From<&'a Cron> for WireCron<'a> {
    fn from(cron: &'a Cron) -> Self {
        let on_completion = || cron.request.get("on_completion").unwrap_or_else(|| Json::of(&OnRunCompleted::Delete));
        Self {
            cron_id: &cron.id,
            assistant_id: assistant_id(cron),
            thread_id: cron.thread.as_deref(),
            user_id: cron.user.as_deref(),
            schedule: &cron.schedule,
            timezone: cron.timezone.as_deref(),
            end_time: cron.end_time.map(time),
            enabled: cron.is_enabled,
            on_run_completed: cron.thread.is_none().then(on_completion),
            next_run_date: cron.next.map(time),
            created_at: time(cron.created),
            updated_at: time(cron.updated),
            metadata: &cron.metadata,
            payload: run_body(cron),
        }
    }
}

/// The body of the request for each of a cron's runs.
pub fn run_body(cron: &Cron) -> Json {
    let mut fields = IndexMap::from([("assistant_id".to_owned(), Json::of(assistant_id(cron)))]);
    fields.insert("input".to_owned(), Json::empty_object());
    fields.extend(cron.request.entries().unwrap_or_default());
    let id = Json::of(&IndexMap::from([("cron_id", &cron.id)]));
    fields.insert("metadata".to_owned(), merged(&cron.metadata, &id));
    Json::of(&fields)
}

fn assistant_id(cron: &Cron) -> &str {
    cron.assistant.as_ref().unwrap_or(&cron.graph)
}

fn add_run_fields(schema: &mut Schema) {
    let run = RunRequest::json_schema(&mut inline_generator()).to_value();
    if let Some(properties) = schema.get_mut("properties") {
        for name in RUN_FIELDS {
            properties[name] = run["properties"][name].clone();
        }
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_CRON_BYTES {
        return Err(ApiError::invalid("a cron, with its input and metadata, is past the limit of 256 KiB"));
    }
    Ok(())
}
