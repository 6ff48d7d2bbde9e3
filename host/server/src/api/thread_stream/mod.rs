//! Streams of a whole thread, which go on from run to run until the client leaves.

mod edits;
mod reader;

use std::future::ready;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use osier::{FailureKind, Json};
use osier_runs::{FollowFrom, StreamEvent};
use reader::{ThreadEvent, thread_events};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Shared;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::{self, JsonBody, QueryParams, query};
use crate::users::Caller;
use crate::wire::protocol::{Subscription, Translator, is_end};
use crate::wire::{events, sse};

/// The Python SDK opens its watcher just before it starts a run, and takes the first end that it sees for that run's.
/// So a watcher of an idle thread waits this long for a new run, before it is told how the last one ended.
const WATCHER_GRACE: Duration = Duration::from_millis(250);
/// Stands for a run's last event in an event's id.
const END_ID: &str = "end";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ThreadStreamParams {
    /// The name that the SDKs use.
    #[serde(deserialize_with = "query::list")]
    stream_mode: Vec<ThreadStreamMode>,
    /// The same, separated by commas.
    stream_modes: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ThreadStreamMode {
    /// Every event of each run, in the modes that the run was started with.
    RunModes,
    /// The start and end of each run.
    Lifecycle,
    /// The state after each edit.
    StateUpdate,
}

pub async fn join(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(thread): Path<String>,
    QueryParams(params): QueryParams<ThreadStreamParams>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response> {
    let modes = params.modes()?;
    let from = resume_point(request::header(&headers, "last-event-id")?);
    reads.thread(&caller, &thread).await?;
    let wants_all = modes.contains(&ThreadStreamMode::RunModes);
    let mut sources = Vec::new();
    if wants_all || modes.contains(&ThreadStreamMode::Lifecycle) {
        let events = thread_events(app.clone(), reads.clone(), caller.clone(), thread.clone(), from).await?;
        sources.push(events.try_filter_map(move |event| ready(Ok(run_frame(event, wants_all)))).boxed());
    }
    if modes.contains(&ThreadStreamMode::StateUpdate) {
        let edits = edits::edits(&app.runs, reads, caller, thread.clone()).await?;
        let edits = edits.take_until(app.closing.clone().cancelled_owned());
        let edits = edits.map_err(|error| FailureKind::Input.because(error.detail));
        sources.push(edits.map_ok(|event| sse::frame(None, &event)).boxed());
    }
    // An error is the last event. Otherwise the stream ends only as the server stops, and the client is to come back.
    let frames = stream::unfold(Some(stream::select_all(sources)), async |sources| {
        let mut sources = sources?;
        Some(match sources.next().await {
            Some(Ok(frame)) => (Ok(frame), Some(sources)),
            Some(Err(failure)) => (Ok(sse::frame(None, &events::error(&failure))), None),
            None => (Err(sse::Reconnect), None),
        })
    });
    let location = [(header::LOCATION, uri.path_and_query().map_or("", PathAndQuery::as_str))];
    Ok((location, sse::HEADERS, sse::body_of_frames(frames)).into_response())
}

/// The thread need not exist yet. Another user's has no events.
pub async fn subscribe(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(thread): Path<String>,
    JsonBody(subscription): JsonBody<Subscription>,
) -> Result<Response> {
    subscription.check()?;
    osier::catalog::check_name(&thread)?;
    if subscription.is_new_watcher() && !(reads.may_use(&caller, &thread).await? && app.runs.is_busy(&thread).await?) {
        tokio::time::sleep(WATCHER_GRACE).await;
    }
    let from = subscription.seen_serial().map_or(FollowFrom::Latest, FollowFrom::Serial);
    let mut translator = Translator::new("", "");
    let frames = thread_events(app, reads, caller, thread, from).await?.map(move |event| {
        // The clients come back by themselves, and catch up from the `values` that are still held.
        let ThreadEvent { run, held } = event.map_err(|failure| {
            tracing::debug!(kind = %failure.kind, "a subscription is broken off");
            sse::Reconnect
        })?;
        if translator.run() != run.id {
            translator = Translator::new(&run.id, &run.graph);
        }
        let events = translator.translate(&held);
        Ok(events.iter().filter(|event| subscription.includes(event)).flat_map(|event| event.frame()).collect())
    });
    let frames = frames.try_filter(|frames: &Vec<Bytes>| ready(!frames.is_empty()));
    Ok((sse::HEADERS, sse::body_of_frames(frames.chain(stream::iter([Err(sse::Reconnect)])))).into_response())
}

/// An id is that of an event within its run, `@`, and the run's.
fn resume_point(last_id: Option<&str>) -> FollowFrom {
    match last_id.map(|id| (id, id.split_once('@'))) {
        None | Some(("", _)) => FollowFrom::Now,
        Some((_, Some((END_ID, run)))) => FollowFrom::EndOf(run.to_owned()),
        Some((_, Some((event, run)))) => FollowFrom::Event { run: run.to_owned(), event: event.to_owned() },
        Some((_, None)) => FollowFrom::Serial(0),
    }
}

fn run_frame(ThreadEvent { run, held }: ThreadEvent, wants_all: bool) -> Option<Vec<Bytes>> {
    if is_end(&held.event) {
        let data = json!({"status": "run_done", "run_id": run.id}).into();
        let done = StreamEvent { channel: None, name: "metadata".to_owned(), data };
        return Some(sse::frame(Some(&format!("{END_ID}@{}", run.id)), &done));
    }
    let is_wanted = wants_all || held.event.name == "metadata";
    is_wanted.then(|| sse::frame(Some(&format!("{}@{}", held.id, run.id)), &held.event))
}

impl ThreadStreamParams {
    fn modes(&self) -> Result<Vec<ThreadStreamMode>> {
        let mut modes = self.stream_mode.clone();
        for name in self.stream_modes.iter().flat_map(|names| names.split(',')) {
            let problem = || format!("`{name:.100}` is not `run_modes`, `lifecycle` or `state_update`");
            modes.push(Json::of(name.trim()).to().map_err(|_| ApiError::invalid(problem()))?);
        }
        if modes.is_empty() {
            modes.push(ThreadStreamMode::RunModes);
        }
        Ok(modes)
    }
}
