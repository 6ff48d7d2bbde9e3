//! Waiting for a run or streaming it, from its start or from part of the way.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures::{Stream, StreamExt, stream};
use osier::Json;
use osier::catalog::{RunRecord, Stage, Ticket};
use tokio::time::timeout;

use super::Shared;
use super::runs::{path, stored};
use crate::app::App;
use crate::error::{Refusal, Result};
use crate::fields::{Params, Payload};
use crate::runs::{HEARTBEAT, Job, submit};
use crate::wire::Reply;
use crate::wire::events::{Mode, Part};
use crate::wire::run::result;

/// A client that follows a run, and may have asked that the run not outlive its connection.
struct Follower {
    app: Arc<App>,
    job: Arc<Job>,
    cancels: bool,
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.cancels && !self.app.closing.is_cancelled() {
            self.job.cancel(false);
        }
    }
}

pub async fn wait(State(app): Shared, thread: Option<Path<String>>, Payload(body): Payload) -> Result<Response> {
    let job = submit(&app, thread.map(|Path(thread)| thread), body, false)?;
    Follower { cancels: job.request.cancels_on_disconnect, app, job }.wait().await
}

pub async fn stream(State(app): Shared, thread: Option<Path<String>>, Payload(body): Payload) -> Result<Response> {
    let job = submit(&app, thread.map(|Path(thread)| thread), body, true)?;
    let follower = Follower { cancels: job.request.cancels_on_disconnect, app, job: job.clone() };
    let response = follower.stream(None, Vec::new());
    job.accepted().await.map(|()| response)
}

pub async fn join(State(app): Shared, Path((thread, id)): Path<(String, String)>, params: Params) -> Result<Response> {
    match find(&app, &thread, &id)? {
        Some(job) => Follower { app, job, cancels: params.flag("cancel_on_disconnect") }.wait().await,
        None => Ok(Reply(stored_result(&app, stored(&app, &thread, &id)?).await?).into_response()),
    }
}

pub async fn join_stream(
    State(app): Shared,
    Path((thread, id)): Path<(String, String)>,
    params: Params,
    headers: HeaderMap,
) -> Result<Response> {
    let (modes, last_id) = (params.list("stream_mode")?, headers.get("last-event-id").and_then(|id| id.to_str().ok()));
    if let Some(job) = find(&app, &thread, &id)? {
        return Ok(Follower { app, job, cancels: params.flag("cancel_on_disconnect") }.stream(last_id, modes));
    }
    let run = stored(&app, &thread, &id)?;
    let (ticket, last) = (run.ticket.clone(), last_part(stored_result(&app, run).await?));
    Ok(events(&ticket, stream::iter([(None, last)]), modes))
}

/// The run, if it is on the board and has not been deleted.
fn find(app: &App, thread: &str, id: &str) -> Result<Option<Arc<Job>>> {
    let job = app.board.find(thread, id);
    if job.as_ref().is_some_and(|job| job.is_over() && !job.ticket.temporary) {
        stored(app, thread, id)?;
    }
    Ok(job)
}

async fn stored_result(app: &Arc<App>, RunRecord { ticket, stage, ending, .. }: RunRecord) -> Result<Json> {
    let runtime = app.graph(&ticket.graph)?;
    if matches!(stage, Stage::Pending | Stage::Edited | Stage::Running) {
        return Err(Refusal::conflict("the run is not in flight; it will go on when the server next starts"));
    }
    app.aside(move |_| {
        let state = ending.checkpoint.map(|checkpoint| runtime.state_at(&ticket.thread, &checkpoint)).transpose()?;
        Ok(result(state.as_ref(), ending.error.as_ref()))
    })
    .await
}

impl Follower {
    async fn wait(self) -> Result<Response> {
        let headers = locations(&self.job.ticket, "join");
        if let Ok(result) = timeout(HEARTBEAT, self.job.result()).await {
            return Ok((headers, Reply(result?)).into_response());
        }
        let body = stream::unfold(Some(self), async |follower| {
            let follower = follower?;
            Some(match timeout(HEARTBEAT, follower.job.result()).await {
                // Breaking the connection sends the client to `Location`.
                Ok(result) => (result.map(|json| json.to_string()).map_err(|refusal| refusal.detail), None),
                Err(_) => (Ok("\n".to_owned()), Some(follower)),
            })
        });
        Ok((headers, [(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
    }

    fn stream(self, last_id: Option<&str>, modes: Vec<Mode>) -> Response {
        let ticket = self.job.ticket.clone();
        let parts = stream::iter(self.job.feed.as_ref().map(|feed| feed.after(last_id))).flatten();
        // A run that is only waited for has no events, so its result stands in for them.
        let ending = stream::iter([self]).filter_map(async |follower| {
            let result = follower.job.feed.is_none().then(|| follower.job.result())?;
            Some((None, last_part(result.await.ok()?)))
        });
        events(&ticket, parts.chain(ending), modes)
    }
}

fn last_part(result: Json) -> Part {
    match result.get("__error__") {
        Some(data) => Part { mode: None, name: "error".to_owned(), data },
        None => Part::new(Mode::Values, "", result),
    }
}

fn events(
    ticket: &Ticket,
    parts: impl Stream<Item = (Option<String>, Part)> + Send + 'static,
    modes: Vec<Mode>,
) -> Response {
    let events = parts.filter_map(move |(id, Part { mode, name, data })| {
        let is_wanted = modes.is_empty() || mode.is_none_or(|mode| modes.contains(&mode));
        let event =
            || Ok::<_, Infallible>(id.into_iter().fold(Event::default().event(name).data(data.text()), Event::id));
        std::future::ready(is_wanted.then(event))
    });
    let unbuffered = [("x-accel-buffering", "no")];
    (locations(ticket, "stream"), unbuffered, Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

/// Where the run is, and where a client that loses its connection comes back to.
fn locations(ticket: &Ticket, way_back: &str) -> [(HeaderName, String); 2] {
    let path = path(ticket);
    [(header::LOCATION, format!("{path}/{way_back}")), (header::CONTENT_LOCATION, path)]
}
