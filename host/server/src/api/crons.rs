//! Creating, finding, changing and deleting crons.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use osier::{Failure, FailureKind};
use osier_runs::RunError;
use osier_store::{Cron, CronFilter, CronOp, CronOrder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Shared;
use crate::app::App;
use crate::assistants::{Resolved, needs_owners_thread, resolve};
use crate::crons::{blank, save, schedule_of};
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::field::one_or_many;
use crate::request::{JsonBody, Page, RawBody};
use crate::submit::PreparedRun;
use crate::users::Caller;
use crate::wire::cron::{CronRequest, WireCron, run_body};
use crate::wire::thread::Metadata;
use crate::wire::{Reply, SortOrder, merged, selected};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "CronSearch")]
pub struct SearchRequest {
    assistant_id: Option<String>,
    thread_id: Option<String>,
    enabled: Option<bool>,
    metadata: Metadata,
    limit: Option<u32>,
    offset: Option<u32>,
    sort_by: Option<SortBy>,
    sort_order: Option<SortOrder>,
    #[serde(deserialize_with = "one_or_many")]
    select: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "CronOrder")]
enum SortBy {
    CronId,
    AssistantId,
    ThreadId,
    CreatedAt,
    UpdatedAt,
    NextRunDate,
    EndTime,
}

pub async fn create(
    State(app): Shared,
    State(reads): State<Reads>,
    caller: Caller,
    thread: Option<Path<String>>,
    RawBody(body): RawBody,
) -> Result<Response> {
    let request = CronRequest::parse(&body)?;
    let (Some(assistant_id), Some(_)) = (&request.assistant_id, &request.schedule) else {
        return Err(ApiError::invalid("a cron needs an `assistant_id` and a `schedule`"));
    };
    let Resolved { runtime, stored } = resolve(&app, caller.user(), assistant_id).await?;
    let graph = &runtime.graph().name;
    // As with a run, a cron of a user's assistant is that user's.
    let user = caller.user().or(stored.as_ref().and_then(|assistant| assistant.user.as_deref())).map(str::to_owned);
    if user.as_deref() != caller.user() && thread.is_none() {
        return Err(needs_owners_thread(assistant_id));
    }
    let assistant = stored.map(|assistant| assistant.id);
    let mut cron = Cron { user, assistant, ..blank(uuid::Uuid::now_v7().to_string(), graph.clone()) };
    request.apply_to(&mut cron)?;
    if let Some(Path(name)) = thread {
        let thread = reads.thread(&caller, &name).await?;
        if cron.user.is_some() && thread.user() != cron.user.as_deref() {
            return Err(ApiError::no_thread(&name));
        }
        if let Some(other) = thread.graph.clone().filter(|other| thread.has_begun() && other != graph) {
            return Err(RunError::OtherGraph { thread: name, graph: other }.into());
        }
        cron.user = thread.user().map(str::to_owned);
        cron.thread = Some(name);
    }
    check(&app, &caller, &mut cron).await?;
    Ok(reply(&save(&app, None, cron).await?))
}

pub async fn get(State(reads): State<Reads>, caller: Caller, Path(id): Path<String>) -> Result<Response> {
    Ok(reply(&find(&reads, &caller, &id).await?))
}

pub async fn patch(
    State(app): Shared,
    State(reads): State<Reads>,
    caller: Caller,
    Path(id): Path<String>,
    RawBody(body): RawBody,
) -> Result<Response> {
    let request = CronRequest::parse(&body)?;
    if request.assistant_id.is_some() {
        return Err(ApiError::invalid("a cron's `assistant_id` cannot be changed"));
    }
    loop {
        let before = find_editable(&reads, &caller, &id).await?;
        let mut cron = before.clone();
        request.apply_to(&mut cron)?;
        // One that no longer fits its graph can still be turned off.
        if !request.only_disables() {
            check(&app, &caller, &mut cron).await?;
        }
        match save(&app, Some(&before), cron).await {
            Err(Failure { kind: FailureKind::Busy, .. }) => {}
            saved => return Ok(reply(&saved?)),
        }
    }
}

