//! Starting runs in the background, and listing, cancelling and deleting them.

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use osier::catalog::{Ending, RunRecord, Stage};

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Params, Payload, checked_limit};
use crate::runs::{Submitted, cancel_all, submit};
use crate::wire::run::{record, stages};
use crate::wire::{Reply, selected};

pub async fn create(
    State(app): Shared,
    thread: Option<Path<String>>,
    Payload(body): Payload,
) -> Result<impl IntoResponse> {
    let Submitted { flight, ticket, .. } = submit(&app, thread.map(|Path(thread)| thread), body, true).await?;
    flight.accepted().await?;
    let location = [(header::CONTENT_LOCATION, path(&ticket.thread, &ticket.id))];
    let accepted = RunRecord { updated: ticket.created, ticket, stage: Stage::Pending, ending: Ending::default() };
    Ok((location, Reply(record(&accepted))))
}

pub async fn get(State(app): Shared, Path((thread, id)): Path<(String, String)>) -> Result<Reply> {
    Ok(Reply(record(&stored(&app, &thread, &id)?)))
}

pub async fn list(State(app): Shared, Path(thread): Path<String>, params: Params) -> Result<Reply> {
    let (limit, offset) = (checked_limit(params.number("limit", 10)?)?, params.number("offset", 0)?);
    let (stages, select) = (params.text("status").map(stages).transpose()?.unwrap_or_default(), params.list("select")?);
    app.aside(move |app| {
        let runs = app.catalog.runs(&app.thread(&thread)?.name, &stages, limit, offset)?;
        Ok(Reply::list(runs.iter().map(|run| selected(record(run), &select))))
    })
    .await
}

pub async fn delete(State(app): Shared, Path((thread, id)): Path<(String, String)>) -> Result<StatusCode> {
    if app.runs.find(&thread, &id)?.is_some_and(|flight| !flight.is_over()) {
        return Err(ApiError::conflict(format!("run `{id}` has not ended; cancel it first")));
    }
    app.catalog.forget(&stored(&app, &thread, &id)?.ticket).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn cancel(State(app): Shared, Path((thread, id)): Path<(String, String)>, params: Params) -> Result<Reply> {
    let flight = app.runs.find(&thread, &id)?.filter(|flight| !flight.is_over());
    let flight = flight
        .ok_or_else(|| ApiError::not_found(format!("thread `{thread}` has no run `{id}` that is queued or running")))?;
    cancel_all(&app, &[flight], rolls_back(&params)?).await.map(|()| Reply(osier::Json::empty_object()))
}

pub async fn cancel_many(State(app): Shared, params: Params, mut fields: Fields) -> Result<StatusCode> {
    let (thread, ids) = (fields.take::<String>("thread_id")?, fields.take::<Vec<String>>("run_ids")?);
    let (status, roll_back) = (fields.take::<String>("status")?, rolls_back(&params)?);
    fields.finish()?;
    let has_started = match (status.as_deref(), &thread) {
        (Some("pending"), _) => Some(false),
        (Some("running"), _) => Some(true),
        (Some("all"), _) | (None, Some(_)) => None,
        _ => return Err(ApiError::invalid("give a `thread_id`, or a `status` of `pending`, `running` or `all`")),
    };
    let mut flights = app.runs.line(thread.as_deref())?;
    flights.retain(|flight| has_started.is_none_or(|wanted| flight.has_started() == wanted));
    flights.retain(|flight| ids.as_ref().is_none_or(|ids| ids.iter().any(|id| id == flight.id())));
    cancel_all(&app, &flights, roll_back).await.map(|()| StatusCode::NO_CONTENT)
}

fn rolls_back(params: &Params) -> Result<bool> {
    match params.text("action") {
        None | Some("interrupt") => Ok(false),
        Some("rollback") => Ok(true),
        Some(_) => Err(ApiError::invalid("`action` is `interrupt` or `rollback`")),
    }
}

pub(super) fn stored(app: &App, thread: &str, id: &str) -> Result<RunRecord> {
    app.catalog.run(thread, id)?.ok_or_else(|| ApiError::not_found(format!("thread `{thread}` has no run `{id}`")))
}

pub(super) fn path(thread: &str, id: &str) -> String {
    let thread: String = url::form_urlencoded::byte_serialize(thread.as_bytes()).collect();
    format!("/threads/{}/runs/{id}", thread.replace('+', "%20"))
}
