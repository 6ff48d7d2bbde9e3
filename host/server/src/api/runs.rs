//! Starting runs in the background, and listing, cancelling and deleting them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use osier::{FailureKind, Json};
use osier_runs::{CancelMode, DecodedRequest, NewRun, RunError, RunHandle, RunOutcome, RunRecord, RunThread, Stage};
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::field::optional_list;
use crate::request::{JsonBody, Page, QueryParams, RawBody, query};
use crate::users::Caller;
use crate::wire::run::{RunRequest, WireRun, stages};
use crate::wire::{EmptyObject, Reply};

/// A thread's name and a run's id.
pub type RunPath = Path<(String, String)>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListParams {
    limit: Option<u32>,
    offset: Option<u32>,
    status: Option<String>,
    #[serde(deserialize_with = "query::list")]
    select: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CancelParams {
    action: CancelAction,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CancelAction {
    #[default]
    Interrupt,
    Rollback,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CancelManyRequest {
    thread_id: Option<String>,
    #[serde(deserialize_with = "optional_list")]
    run_ids: Option<Vec<String>>,
    status: Option<CancelFilter>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CancelFilter {
    Pending,
    Running,
    All,
}

pub struct Submitted {
    pub handle: Arc<dyn RunHandle>,
    pub cancels_on_disconnect: bool,
}

pub async fn submit(
    app: &App,
    caller: &Caller,
    thread: Option<Path<String>>,
    body: Json,
    is_streamed: bool,
) -> Result<Submitted> {
    let request = RunRequest::parse(&body)?;
    request.check(app.graph(&request.graph)?.graph())?;
    let cancels_on_disconnect = request.cancels_on_disconnect();
    let thread = request.thread(thread.map(|Path(name)| name));
    if let RunThread::Named(name) = &thread
        && app.config.users.is_some()
        && request.has_input()
    {
        claim_name(app, caller, name, &request.graph).await?;
    }
    let user = caller.user().map(str::to_owned);
    let not_before = request.not_before();
    let new =
        NewRun { user, is_streamed, not_before, ..NewRun::new(request.graph.clone(), thread, body, Box::new(request)) };
    let graph = new.graph.clone();
    let submitted = app.runs.submit(new).await;
    match &submitted {
        Err(RunError::Full { .. }) => _ = app.metrics.overloads.inc(),
        // The store would not take the run, so it has no end to be counted at.
        Err(RunError::Failed(failure)) if failure.kind == FailureKind::Store => {
            app.metrics.count_run(&graph, "error", Duration::ZERO);
            app.metrics.count_failure(&graph, failure);
        }
        _ => {}
    }
    Ok(Submitted { handle: submitted?, cancels_on_disconnect })
}

/// Creates a thread ahead of its first run, so that of two callers who want one name at once, only one gets it.
pub async fn claim_name(app: &App, caller: &Caller, name: &str, graph: &str) -> Result<()> {
    // One index lookup costs less than moving to another thread would.
    if app.catalog.store().read(|reader| reader.owner_of(name))?.is_some() {
        return Ok(());
    }
    match app.catalog.create(name, caller.user(), Some(graph.to_owned()), Json::empty_object(), None).await {
        Err(failure) if failure.kind != FailureKind::Input => Err(failure.into()),
        // The queue refuses a name that is bad, or that has just become another's.
        _ => Ok(()),
    }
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
    let Submitted { handle, .. } = submit(&app, &caller, thread, body.clone(), true).await?;
    handle.accepted().await?;
    let run = handle.run().clone();
    let location = [(header::CONTENT_LOCATION, run_url(&run.thread, &run.id))];
    let record =
        RunRecord { updated: run.created, run, request: body, stage: Stage::Pending, outcome: RunOutcome::default() };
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
