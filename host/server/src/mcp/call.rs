//! One tool call: a run on the queue, and a further one each time that a pause is answered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use indexmap::IndexMap;
use osier::graph::Graph;
use osier::{Failure, FailureKind, Json, Runtime, Status, ThreadState};
use osier_runs::{CancelMode, RunHandle};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ElicitRequest, ElicitResult, InputRequest, InputRequests,
    InputRequiredResult, InputResponses,
};
use rmcp::{ErrorData, Peer, RoleServer};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OwnedRwLockReadGuard;

use super::arguments::{Answers, Intent};
use super::form::Form;
use super::question::Question;
use super::report::Reporter;
use super::{Mcp, result};
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::submit::PreparedRun;
use crate::users::Caller;

/// The entry in a run's metadata by which another server finds it, to cancel it.
const CALL_ID: &str = "mcp_call";
/// How often to look at a thread that another process is running.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct ToolCall {
    pub mcp: Arc<Mcp>,
    pub caller: Caller,
    pub runtime: Runtime,
    pub reporter: Reporter,
    pub elicitation: Elicitation,
    pub context: Option<Json>,
    /// Set if a request to cancel it may reach another server.
    pub id: Option<String>,
}

/// How the client's user can be asked.
pub enum Elicitation {
    Unavailable,
    /// The call returns forms, and the client repeats it with the replies.
    ByRetry,
    /// The server sends a request of its own during the call, as before the protocol of 2026-07-28.
    ByRequest(Peer<RoleServer>),
}

/// What a client hands back with its user's replies. It is not signed, since it grants nothing: each id is checked
/// against the thread, which the same client could name in its arguments.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestState {
    thread: String,
    /// The id of the question behind each form.
    questions: BTreeMap<String, String>,
}

/// What a run is given.
enum Command {
    Input(Json),
    Resume(Answers),
}

/// Where a thread stands after a run.
enum Outcome {
    Stopped(Box<ThreadState>),
    /// With the thread's name, if the run has left anything there.
    Failed(Option<String>, Failure),
}

/// What a user has made of some forms.
#[derive(Default)]
struct Replies {
    answers: Answers,
    /// Why a question was left open. The user is then not asked again in this call.
    left_open: Option<String>,
}

/// Cancels a run if the call that waits for it is dropped.
struct CancelOnDrop {
    app: Arc<App>,
    caller: Caller,
    run: Option<(Arc<dyn RunHandle>, OwnedRwLockReadGuard<()>)>,
}

impl ToolCall {
    /// Whatever a model could put right is a tool error. Only a broken exchange is an error of the protocol.
    pub async fn execute(
        mut self,
        request: CallToolRequestParams,
        arguments: Json,
    ) -> Result<CallToolResponse, ErrorData> {
        let CallToolRequestParams { input_responses, request_state, .. } = request;
        let response = match request_state {
            Some(state) => {
                let state = serde_json::from_str(&state)
                    .map_err(|_| ErrorData::invalid_params("`requestState` is not one that this server gave", None))?;
                self.retried(state, parse_replies(input_responses)).await
            }
            None => match Intent::parse(self.graph(), &arguments) {
                Ok(Intent::Start { thread, input }) => self.start(thread, input).await,
                Ok(Intent::Resume { thread, answers }) => self.resume(thread, answers).await,
                Err(error) => Err(error),
            },
        };
        Ok(response.unwrap_or_else(|error| result::error(error.detail).into()))
    }

    async fn start(&mut self, thread: Option<String>, input: Json) -> Result<CallToolResponse> {
        // New input would abandon the questions, which someone may be about to answer.
        if let Some(thread) = &thread
            && self.mcp.reads.thread(&self.caller, thread).await?.status == Status::Paused
        {
            let arguments = result::resume_arguments(self.graph(), thread);
            let problem = format!("the thread is paused, so it takes no new input; to go on, call with {arguments}");
            return Err(ApiError::conflict(problem));
        }
        let outcome = self.run(thread, Command::Input(input)).await?;
        self.conclude(outcome, None).await
    }

