//! Making one granted call, through any questions of the server's, and deciding what the journal keeps of it.
//!
//! A server asks in one of two ways. From protocol version 2026-07-28, the call *returns* its questions, and the client
//! sends it again with the answers, from any process. Before that, the call stays *open*, and only the process that
//! sent it can answer. If that one has gone, or the server refuses the state that it returned, the call is *cut off*:
//! the tool must run again from its start, which counts as a lost outcome.

use std::sync::Arc;
use std::time::Duration;

use osier_graph::log_targets::{FAILURE_MESSAGES, TROUBLE};
use osier_graph::{FailureKind, Json};
use osier_sandbox::capability::{CallContext, CallOutcome, CallReply, Retention, Unanswered};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ElicitResult, ElicitationAction, ErrorCode, InputRequest,
    InputRequiredResult, ServerResult,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::CallRequest;
use super::connection::{CallEvent, OpenCall};
use super::elicitation;
use super::error::{McpError, McpErrorKind};
use super::grant::GrantedServer;
use super::parked::ParkedCalls;
use super::pool::Pool;
use super::routing::ServerQuestion;

/// The most questions in one call, and the most times in a row that it may return with none.
const MAX_ROUNDS: usize = 100;
/// The wait before a call that returned with no question is sent again.
const POLL_DELAY: Duration = Duration::from_millis(50);

pub struct CallPermit {
    pub server: GrantedServer,
    /// Whether the graph file says that the tool is safe or idempotent.
    pub may_repeat: bool,
    /// Whether the call is still open in this process, and waits for the last of `answers`.
    pub is_parked: bool,
    pub progress: Progress,
    /// One for each question in `progress`.
    pub answers: Vec<ElicitResult>,
}

/// What the journal keeps of a call that paused. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// Every question so far.
    pub asked: Vec<Json>,
    pub stop: Option<Stop>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The call was open, and waited for the answer to the last question.
    Open,
    /// The request `id` returned questions, and `state` to be sent back with their answers. `keys` has the server's key
    /// for each, and its index among those asked.
    Returned { id: i64, keys: Vec<(String, usize)>, state: Option<String> },
}

pub struct Exchange<'a> {
    pub pool: &'a Pool,
    pub parked: &'a Arc<ParkedCalls>,
    pub request: CallRequest,
    pub permit: CallPermit,
    pub call: &'a CallContext,
    /// After the tool has started again, the earlier questions that it has not yet repeated, by index.
    pub unused_answers: Vec<usize>,
}

/// Why a call has no result.
enum Interruption {
    Paused(Unanswered),
    /// The server no longer takes the state that it returned before a pause.
    CutOff,
    Failed(McpError),
}

impl From<McpError> for Interruption {
    fn from(error: McpError) -> Self {
        Self::Failed(error)
    }
}

impl CallPermit {
    /// The reply to a call that was cut off at a question which a person then declined, and so has no reason to run again.
    pub fn reply_if_declined(&self) -> Option<CallReply> {
        self.answers.last().filter(|answer| answer.action != ElicitationAction::Accept)?;
        let message = "A person declined the tool's question. The call had been cut off there, and was not run again.";
        Some(CallReply::failed(FailureKind::Denied.because(message), Retention::Always))
    }
}

