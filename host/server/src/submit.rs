//! From a request for a run to the run queue. Requests over HTTP, MCP calls and crons all come this way.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use osier::{FailureKind, Json};
use osier_runs::{DecodedRequest, NewRun, RunError, RunHandle, RunThread};
use osier_store::CatalogOp;

use crate::app::App;
use crate::assistants::{Resolved, needs_owners_thread, resolve};
use crate::error::Result;
use crate::wire::merged;
use crate::wire::run::RunRequest;

/// A request that has been checked, and has its assistant's settings in it.
pub struct PreparedRun {
    request: RunRequest,
    /// What is stored, which parses as `request`.
    body: Json,
    graph: String,
    /// Its assistant's id, if that is a stored one.
    assistant: Option<String>,
    /// Who asks or, if it is the operator, whose assistant it is. So a user's settings reach only that user's threads.
    user: Option<String>,
    /// Whether the operator asks for a user's assistant.
    is_on_behalf: bool,
}

pub struct Submitted {
    pub handle: Arc<dyn RunHandle>,
    /// The request as it is stored.
    pub request: Json,
    pub cancels_on_disconnect: bool,
}

impl PreparedRun {
    /// Takes a body as a client sends it, and so leaves out the fields and the input's keys that are not known.
    pub async fn from_client(app: &App, user: Option<&str>, mut body: Json) -> Result<Self> {
        let mut request = RunRequest::parse(&body)?;
        let assistant = resolve(app, user, &request.assistant_id).await?;
        if let Some(input) = request.input_without_undeclared_keys(assistant.runtime.graph())? {
            body = merged(&body, &Json::of(&IndexMap::from([("input", input)])));
            request = RunRequest::parse_stored(&body)?;
        }
        Self::new(assistant, user, request, body)
    }

    /// Takes a body that the server has made, and leaves nothing out.
    pub async fn exact(app: &App, user: Option<&str>, body: Json) -> Result<Self> {
        let request = RunRequest::parse_stored(&body)?;
        Self::new(resolve(app, user, &request.assistant_id).await?, user, request, body)
    }

    fn new(assistant: Resolved, user: Option<&str>, mut request: RunRequest, mut body: Json) -> Result<Self> {
        let Resolved { runtime, stored } = assistant;
        if let Some(assistant) = &stored {
            body = request.body_with_settings(&body, assistant);
            request = RunRequest::parse_stored(&body)?;
        }
        request.check(runtime.graph())?;
        let owner = stored.as_ref().and_then(|assistant| assistant.user.as_deref());
        let is_on_behalf = user.is_none() && owner.is_some();
        let user = user.or(owner).map(str::to_owned);
        let assistant = stored.map(|assistant| assistant.id);
        Ok(Self { request, body, graph: runtime.graph().name.clone(), assistant, user, is_on_behalf })
    }

    pub fn request(&self) -> &RunRequest {
        &self.request
    }

    pub fn body(&self) -> &Json {
        &self.body
    }

    /// Refuses what the queue would, whatever the store holds.
    pub fn check_thread(&self, thread: Option<&str>) -> Result<()> {
        self.check_on_behalf(thread)?;
        match thread {
            Some(name) => Ok(osier::catalog::check_name(name)?),
            None if self.request.has_input() => Ok(()),
            None => Err(RunError::NeedsInput.into()),
        }
    }

    fn check_on_behalf(&self, thread: Option<&str>) -> Result<()> {
        if self.is_on_behalf && !matches!(self.request.thread(thread.map(str::to_owned)), RunThread::Existing(_)) {
            return Err(needs_owners_thread(&self.request.assistant_id));
        }
        Ok(())
    }

    /// `thread` is the one in the request's path, if it has one.
    pub async fn submit(self, app: &App, thread: Option<String>, is_streamed: bool) -> Result<Submitted> {
        self.check_on_behalf(thread.as_deref())?;
        if let RunThread::Named(name) = self.request.thread(thread.clone())
            && app.config.users.is_some()
            && self.request.has_input()
        {
            claim_name(app, self.user.as_deref(), &name, &self.graph).await?;
        }
        let (graph, request) = (self.graph.clone(), self.body.clone());
        let cancels_on_disconnect = self.request.cancels_on_disconnect();
        let submitted = app.runs.submit(NewRun { is_streamed, ..self.into_new_run(thread, None) }).await;
        match &submitted {
            Err(RunError::Full { .. }) => _ = app.metrics.overloads.inc(),
            // The store would not take the run, so it has no end to be counted at.
            Err(RunError::Failed(failure)) if failure.kind == FailureKind::Store => {
                app.metrics.count_run(&graph, "error", Duration::ZERO);
                app.metrics.count_failure(&graph, failure);
            }
            _ => {}
        }
        Ok(Submitted { handle: submitted?, request, cancels_on_disconnect })
    }

    /// `id` is the run's, if the caller must know it beforehand.
    pub fn into_new_run(self, thread: Option<String>, mut id: Option<String>) -> NewRun {
        let Self { request, body, graph, assistant, user, .. } = self;
        let thread = request.thread(thread);
        // Clients list an assistant's threads by this entry of their metadata.
        let mut ops = Vec::new();
        if let Some(assistant) = assistant {
            let name = match &thread {
                RunThread::Existing(name) | RunThread::Named(name) => Some(name.clone()),
                RunThread::New => Some(id.get_or_insert_with(|| uuid::Uuid::now_v7().to_string()).clone()),
                RunThread::Temporary => None,
            };
            let metadata = Json::of(&IndexMap::from([("assistant_id", assistant)]));
            ops.extend(name.map(|name| CatalogOp::Label { name, graph: None, metadata }.into()));
        }
        let not_before = request.not_before();
        NewRun { user, not_before, id, ops, ..NewRun::new(graph, thread, body, Box::new(request)) }
    }
}

/// Creates a thread ahead of its first run, so that of two callers who want one name at once, only one gets it.
pub async fn claim_name(app: &App, user: Option<&str>, name: &str, graph: &str) -> Result<()> {
    // One index lookup costs less than moving to another thread would.
    if app.catalog.store().read(|reader| reader.owner_of(name))?.is_some() {
        return Ok(());
    }
    match app.catalog.create(name, user, Some(graph.to_owned()), Json::empty_object(), None).await {
        Err(failure) if failure.kind != FailureKind::Input => Err(failure.into()),
        // The queue refuses a name that is bad, or that has just become another's.
        _ => Ok(()),
    }
}