    async fn resume(&mut self, thread: String, answers: Answers) -> Result<CallToolResponse> {
        let state = self.settled_state(&thread).await?;
        let questions = Question::all_of(&state);
        let pending = Question::by_id(&questions);
        for (id, answer) in &answers {
            let Some(question) = pending.get(&**id) else {
                let arguments = result::resume_arguments(self.graph(), &thread);
                let advice = format!("to see where the thread stands, call with {arguments}");
                return Err(ApiError::invalid(format!("no pending question has the id `{id:.100}`; {advice}")));
            };
            if !question.is_for_model(self.mcp.model_answers) {
                return self.refuse(
                    &state,
                    &questions,
                    "No answer was taken, since this server leaves it to a person.",
                );
            }
            if question.is_breakpoint() && answer.text() != "true" {
                return self.refuse(&state, &questions, "The only answer to a breakpoint is true.");
            }
        }
        let outcome = match state.status {
            Status::Failed => self.run(Some(thread), Command::Resume(Answers::new())).await?,
            // Resuming a run that has only just begun elsewhere could pass the breakpoint that it stops at.
            Status::Running => Outcome::from(state),
            Status::Done | Status::Paused => self.answer(state, &questions, answers).await?,
        };
        self.conclude(outcome, None).await
    }

    /// A reply to a question that is no longer pending is dropped, so a request that is sent twice acts once.
    async fn retried(
        &mut self,
        asked: RequestState,
        mut given: IndexMap<String, ElicitResult>,
    ) -> Result<CallToolResponse> {
        let state = self.settled_state(&asked.thread).await?;
        let questions = Question::all_of(&state);
        let mut replies = Replies::default();
        let pending = Question::by_id(&questions);
        for (key, id) in &asked.questions {
            if let Some(question) = pending.get(&**id)
                && let Some(reply) = given.swap_remove(key)
            {
                replies.add(question, Form::new(question).read(reply));
            }
        }
        let outcome = self.answer(state, &questions, replies.answers).await?;
        self.conclude(outcome, replies.left_open).await
    }

    /// Has the user answer each pause for as long as that is possible, and says where the thread then stands.
    async fn conclude(&mut self, mut outcome: Outcome, mut left_open: Option<String>) -> Result<CallToolResponse> {
        loop {
            let state = match outcome {
                Outcome::Stopped(state) => *state,
                Outcome::Failed(thread, failure) => {
                    return Ok(result::failed(self.graph(), thread.as_deref(), &failure).into());
                }
            };
            let questions = Question::all_of(&state);
            if questions.is_empty() {
                return Ok(result::output(&state)?.into());
            }
            let peer = match &self.elicitation {
                Elicitation::ByRetry if left_open.is_none() => return Ok(forms(&state, &questions).into()),
                Elicitation::ByRequest(peer) if left_open.is_none() => peer,
                _ => return Ok(self.paused(&state, &questions, left_open.as_deref())?.into()),
            };
            // One at a time, so that each answer is on disk before the user is asked for the next.
            let form = Form::new(&questions[0]);
            let asked = self.mcp.app.closing.run_until_cancelled(peer.create_elicitation(form.request())).await;
            let mut replies = Replies::default();
            replies.add(
                &questions[0],
                match asked {
                    Some(Ok(reply)) => form.read(reply),
                    Some(Err(error)) => Err(format!("The user could not be asked: {error}.")),
                    None => Err("The server is stopping.".to_owned()),
                },
            );
            left_open = replies.left_open;
            // Someone else may have answered while the form was open.
            let state = self.settled_state(&state.thread).await?;
            let questions = Question::all_of(&state);
            replies.answers.retain(|id, _| questions.iter().any(|question| question.id == *id));
            outcome = self.answer(state, &questions, replies.answers).await?;
        }
    }

