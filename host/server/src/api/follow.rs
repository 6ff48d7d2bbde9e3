//! Waiting for a run or streaming it, from its start or from part of the way.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use osier::{CancellationToken, Json};
use osier_runs::{CancelMode, RunHandle, StreamEvent};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::Shared;
use super::runs::{RunPath, find, no_run, run_url, submit};
use crate::app::App;
use crate::error::Result;
use crate::reads::Reads;
use crate::request::{self, QueryParams, RawBody, query};
use crate::submit::Submitted;
use crate::users::Caller;
use crate::wire::events::{self, StreamMode};
use crate::wire::{protocol, shared_bytes, sse};

/// After this long, a waiting client is sent the headers, with a `Location` to reconnect to. It is then sent a blank
/// line at this interval until the result is ready.
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JoinParams {
    #[serde(deserialize_with = "query::flag")]
    cancel_on_disconnect: bool,
    #[serde(deserialize_with = "query::list")]
    stream_mode: Vec<StreamMode>,
}

/// A client that follows a run. It is dropped when the client disconnects.
struct Follower {
    handle: Arc<dyn RunHandle>,
    cancels_on_drop: bool,
    /// A server that is stopping closes connections itself, which must not cancel their runs.
    closing: CancellationToken,
    /// Nor must the end of their token, since they can come back with a new one.
    caller: Caller,
}

pub async fn wait(
    caller: Caller,
    State(app): Shared,
    thread: Option<Path<String>>,
    RawBody(body): RawBody,
) -> Result<Response> {
    let Submitted { handle, cancels_on_disconnect, .. } = submit(&app, &caller, thread, body, false).await?;
    Follower::new(&app, caller, handle, cancels_on_disconnect).wait().await
}

pub async fn stream(
    caller: Caller,
    State(app): Shared,
    thread: Option<Path<String>>,
    RawBody(body): RawBody,
) -> Result<Response> {
    let Submitted { handle, cancels_on_disconnect, .. } = submit(&app, &caller, thread, body, true).await?;
    // The reader is attached first, so that no event is dropped before it.
    let response = Follower::new(&app, caller, handle.clone(), cancels_on_disconnect).stream(None, Vec::new());
    handle.accepted().await?;
    Ok(response)
}

pub async fn join(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path((thread, id)): RunPath,
    QueryParams(params): QueryParams<JoinParams>,
) -> Result<Response> {
    match find(&app, &caller, &thread, &id).await? {
        Some(handle) => Follower::new(&app, caller, handle, params.cancel_on_disconnect).wait().await,
        None => reads.reply(move |app, out| out.write(&stored_result(app, &caller, &thread, &id)?)).await,
    }
}

pub async fn join_stream(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path((thread, id)): RunPath,
    QueryParams(params): QueryParams<JoinParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let last_id = request::header(&headers, "last-event-id")?;
    if let Some(handle) = find(&app, &caller, &thread, &id).await? {
        return Ok(Follower::new(&app, caller, handle, params.cancel_on_disconnect).stream(last_id, params.stream_mode));
    }
    let url = run_url(&thread, &id);
    let frame = reads.bytes(move |app, out| {
        let event = events::result(stored_result(app, &caller, &thread, &id)?);
        if is_wanted(&event, &params.stream_mode) {
            out.write_bytes(&sse::frame(None, &event))?;
        }
        Ok(())
    });
    Ok(stream_response(url, frame.await?.into()))
}

fn stored_result(app: &App, caller: &Caller, thread: &str, id: &str) -> Result<Json> {
    if !app.may_use(caller, thread)? {
        return Err(no_run(thread, id));
    }
    app.runs.records().result(thread, id)?.ok_or_else(|| no_run(thread, id))
}

impl Follower {
    fn new(app: &App, caller: Caller, handle: Arc<dyn RunHandle>, cancels_on_drop: bool) -> Self {
        Self { handle, cancels_on_drop, closing: app.closing.clone(), caller }
    }

    fn url(&self) -> String {
        let run = self.handle.run();
        run_url(&run.thread, &run.id)
    }

    async fn result(mut self) -> Result<Json> {
        let result = self.handle.result().await;
        self.cancels_on_drop = false;
        Ok(result?)
    }

    async fn wait(self) -> Result<Response> {
        let locations = locations(self.url(), "join");
        let respond = |body: Body| (locations, [(header::CONTENT_TYPE, "application/json")], body).into_response();
        let mut result = Box::pin(self.result());
        if let Ok(result) = timeout(HEARTBEAT, &mut result).await {
            return Ok(respond(shared_bytes(result?).into()));
        }
        let body = stream::unfold(Some(result), |pending| async {
            let mut pending = pending?;
            Some(match timeout(HEARTBEAT, &mut pending).await {
                Ok(Ok(result)) => (Ok(shared_bytes(result)), None),
                // An error breaks the connection, which sends the client to `Location`.
                Ok(Err(error)) => (Err(error.detail), None),
                Err(_) => (Ok(Bytes::from_static(b"\n")), Some(pending)),
            })
        });
        Ok(respond(Body::from_stream(body)))
    }

    fn stream(mut self, last_id: Option<&str>, modes: Vec<StreamMode>) -> Response {
        let url = self.url();
        let Some(events) = self.handle.events(last_id) else {
            // A run that is only waited for has no events, so its result stands in for them.
            let result = stream::once(self.result()).filter_map(|result| {
                ready(match result {
                    Ok(result) => Some((None, events::result(result))),
                    // The client comes back to `Location`, and is told why there.
                    Err(error) => {
                        tracing::debug!(status = %error.status, "a stream ends without its run's result");
                        None
                    }
                })
            });
            return event_response(url, result, modes);
        };
        let events = events.map(|event| match event {
            Ok(held) => (Some(held.id), held.event),
            Err(failure) => (None, events::error(&failure)),
        });
        // This holds the follower until the stream has ended, or its client has left.
        let end = stream::poll_fn(move |_| {
            self.stop_following();
            std::task::Poll::Ready(None)
        });
        event_response(url, events.chain(end), modes)
    }

    fn stop_following(&mut self) {
        self.cancels_on_drop = false;
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if !self.cancels_on_drop || self.closing.is_cancelled() || self.caller.has_expired() {
            return;
        }
        let handle = self.handle.clone();
        tokio::spawn(async move {
            if let Err(failure) = handle.cancel(CancelMode::Stop).await {
                tracing::warn!(run = handle.run().id, %failure, "a run whose client left could not be cancelled");
            }
        });
    }
}

/// Sends the events of `modes` or, with none, all events.
fn event_response(
    url: String,
    events: impl Stream<Item = (Option<String>, StreamEvent)> + Send + 'static,
    modes: Vec<StreamMode>,
) -> Response {
    stream_response(url, sse::body(events.filter(move |(_, event)| ready(is_wanted(event, &modes)))))
}

fn is_wanted(event: &StreamEvent, modes: &[StreamMode]) -> bool {
    !protocol::is_end(event) && (modes.is_empty() || modes.iter().any(|mode| mode.includes(event)))
}

fn stream_response(url: String, body: Body) -> Response {
    (locations(url, "stream"), sse::HEADERS, body).into_response()
}

/// Where a client that loses its connection comes back to, and where the run is.
fn locations(url: String, endpoint: &str) -> [(HeaderName, String); 2] {
    [(header::LOCATION, format!("{url}/{endpoint}")), (header::CONTENT_LOCATION, url)]
}
