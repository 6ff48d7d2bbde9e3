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
use tokio::time::timeout;

use super::Shared;
use super::runs::{path, stored};
use crate::app::App;
use crate::error::Result;
use crate::fields::{Params, Payload};
use crate::runs::{HEARTBEAT, RunHandle, Submitted, stored_result, submit};
use crate::wire::Reply;
use crate::wire::events::{Mode, Part};

/// A client that follows a run, and may have asked that the run not outlive its connection.
struct Follower {
    app: Arc<App>,
    flight: Arc<dyn RunHandle>,
    cancels: bool,
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.cancels && !self.app.closing.is_cancelled() {
            let (app, flight) = (self.app.clone(), self.flight.clone());
            tokio::spawn(async move { flight.cancel(&app, false).await });
        }
    }
}

pub async fn wait(State(app): Shared, thread: Option<Path<String>>, Payload(body): Payload) -> Result<Response> {
    Follower::of_new_run(app, thread, body, false).await?.wait().await
}

pub async fn stream(State(app): Shared, thread: Option<Path<String>>, Payload(body): Payload) -> Result<Response> {
    let follower = Follower::of_new_run(app, thread, body, true).await?;
    let flight = follower.flight.clone();
    let response = follower.stream(None, Vec::new());
    flight.accepted().await.map(|()| response)
}

pub async fn join(State(app): Shared, Path((thread, id)): Path<(String, String)>, params: Params) -> Result<Response> {
    match find(&app, &thread, &id)? {
        Some(flight) => Follower { app, flight, cancels: params.flag("cancel_on_disconnect") }.wait().await,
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
    if let Some(flight) = find(&app, &thread, &id)? {
        return Ok(Follower { app, flight, cancels: params.flag("cancel_on_disconnect") }.stream(last_id, modes));
    }
    let last = Part::last(stored_result(&app, stored(&app, &thread, &id)?).await?);
    Ok(events(path(&thread, &id), stream::iter([(None, last)]), modes))
}

/// The run, if it is in flight, or has just ended and has not been deleted.
fn find(app: &App, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>> {
    let flight = app.runs.find(thread, id)?;
    if flight.as_ref().is_some_and(|flight| flight.is_over() && !flight.is_temporary()) {
        stored(app, thread, id)?;
    }
    Ok(flight)
}

impl Follower {
    async fn of_new_run(app: Arc<App>, thread: Option<Path<String>>, body: Json, is_streamed: bool) -> Result<Self> {
        let Submitted { flight, cancels_on_disconnect: cancels, .. } =
            submit(&app, thread.map(|Path(thread)| thread), body, is_streamed).await?;
        Ok(Self { app, flight, cancels })
    }

    fn path(&self) -> String {
        path(self.flight.thread(), self.flight.id())
    }

    async fn result(mut self) -> Result<Json> {
        let result = self.flight.result(&self.app).await;
        self.cancels = false;
        result
    }

    async fn wait(self) -> Result<Response> {
        let (headers, mut result) = (locations(self.path(), "join"), Box::pin(self.result()));
        if let Ok(result) = timeout(HEARTBEAT, &mut result).await {
            return Ok((headers, Reply(result?)).into_response());
        }
        let body = stream::unfold(Some(result), |result| async {
            let mut result = result?;
            Some(match timeout(HEARTBEAT, &mut result).await {
                // Breaking the connection sends the client to `Location`.
                Ok(result) => (result.map(|json| json.to_string()).map_err(|refusal| refusal.detail), None),
                Err(_) => (Ok("\n".to_owned()), Some(result)),
            })
        });
        Ok((headers, [(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
    }

    fn stream(mut self, last_id: Option<&str>, modes: Vec<Mode>) -> Response {
        let (path, parts) = (self.path(), self.flight.parts(last_id));
        let has_parts = parts.is_some();
        // A run that is only waited for has no events, so its result stands in for them.
        let ending = stream::once(async move {
            self.cancels &= !has_parts;
            Some((None, Part::last((!has_parts).then(|| self.result())?.await.ok()?)))
        });
        events(path, stream::iter(parts).flatten().chain(ending.filter_map(std::future::ready)), modes)
    }
}

fn events(
    path: String,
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
    (locations(path, "stream"), unbuffered, Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

/// Where the run is, and where a client that loses its connection comes back to.
fn locations(path: String, way_back: &str) -> [(HeaderName, String); 2] {
    [(header::LOCATION, format!("{path}/{way_back}")), (header::CONTENT_LOCATION, path)]
}