    /// Without answers, nothing runs.
    async fn answer(&mut self, state: ThreadState, questions: &[Question], answers: Answers) -> Result<Outcome> {
        if answers.is_empty() {
            return Ok(Outcome::from(state));
        }
        let answers = if questions.iter().any(Question::is_breakpoint) { Answers::new() } else { answers };
        self.run(Some(state.thread), Command::Resume(answers)).await
    }

    async fn run(&mut self, thread: Option<String>, command: Command) -> Result<Outcome> {
        let modes = self.reporter.modes();
        let request = self.run_request(command, &modes);
        let (app, caller) = (self.mcp.app.clone(), self.caller.clone());
        let in_progress = self.mcp.calls.clone().read_owned().await;
        // A task of its own, so that a call that is dropped while its run is being accepted still cancels it.
        let submitted = tokio::spawn(async move {
            // A model is told of an argument that the tool does not have.
            let prepared = PreparedRun::exact(&app, caller.user(), request).await?;
            let run = prepared.submit(&app, thread, !modes.is_empty()).await?.handle;
            Ok::<_, ApiError>((
                run.events(None),
                run.clone(),
                CancelOnDrop { app, caller, run: Some((run, in_progress)) },
            ))
        });
        let (events, handle, mut guard) = submitted.await.map_err(ApiError::internal)??;
        if let Some(mut events) = events {
            // A stream that falls behind only loses notifications.
            while let Some(Ok(held)) = events.next().await {
                self.reporter.report(held.event).await;
            }
        }
        let closed = handle.closed().await;
        guard.run = None;
        let run = handle.run().clone();
        if let Err(error) = closed {
            let arguments = result::resume_arguments(self.graph(), &run.thread);
            return Err(ApiError::internal(format!("{error}\nFor its result, call again with {arguments}.")));
        }
        self.mcp
            .reads
            .load(move |app| {
                let record = app.runs.records().get(&run.thread, &run.id)?;
                let outcome = record.ok_or_else(|| ApiError::conflict("the run was rolled back or deleted"))?.outcome;
                Ok(match (outcome.error, outcome.checkpoint) {
                    (Some(failure), checkpoint) => Outcome::Failed(checkpoint.map(|_| run.thread.clone()), failure),
                    (None, Some(checkpoint)) => app.graph(&run.graph)?.state_at(&run.thread, &checkpoint)?.into(),
                    (None, None) => app.graph(&run.graph)?.state(&run.thread)?.into(),
                })
            })
            .await
    }

    /// A run that had to wait for another would act on a state that its caller has not seen, so it is refused.
    fn run_request(&self, command: Command, modes: &[&str]) -> Json {
        let settings = json!({
            "assistant_id": self.graph().name, "multitask_strategy": "reject", "on_completion": "keep",
            "stream_mode": modes, "stream_subgraphs": true,
        });
        let mut request = Json::of(&settings).entries().unwrap_or_default();
        request.extend(match command {
            Command::Input(input) => Some(("input".to_owned(), input)),
            Command::Resume(answers) if answers.is_empty() => None,
            Command::Resume(answers) => Some(("command".to_owned(), Json::of(&IndexMap::from([("resume", answers)])))),
        });
        request.extend(self.context.clone().map(|context| ("context".to_owned(), context)));
        request.extend(self.id.as_ref().map(|id| ("metadata".to_owned(), Json::of(&json!({CALL_ID: id})))));
        Json::of(&request)
    }

    /// A thread's state once its runs have ended, in whichever process. Those are not this call's to cancel.
    async fn settled_state(&self, thread: &str) -> Result<ThreadState> {
        osier::catalog::check_name(thread)?;
        if !self.mcp.reads.may_use(&self.caller, thread).await? {
            return Err(ApiError::no_thread(thread));
        }
        if let Some(last) = self.mcp.app.runs.in_flight(thread).await?.last() {
            last.closed().await?;
        }
        while self.mcp.reads.thread(&self.caller, thread).await?.status == Status::Running
            && !self.mcp.app.closing.is_cancelled()
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let (runtime, caller, thread) = (self.runtime.latest(), self.caller.clone(), thread.to_owned());
        self.mcp
            .reads
            .load(move |app| {
                if app.thread(&caller, &thread)?.graph.as_ref() != Some(&runtime.graph().name) {
                    return Err(ApiError::conflict(format!("thread `{thread}` is not one of this tool's")));
                }
                Ok(runtime.state(&thread)?)
            })
            .await
    }

