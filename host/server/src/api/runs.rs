//! Starting runs in the background, and listing, cancelling and deleting them.

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use osier::Json;
use osier_runs::{CancelMode, RunError, RunHandle, RunOutcome, RunRecord, Stage};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::field::optional_list;
use crate::request::{JsonBody, Page, QueryParams, RawBody, query};
use crate::submit::{PreparedRun, Submitted};
use crate::users::Caller;
use crate::wire::run::{WireRun, stages};
use crate::wire::{EmptyObject, Reply};

/// A thread's name and a run's id.
pub type RunPath = Path<(String, String)>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ListParams {
    limit: Option<u32>,
    offset: Option<u32>,
    status: Option<String>,
    #[serde(deserialize_with = "query::list")]
    select: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CancelParams {
    action: CancelAction,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum CancelAction {
    #[default]
    Interrupt,
    Rollback,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CancelManyRequest {
    thread_id: Option<String>,
    #[serde(deserialize_with = "optional_list")]
    run_ids: Option<Vec<String>>,
    status: Option<CancelFilter>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum CancelFilter {
    Pending,
    Running,
    All,
}

pub async fn submit(
    app: &App,
    caller: &Caller,
    thread: Option<Path<String>>,
    body: Json,
    is_streamed: bool,
) -> Result<Submitted> {
    let run = PreparedRun::from_client(app, caller.user(), body).await?;
    run.submit(app, thread.map(|Path(name)| name), is_streamed).await
}

/// The record of a run that has just been submitted, once it is on disk.
pub async fn pending(submitted: Submitted) -> Result<RunRecord> {
    let Submitted { handle, request, .. } = submitted;
    handle.accepted().await?;
    let run = handle.run().clone();
    Ok(RunRecord { updated: run.created, run, request, stage: Stage::Pending, outcome: RunOutcome::default() })
}

/// A run that is in flight or has just ended. Another user's looks like none.
pub async fn find(app: &App, caller: &Caller, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>> {
    Ok(app.runs.find(thread, id).await?.filter(|handle| caller.may_see(handle.run().user.as_deref())))
}

pub async fn create(
    caller: Caller,
    State(app): Shared,
    thread: Option<Path<String>>,
    RawBody(body): RawBody,
) -> Result<Response> {
    let record = pending(submit(&app, &caller, thread, body, true).await?).await?;
    let location = [(header::CONTENT_LOCATION, run_url(&record.run.thread, &record.run.id))];
    Ok((location, Reply(WireRun::from(&record))).into_response())
}

pub async fn get(caller: Caller, State(reads): State<Reads>, Path((thread, id)): RunPath) -> Result<Response> {
    reads
        .reply(move |app, out| {
            let record =
                app.runs.records().get(&thread, &id)?.filter(|record| caller.may_see(record.run.user.as_deref()));
            let record = record.ok_or_else(|| no_run(&thread, &id))?;
            out.write(&WireRun::from(&record))
        })
        .await
}

/// The page's ids are fixed first. Each request may be large, so the runs are then loaded as the client takes them.
pub async fn list(
    caller: Caller,
    State(reads): State<Reads>,
    Path(thread): Path<String>,
    QueryParams(params): QueryParams<ListParams>,
) -> Result<Response> {
    let page = Page::new(params.limit, params.offset, 10)?;
    let stages = params.status.as_deref().map(stages).transpose()?.unwrap_or_default();
    let (name, asker) = (thread.clone(), caller.clone());
    let ids = reads
        .load(move |app| {
            app.thread(&asker, &name)?;
            Ok(app.runs.records().ids(&name, &stages, page.limit, page.offset)?)
        })
        .await?;
    reads
        .list(0, move |app, first: usize, out| {
            let mut loaded_bytes = 0;
            for (index, id) in ids.iter().enumerate().skip(first) {
                if out.is_full() || loaded_bytes >= out.page_bytes() {
                    return Ok(Some(index));
                }
                // A run that is accepted just as its thread is deleted may land under a name that another has taken.
                if let Some(record) = app.runs.records().get(&thread, id)?
                    && caller.may_see(record.run.user.as_deref())
                {
                    loaded_bytes += record.request.text().len();
                    out.write_selected(&WireRun::from(&record), &params.select)?;
                }
            }
            Ok(None)
        })
        .await
}

pub async fn delete(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path((thread, id)): RunPath,
) -> Result<StatusCode> {
    if find(&app, &caller, &thread, &id).await?.is_some_and(|handle| !handle.is_over()) {
        return Err(ApiError::conflict(format!("run `{id}` has not ended; cancel it first")));
    }
    if !reads.may_use(&caller, &thread).await? || !app.runs.forget(&thread, &id).await? {
        return Err(no_run(&thread, &id));
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn cancel(
    caller: Caller,
    State(app): Shared,
    Path((thread, id)): RunPath,
    QueryParams(params): QueryParams<CancelParams>,
) -> Result<Reply<EmptyObject>> {
    let handle = find(&app, &caller, &thread, &id).await?.filter(|handle| !handle.is_over());
    if app.runs.cancel(handle.as_slice(), params.action.into()).await? == 0 {
        let problem = format!("thread `{thread:.300}` has no run `{id:.100}` that is queued or running");
        return Err(ApiError::not_found(problem));
    }
    Ok(Reply(EmptyObject {}))
}

pub async fn cancel_many(
    caller: Caller,
    State(app): Shared,
    QueryParams(params): QueryParams<CancelParams>,
    JsonBody(request): JsonBody<CancelManyRequest>,
) -> Result<StatusCode> {
    if request.thread_id.is_none() && request.status.is_none() {
        return Err(ApiError::invalid("give a `thread_id`, or a `status` of `pending`, `running` or `all`"));
    }
    let mut handles = match &request.thread_id {
        Some(thread) => app.runs.in_flight(thread).await?,
        None => app.runs.all_in_flight(caller.user()).await?,
    };
    handles.retain(|handle| caller.may_see(handle.run().user.as_deref()));
    match request.status {
        Some(CancelFilter::Pending) => handles.retain(|handle| !handle.has_started()),
        Some(CancelFilter::Running) => handles.retain(|handle| handle.has_started()),
        Some(CancelFilter::All) | None => {}
    }
    if let Some(ids) = request.run_ids {
        let ids = HashSet::<String>::from_iter(ids);
        handles.retain(|handle| ids.contains(&handle.run().id));
    }
    app.runs.cancel(&handles, params.action.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub fn no_run(thread: &str, id: &str) -> ApiError {
    ApiError::not_found(format!("thread `{thread:.300}` has no run `{id:.100}`"))
}

pub fn run_url(thread: &str, id: &str) -> String {
    let thread: String = url::form_urlencoded::byte_serialize(thread.as_bytes()).collect();
    format!("/threads/{}/runs/{id}", thread.replace('+', "%20"))
}

impl From<CancelAction> for CancelMode {
    fn from(action: CancelAction) -> Self {
        match action {
            CancelAction::Interrupt => Self::Stop,
            CancelAction::Rollback => Self::RollBack,
        }
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Full { lack: osier_runs::Lack::Memory, .. } => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{error} (see --max-memory); try again soon"))
            }
            RunError::Full { .. } => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{error} (see --max-runs); try again soon"))
            }
            RunError::TooManyWebhooks(_) => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{error}; try again later, or without a `webhook`"))
            }
            RunError::Stopping | RunError::Postponed => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            RunError::NoThread(name) => Self::no_thread(&name),
            RunError::NeedsInput => Self::invalid("a thread's first run needs an `input`, which may be `{}`"),
            RunError::ThreadBusy(_) => {
                Self::conflict(format!("{error}; wait for it, or choose another `multitask_strategy`"))
            }
            RunError::OtherGraph { .. }
            | RunError::NotInFlight
            | RunError::Exists(_)
            | RunError::TooManyScheduled(_) => Self::conflict(error),
            RunError::NoGraph(_) => Self::not_found(error),
            RunError::Failed(failure) => failure.into(),
        }
    }
}
