//! Runs, from their acceptance to their end.
//!
//! The store's catalog is the truth about a run. Those in flight are either `local`, and carried out by this process,
//! or `dispatched` to workers. Both are carried out by `execute`.

mod dispatched;
mod execute;
mod local;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::StatusCode;
pub use dispatched::{Cluster, Dispatcher};
use futures::stream::BoxStream;
pub use local::Board;
use osier::catalog::{QueuedRun, RunRecord, Stage, now_ms, other_graph};
use osier::{Failure, Json};

use crate::app::App;
use crate::error::{ApiError, Result};
use crate::wire::events::Part;
use crate::wire::run::{RunRequest, breakpoints, result};

/// A wait that lasts longer gets its headers, which say where to come back to, and then blank lines until the result.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// The parts of a stream, each with the id that a client may come back with.
pub type Parts = BoxStream<'static, (Option<String>, Part)>;

/// The runs in flight, in a line for each thread.
#[async_trait]
pub trait Runs: Send + Sync {
    /// Sets going the runs that were accepted earlier and have not ended.
    async fn start(&self, app: &Arc<App>) -> Result<(), Failure>;

    /// Asked first, so that a refusal costs little. Runs that are admitted at the same instant may all fit.
    fn check_room(&self, request_bytes: usize) -> Result<()>;

    /// Adds a new run to its thread's line. It goes on whatever becomes of the request.
    async fn admit(
        &self,
        app: &Arc<App>,
        ticket: Arc<QueuedRun>,
        request: RunRequest,
        is_streamed: bool,
    ) -> Result<Arc<dyn RunHandle>>;

    /// A run that is in flight or has just ended.
    fn find(&self, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>>;

    /// The runs in flight, of one thread or of all, each thread's in order.
    fn line(&self, thread: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>>;

    fn count(&self) -> Result<usize>;

    /// Waits for the runs that would be cut short if this process ended.
    async fn drain(&self);

    /// How many runs must wait for the next start.
    fn left(&self, app: &App) -> Result<usize, Failure>;

    fn is_busy(&self, thread: &str) -> Result<bool> {
        Ok(!self.line(Some(thread))?.is_empty())
    }
}

/// One run that is in flight or has just ended.
#[async_trait]
pub trait RunHandle: Send + Sync {
    fn thread(&self) -> &str;

    fn id(&self) -> &str;

    /// Whether its thread, and so its record, goes when it ends.
    fn is_temporary(&self) -> bool;

    fn has_started(&self) -> bool;

    fn is_over(&self) -> bool;

    /// Waits until the run would survive a crash.
    async fn accepted(&self) -> Result<()>;

    /// Each part after the one with this id, or else from the oldest that is held. A run that is only waited for has none.
    fn parts(&self, last_id: Option<&str>) -> Option<Parts>;

    async fn result(&self, app: &Arc<App>) -> Result<Json>;

    /// Tells the run to stop, and does not wait for that.
    async fn cancel(&self, app: &Arc<App>, roll_back: bool) -> Result<()>;
}

pub struct Submitted {
    pub flight: Arc<dyn RunHandle>,
    pub ticket: Arc<QueuedRun>,
    pub cancels_on_disconnect: bool,
}

pub async fn submit(app: &Arc<App>, thread: Option<String>, body: Json, is_streamed: bool) -> Result<Submitted> {
    if app.closing.is_cancelled() {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping and takes no more runs"));
    }
    app.runs.check_room(body.text().len()).inspect_err(|_| _ = app.metrics.overloads.inc())?;
    let request = RunRequest::parse(&body)?;
    let runtime = app.graph(&request.graph)?;
    breakpoints(runtime.graph(), &request.pause_before).and(breakpoints(runtime.graph(), &request.pause_after))?;
    let has_state = thread.as_ref().map_or(Ok(false), |name| check_thread(app, name, &request))?;
    if !has_state && request.input.is_none() {
        return Err(ApiError::invalid("a thread's first run needs an `input`, which may be `{}`"));
    }
    let new_id = || uuid::Uuid::now_v7().to_string();
    let ticket = Arc::new(QueuedRun {
        id: new_id(),
        temporary: thread.is_none() && !request.keeps_thread,
        thread: thread.unwrap_or_else(new_id),
        graph: request.graph.clone(),
        request: body,
        created: now_ms(),
        attempt: None,
    });
    let cancels_on_disconnect = request.cancels_on_disconnect;
    let flight = app.runs.admit(app, ticket.clone(), request, is_streamed).await?;
    Ok(Submitted { flight, ticket, cancels_on_disconnect })
}

/// Refuses a thread that cannot take the run, and says whether it will have any state to go on from.
fn check_thread(app: &App, name: &str, request: &RunRequest) -> Result<bool> {
    osier::catalog::check_name(name)?;
    let is_busy = app.runs.is_busy(name)?;
    match app.find_thread(name)?.map(|thread| thread.graph.filter(|_| thread.has_begun)) {
        None if !request.creates_thread && !is_busy => Err(ApiError::no_thread(name)),
        Some(Some(graph)) if graph != request.graph => Err(other_graph(name, &graph).into()),
        graph => Ok(is_busy || graph.flatten().is_some()),
    }
}

/// Cancels runs and waits until they have stopped, so that a restart cannot bring one back.
pub async fn cancel_all(app: &Arc<App>, flights: &[Arc<dyn RunHandle>], roll_back: bool) -> Result<()> {
    // Last first, so that none begins because the one ahead of it has ended.
    for flight in flights.iter().rev() {
        flight.cancel(app, roll_back).await?;
    }
    for flight in flights {
        flight.result(app).await?;
    }
    Ok(())
}

/// The result of a run that has ended, from the checkpoint that it left.
pub async fn stored_result(app: &Arc<App>, RunRecord { ticket, stage, ending, .. }: RunRecord) -> Result<Json> {
    let runtime = app.graph(&ticket.graph)?;
    if is_open(stage) {
        return Err(ApiError::conflict("the run is not in flight; it will go on when the server next starts"));
    }
    app.aside(move |_| {
        let state = ending.checkpoint.map(|checkpoint| runtime.state_at(&ticket.thread, &checkpoint)).transpose()?;
        Ok(result(state.as_ref(), ending.error.as_ref()))
    })
    .await
}

fn is_open(stage: Stage) -> bool {
    matches!(stage, Stage::Pending | Stage::Edited | Stage::Running)
}

fn crashed() -> ApiError {
    ApiError::internal("the run crashed; the log of the process that ran it says where")
}

fn full(count: usize) -> ApiError {
    let detail = format!("the server is full, with {count} runs in flight (see --max-runs); try again soon");
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail)
}