    fn paused(&self, state: &ThreadState, questions: &[Question], note: Option<&str>) -> Result<CallToolResult> {
        result::paused(state, questions, self.mcp.model_answers, note)
    }

    fn refuse(&self, state: &ThreadState, questions: &[Question], why: &str) -> Result<CallToolResponse> {
        let mut result = self.paused(state, questions, Some(why))?;
        result.is_error = Some(true);
        Ok(result.into())
    }

    fn graph(&self) -> &Graph {
        self.runtime.graph()
    }
}

/// Cancels the run of the call with this [id](ToolCall::id), which another server may be following.
pub async fn cancel_elsewhere(mcp: &Mcp, user: Option<&str>, id: String) -> Result<()> {
    for handle in mcp.app.runs.all_in_flight(user).await? {
        let run = handle.run().clone();
        let read_id = move |app: &App| {
            let record = app.runs.records().get(&run.thread, &run.id)?;
            Ok(record.and_then(|record| record.request.get("metadata")?.get(CALL_ID)?.string()))
        };
        if mcp.reads.load(read_id).await?.as_ref() == Some(&id) {
            handle.cancel(CancelMode::Stop).await?;
            break;
        }
    }
    Ok(())
}

/// A reply that is malformed counts as missing, so its form is sent again.
fn parse_replies(responses: Option<InputResponses>) -> IndexMap<String, ElicitResult> {
    let responses = responses.into_iter().flatten();
    responses.filter_map(|(key, reply)| Some((key, serde_json::from_value(reply).ok()?))).collect()
}

/// A form for each question, under the name of its node.
fn forms(state: &ThreadState, questions: &[Question]) -> InputRequiredResult {
    let mut requests = InputRequests::new();
    let mut asked = RequestState { thread: state.thread.clone(), questions: BTreeMap::new() };
    for question in questions {
        let is_free = !question.node.is_empty() && !requests.contains_key(&question.node);
        let key = if is_free { &question.node } else { &question.id };
        requests.insert(key.clone(), InputRequest::Elicitation(ElicitRequest::new(Form::new(question).request())));
        asked.questions.insert(key.clone(), question.id.clone());
    }
    InputRequiredResult::new(Some(requests), Some(Json::of(&asked).text().to_owned()))
}

impl From<ThreadState> for Outcome {
    fn from(mut state: ThreadState) -> Self {
        let cut_short = || FailureKind::Busy.because("the thread's run has not ended");
        match state.status {
            Status::Done | Status::Paused => Self::Stopped(Box::new(state)),
            Status::Failed | Status::Running => {
                Self::Failed(Some(state.thread), state.error.take().unwrap_or_else(cut_short))
            }
        }
    }
}

impl Replies {
    fn add(&mut self, question: &Question, reply: Result<Json, String>) {
        match reply {
            Ok(answer) => drop(self.answers.insert(question.id.clone(), answer)),
            Err(why) => self.left_open = Some(why),
        }
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        // A server that is stopping closes connections itself, which must not cancel their runs. Nor must the end of
        // a token.
        let is_cut_off = self.app.closing.is_cancelled() || self.caller.has_expired();
        let Some((run, in_progress)) = self.run.take().filter(|_| !is_cut_off) else { return };
        let runs = self.app.runs.clone();
        tokio::spawn(async move {
            if let Err(error) = runs.cancel(std::slice::from_ref(&run), CancelMode::Stop).await {
                tracing::warn!(run = run.run().id, %error, "a run whose MCP call has ended could not be cancelled");
            }
            drop(in_progress);
        });
    }
}
