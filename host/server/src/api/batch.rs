//! Starting several runs with one request.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use osier::Json;
use osier_runs::RunRecord;
use serde::de::IgnoredAny;

use super::Shared;
use super::runs::pending;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::request::RawBody;
use crate::submit::PreparedRun;
use crate::users::Caller;
use crate::wire::Reply;
use crate::wire::run::WireRun;

const MAX_RUNS: usize = 1_000;
/// Each run has its own copy of its assistant's settings, so this may be reached by a much smaller body.
const MAX_STORED_MIB: usize = 32;

/// All the requests are checked before any run starts.
pub async fn create(caller: Caller, State(app): Shared, RawBody(body): RawBody) -> Result<Response> {
    // Counted first, since a list of very small items takes many times its text once it is parsed.
    if !body.to::<Vec<IgnoredAny>>().is_ok_and(|items| (1..=MAX_RUNS).contains(&items.len())) {
        return Err(ApiError::invalid(format!("a batch is a list of 1 to {MAX_RUNS} requests for a run")));
    }
    let mut runs = Vec::new();
    let mut stored_bytes = 0;
    for (index, item) in body.listed().into_iter().enumerate() {
        let (thread, run) = prepare(&app, &caller, item).await.map_err(|error| in_item(index, error))?;
        stored_bytes += run.body().text().len();
        if stored_bytes > MAX_STORED_MIB << 20 {
            let problem =
                format!("the batch, with its assistants' settings, is past the limit of {MAX_STORED_MIB} MiB");
            return Err(ApiError::invalid(problem));
        }
        runs.push((thread, run));
    }
    // A task of its own, so that a client that leaves cannot stop it half way.
    let records = tokio::spawn(async move { submit_all(&app, runs).await }).await.map_err(ApiError::internal)??;
    Ok(Reply(Vec::from_iter(records.iter().map(WireRun::from))).into_response())
}

/// The run, and the thread that its `thread_id` names.
async fn prepare(app: &App, caller: &Caller, item: Json) -> Result<(Option<String>, PreparedRun)> {
    let not_an_object = || ApiError::invalid(format!("expected an object, not {}", item.kind()));
    let entries = item.entries().ok_or_else(not_an_object)?;
    // The JavaScript client sends a batch's fields under their names in JavaScript.
    let mut fields = IndexMap::<_, _>::from_iter(entries.into_iter().map(|(name, value)| (snake_case(&name), value)));
    let thread = fields.shift_remove("thread_id").unwrap_or_else(Json::null).to::<Option<String>>();
    let thread = thread.map_err(|_| ApiError::invalid("`thread_id` is not valid: expected a string"))?;
    let run = PreparedRun::from_client(app, caller.user(), Json::of(&fields)).await?;
    run.check_thread(thread.as_deref())?;
    Ok((thread, run))
}

/// Stops at the first run that is refused. The runs are stored together, and only then waited for.
async fn submit_all(app: &App, runs: Vec<(Option<String>, PreparedRun)>) -> Result<Vec<RunRecord>> {
    let mut submitted = Vec::new();
    let mut refusal = None;
    for (index, (thread, run)) in runs.into_iter().enumerate() {
        match run.submit(app, thread, true).await {
            Ok(run) => submitted.push(run),
            Err(error) => {
                refusal = Some(in_item(index, error));
                break;
            }
        }
    }
    let mut records = Vec::new();
    for (index, run) in submitted.into_iter().enumerate() {
        match pending(run).await {
            Ok(record) => records.push(record),
            Err(error) => refusal = Some(in_item(index, error)),
        }
    }
    match refusal {
        None => Ok(records),
        Some(refusal) if records.is_empty() => Err(refusal),
        // Not the refusal's own status, since clients retry a 429 or a 503, and would start these runs again.
        Some(refusal) => {
            let started = Vec::from_iter(records.iter().map(|record| record.run.id.as_str())).join(", ");
            Err(ApiError::conflict(format!("{}. Only these {} started: {started}", refusal.detail, records.len())))
        }
    }
}

fn in_item(index: usize, error: ApiError) -> ApiError {
    ApiError::new(error.status, format!("item {index} of the batch: {}", error.detail))
}

fn snake_case(name: &str) -> String {
    let mut converted = String::with_capacity(name.len());
    for letter in name.chars() {
        if letter.is_ascii_uppercase() {
            converted.push('_');
        }
        converted.push(letter.to_ascii_lowercase());
    }
    converted
}