impl Exchange<'_> {
    pub async fn run(mut self) -> CallOutcome {
        let mut outcome = self.until_result().await;
        if self.permit.may_repeat && matches!(&outcome, Err(Interruption::Failed(it)) if it.kind == McpErrorKind::Lost)
        {
            outcome = self.until_result().await;
        }
        let after_an_answer = if self.request.is_safe { Retention::Never } else { Retention::Always };
        let error = match outcome {
            // A task that has passed its journal's limit still waits for its other calls, whose replies must not pile up.
            Ok(result) => {
                return CallOutcome::Replied(match self.call.check_journal_size() {
                    Ok(()) => CallReply::new(result, after_an_answer),
                    Err(limit) => CallReply::failed(limit, after_an_answer),
                });
            }
            Err(Interruption::Paused(question)) => return CallOutcome::Paused(question),
            Err(Interruption::CutOff) => {
                self.save_progress(false);
                self.request.was_cut_off = true;
                let unknown = || CallOutcome::UnknownAs(self.request.description());
                return self.permit.reply_if_declined().map_or_else(unknown, CallOutcome::Replied);
            }
            Err(Interruption::Failed(error)) => error,
        };
        let failure = |what: &str| self.permit.server.failure(&format!("{what} `{:.200}`", self.request.tool), &error);
        CallOutcome::Replied(match error.kind {
            McpErrorKind::Unsent | McpErrorKind::Denied => {
                CallReply::failed(failure("could not run"), Retention::Never)
            }
            McpErrorKind::Answered => CallReply::failed(failure("failed to run"), after_an_answer),
            McpErrorKind::Lost | McpErrorKind::TimedOut => {
                let failure = failure("gave no result for");
                if !self.permit.may_repeat {
                    let graph = self.call.task().graph();
                    tracing::warn!(target: TROUBLE, graph, "an MCP server gave no result, so a task pauses");
                    tracing::warn!(target: FAILURE_MESSAGES, "{}", failure.message);
                    return CallOutcome::Unknown;
                }
                CallReply::failed(failure, Retention::Never)
            }
        })
    }

    async fn until_result(&mut self) -> Result<Json, Interruption> {
        for round in 0..MAX_ROUNDS {
            let goes_on_from_state = matches!(self.permit.progress.stop, Some(Stop::Returned { state: Some(_), .. }));
            let (id, result) = match self.send_once(round).await {
                // A state may expire, or be sealed with a key that was lost when the server's process ended.
                Err(Interruption::Failed(McpError { code: Some(ErrorCode::INVALID_PARAMS), .. }))
                    if round == 0 && goes_on_from_state =>
                {
                    self.permit.progress.stop = None;
                    if self.permit.may_repeat {
                        continue;
                    }
                    return Err(Interruption::CutOff);
                }
                // The server has acted on the earlier rounds, so a retry of the task must not start the call again.
                Err(Interruption::Failed(error)) if round > 0 && error.kind == McpErrorKind::Unsent => {
                    return Err(McpErrorKind::Answered.because(error).into());
                }
                sent => sent?,
            };
            let result = match result {
                ServerResult::InputRequiredResult(required) => {
                    self.answer_returned(id, required).await?;
                    continue;
                }
                ServerResult::CallToolResult(result) => result,
                ServerResult::EmptyResult(_) => CallToolResult::success(Vec::new()),
                _ => return Err(McpErrorKind::Answered.because("its reply is not a tool's result").into()),
            };
            let mut reply = json!({"content": result.content});
            if let Some(structured) = result.structured_content {
                reply["structuredContent"] = structured;
            }
            if result.is_error == Some(true) {
                reply["isError"] = true.into();
            }
            return Ok(self.permit.server.scrubbed(&reply)?);
        }
        Err(too_many_rounds().into())
    }

    /// Sends the call, or goes on with it if it is parked, and answers what it asks while it is open.
    ///
    /// Returns the request's id with its result.
    async fn send_once(&mut self, round: usize) -> Result<(i64, ServerResult), Interruption> {
        let settings = self.permit.server.settings.clone();
        if self.permit.progress.stop.take_if(|stop| matches!(stop, Stop::Open)).is_some() {
            // From here on, the tool may be past its question.
            self.save_progress(false);
            self.call.flush().await.map_err(|failure| McpErrorKind::Unsent.because(failure.message))?;
        }
        let parked = if std::mem::take(&mut self.permit.is_parked) {
            let parked = self.parked.take(&self.call.idempotency_key());
            Some(parked.ok_or_else(|| McpErrorKind::Lost.because("it stopped waiting for the answer"))?)
        } else {
            None
        };
        let connection = match &parked {
            Some((open, _)) => open.connection.clone(),
            None => self.pool.connection(&self.permit.server).await.map_err(McpError::before_the_call)?,
        };
        let _turn = if settings.parallel { None } else { Some(connection.turn.lock().await) };
        let mut open = match parked {
            Some((open, question)) => {
                open.reply_bytes.count_against(self.call.task());
                if let Some(answer) = self.permit.answers.last() {
                    reply(question, answer.clone());
                }
                open
            }
            None => {
                connection.prepare_to_call(&self.permit.server).await.map_err(McpError::before_the_call)?;
                if let (0, Some(Stop::Returned { id, .. })) = (round, &self.permit.progress.stop) {
                    // The protocol requires a new id, and each process numbers its requests from the start.
                    connection.avoid_id(*id, settings.timeout).await.map_err(McpError::before_the_call)?;
                }
                if self.permit.progress.stop.is_none() {
                    self.unused_answers = Vec::from_iter(0..self.permit.answers.len());
                }
                connection.send(self.params(), self.call.task()).await?
            }
        };
        loop {
            match open.next_event(settings.timeout).await? {
                CallEvent::Result(result) => return Ok((open.id, *result)),
                CallEvent::Question(question) => open = self.answer_open(open, *question)?,
            }
        }
    }

    fn params(&self) -> CallToolRequestParams {
        let mut params = CallToolRequestParams::new(self.request.tool.clone());
        params.arguments = Some(self.request.arguments.clone().unwrap_or_default());
        if let Some(Stop::Returned { keys, state, .. }) = &self.permit.progress.stop {
            let answers =
                keys.iter().filter_map(|(key, index)| Some((key.clone(), json!(self.permit.answers.get(*index)?))));
            params.input_responses = (!keys.is_empty()).then(|| answers.collect());
            params.request_state = state.clone();
        }
        params
    }

    /// Answers a question of an open call, and gives the call back. With no answer, it parks the call.
    fn answer_open(&mut self, open: OpenCall, asked: ServerQuestion) -> Result<OpenCall, Interruption> {
        // The call is cancelled while the tool is at work, so nobody knows how far that came.
        let cut_off = |error: McpError| McpErrorKind::Lost.because(error);
        let question =
            elicitation::question(&self.permit.server, &self.request.tool, &asked.params).map_err(cut_off)?;
        let index = self.index_of(question.clone()).map_err(cut_off)?;
        if let Some(answer) = self.permit.answers.get(index) {
            reply(asked, answer.clone());
            return Ok(open);
        }
        match elicitation::ask(self.call.questions(), &question) {
            Ok(answer) => {
                self.permit.answers.push(answer.clone());
                reply(asked, answer);
                Ok(open)
            }
            Err(unanswered) => {
                self.permit.progress.stop = Some(Stop::Open);
                self.save_progress(false);
                self.parked.park(self.call.idempotency_key(), open, asked);
                Err(Interruption::Paused(unanswered))
            }
        }
    }

    /// Gets the answers to the questions that a call returned.
    async fn answer_returned(&mut self, id: i64, required: InputRequiredResult) -> Result<(), Interruption> {
        let mut keys = Vec::new();
        for (key, request) in required.input_requests.unwrap_or_default() {
            let InputRequest::Elicitation(request) = request else {
                return Err(McpErrorKind::Answered
                    .because("it asked for sampling or roots, which Osier does not offer")
                    .into());
            };
            let question = elicitation::question(&self.permit.server, &self.request.tool, &request.params)?;
            keys.push((self.permit.server.secrets.scrub(&key), self.index_of(question)?));
        }
        if keys.is_empty() {
            tokio::time::sleep(POLL_DELAY).await;
        }
        // It is stored, so not even this may hold a secret.
        let state = required.request_state.map(|state| self.permit.server.secrets.scrub(&state));
        self.permit.progress.stop = Some(Stop::Returned { id, keys, state });
        while let Some(question) = self.permit.progress.asked.get(self.permit.answers.len()) {
            let answer = elicitation::ask(self.call.questions(), question).map_err(|unanswered| {
                self.save_progress(true);
                Interruption::Paused(unanswered)
            })?;
            self.permit.answers.push(answer);
        }
        Ok(())
    }

    /// The index of the earlier question that this one repeats, or else that at which it is added.
    fn index_of(&mut self, question: Json) -> Result<usize, McpError> {
        let repeated = self.unused_answers.iter().position(|index| self.permit.progress.asked[*index] == question);
        if let Some(place) = repeated {
            return Ok(self.unused_answers.remove(place));
        }
        if self.permit.progress.asked.len() == MAX_ROUNDS {
            return Err(too_many_rounds());
        }
        self.permit.progress.asked.push(question);
        Ok(self.permit.progress.asked.len() - 1)
    }

    fn save_progress(&self, is_settled: bool) {
        self.call.questions().save_progress(Json::of(&self.permit.progress), is_settled);
    }
}

fn reply(question: ServerQuestion, answer: ElicitResult) {
    // If the server has just given the question up, the call's result says so.
    _ = question.reply.send(Ok(answer));
}

fn too_many_rounds() -> McpError {
    McpErrorKind::Answered.because(format_args!("it asked for input more than {MAX_ROUNDS} times"))
}