pub async fn delete(
    State(app): Shared,
    State(reads): State<Reads>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    find_editable(&reads, &caller, &id).await?;
    app.catalog.store().commit(vec![CronOp::Delete { id }.into()]).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The page's ids are fixed first, and the crons are then loaded as the client takes them.
pub async fn search(
    State(reads): State<Reads>,
    caller: Caller,
    JsonBody(request): JsonBody<SearchRequest>,
) -> Result<Response> {
    let page = Page::new(request.limit, request.offset, 10)?;
    let filter = request.filter(&caller)?;
    let order = request.sort_by.unwrap_or(SortBy::CreatedAt).into();
    let is_ascending = request.sort_order == Some(SortOrder::Asc);
    let ids = reads
        .load(move |app| {
            Ok(app
                .catalog
                .store()
                .read(|reader| reader.cron_ids(&filter, order, is_ascending, page.limit, page.offset))?)
        })
        .await?;
    let next = page.next_header(ids.len());
    let list = reads.list(0, move |app, first: usize, out| {
        let mut loaded_bytes = 0;
        for (index, id) in ids.iter().enumerate().skip(first) {
            if out.is_full() || loaded_bytes >= out.page_bytes() {
                return Ok(Some(index));
            }
            if let Some(cron) = app.catalog.store().read(|reader| reader.cron(id))? {
                loaded_bytes += cron.request.text().len() + cron.metadata.text().len();
                out.write_selected(&WireCron::from(&cron), &request.select)?;
            }
        }
        Ok(None)
    });
    Ok((next, list.await?).into_response())
}

pub async fn count(
    State(reads): State<Reads>,
    caller: Caller,
    JsonBody(request): JsonBody<SearchRequest>,
) -> Result<Reply<i64>> {
    let filter = request.filter(&caller)?;
    reads.load(move |app| Ok(Reply(app.catalog.store().read(|reader| reader.count_crons(&filter))?))).await
}

/// Refuses a cron whose runs would be refused, and drops from its input what they would.
async fn check(app: &App, caller: &Caller, cron: &mut Cron) -> Result<()> {
    if schedule_of(cron)?.has_seconds() && caller.user().is_some() {
        return Err(ApiError::invalid("a user's cron fires at most once a minute, so its `schedule` has five fields"));
    }
    let run = PreparedRun::from_client(app, cron.user.as_deref(), run_body(cron)).await?;
    cron.request = merged(&cron.request, &selected(run.body().clone(), &["input".to_owned()]));
    Ok(())
}

async fn find(reads: &Reads, caller: &Caller, id: &str) -> Result<Cron> {
    let missing = || ApiError::not_found(format!("there is no cron `{id:.100}`"));
    let key = uuid::Uuid::try_parse(id).map_err(|_| missing())?.to_string();
    let cron = reads.load(move |app| Ok(app.catalog.store().read(|reader| reader.cron(&key))?)).await?;
    cron.filter(|cron| cron.id == id && caller.may_see(cron.user.as_deref())).ok_or_else(missing)
}

async fn find_editable(reads: &Reads, caller: &Caller, id: &str) -> Result<Cron> {
    let cron = find(reads, caller, id).await?;
    match &cron.name {
        Some(name) => {
            Err(ApiError::conflict(format!("this cron is `crons.{name}` in the graph file; change it there")))
        }
        None => Ok(cron),
    }
}

fn reply(cron: &Cron) -> Response {
    Reply(WireCron::from(cron)).into_response()
}

impl SearchRequest {
    fn filter(&self, caller: &Caller) -> Result<CronFilter> {
        if self.assistant_id.iter().chain(&self.thread_id).any(|name| name.contains('\0')) {
            return Err(ApiError::invalid("a name has no NUL in it"));
        }
        Ok(CronFilter {
            user: caller.user().map(str::to_owned),
            graph: None,
            assistant: self.assistant_id.clone(),
            thread: self.thread_id.clone(),
            is_enabled: self.enabled,
            only_declared: false,
            metadata: self.metadata.filters()?,
        })
    }
}

impl From<SortBy> for CronOrder {
    fn from(field: SortBy) -> Self {
        match field {
            SortBy::CronId => Self::Id,
            SortBy::AssistantId => Self::Assistant,
            SortBy::ThreadId => Self::Thread,
            SortBy::CreatedAt => Self::Created,
            SortBy::UpdatedAt => Self::Updated,
            SortBy::NextRunDate => Self::Next,
            SortBy::EndTime => Self::EndTime,
        }
    }
}
