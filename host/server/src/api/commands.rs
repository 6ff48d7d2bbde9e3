//! The commands of `threads.stream`, each of which starts an ordinary run.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use osier::Json;

use super::Shared;
use super::runs::submit;
use crate::app::App;
use crate::assistants;
use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::request::{self, JsonBody};
use crate::users::Caller;
use crate::wire::Reply;
use crate::wire::protocol::command::{
    CommandErrorCode, CommandMeta, CommandReply, InputRespond, RunStart, StartedRun, ThreadCommand,
};
use crate::wire::protocol::last_seq;

/// The protocol's other commands, and what does their work.
const UNSUPPORTED: [(&str, &str); 8] = [
    ("state.get", "GET /threads/ID/state"),
    ("state.listCheckpoints", "POST /threads/ID/history"),
    ("state.fork", "`run.start` with `config.configurable.checkpoint_id`"),
    ("input.inject", "`run.start` with a `multitask_strategy`"),
    ("agent.getTree", "the `lifecycle` channel"),
    ("subscription.subscribe", "POST /threads/ID/stream/events"),
    ("subscription.unsubscribe", "POST /threads/ID/stream/events"),
    ("subscription.reconnect", "POST /threads/ID/stream/events"),
];

struct CommandError {
    code: CommandErrorCode,
    cause: ApiError,
}

pub async fn perform(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    Path(thread): Path<String>,
    JsonBody(command): JsonBody<ThreadCommand>,
) -> Result<Reply<CommandReply>> {
    let id = command.id;
    match start_run(&app, &reads, &caller, thread, command).await {
        Ok((result, meta)) => Ok(Reply(CommandReply::Success { id, result, meta })),
        // Clients try again only after an HTTP error.
        Err(CommandError { cause, .. })
            if cause.status.is_server_error() || cause.status == StatusCode::TOO_MANY_REQUESTS =>
        {
            Err(cause)
        }
        Err(CommandError { code, cause }) => Ok(Reply(CommandReply::Error { id, error: code, message: cause.detail })),
    }
}

async fn start_run(
    app: &App,
    reads: &Reads,
    caller: &Caller,
    thread: String,
    ThreadCommand { method, params, .. }: ThreadCommand,
) -> Result<(StartedRun, CommandMeta), CommandError> {
    let params = params.unwrap_or_else(Json::empty_object);
    let body = match method.as_str() {
        "run.start" => {
            let start: RunStart = request::parse(&params)?;
            let is_answer = is_answer(reads, caller, &thread, &start).await?;
            start.into_run(is_answer)
        }
        "input.respond" => respond(reads, caller, &thread, request::parse(&params)?).await?,
        _ => return Err(CommandError::of_method(&method)),
    };
    let meta =
        CommandMeta { applied_through_seq: last_seq(app.runs.last_serial(&thread).await.map_err(ApiError::from)?) };
    let handle = submit(app, caller, Some(Path(thread)), body, true).await?.handle;
    handle.accepted().await.map_err(ApiError::from)?;
    Ok((StartedRun { run_id: handle.run().id.clone() }, meta))
}

/// The protocol takes any input to a paused thread as its answer. One that writes the state is a new turn here, so that
/// the next message of a chat never counts as an approval.
async fn is_answer(reads: &Reads, caller: &Caller, thread: &str, start: &RunStart) -> Result<bool> {
    let Some(input) = start.input.clone().filter(|_| !start.is_fork()) else { return Ok(false) };
    let (caller, thread) = (caller.clone(), thread.to_owned());
    reads
        .load(move |app| {
            let summary = match app.thread(&caller, &thread) {
                Err(error) if error.status == StatusCode::NOT_FOUND => return Ok(false),
                found => found?,
            };
            let Some(runtime) = app.graph_of(&summary)?.filter(|_| !summary.interrupts.is_empty()) else {
                return Ok(false);
            };
            Ok(!request::is_meant_for_state(runtime.graph(), &input))
        })
        .await
}

/// The request for a run that gives these answers.
///
/// The thread keeps its context. A new one goes over the settings of the assistant that the thread last ran.
async fn respond(reads: &Reads, caller: &Caller, thread: &str, respond: InputRespond) -> Result<Json, CommandError> {
    let answers = respond.answers()?;
    let (caller, name, has_context) = (caller.clone(), thread.to_owned(), respond.has_context());
    let (asked, assistant) = reads
        .load(move |app| {
            let summary = app.thread(&caller, &name)?;
            let records = app.runs.records();
            let latest = records.latest_begun(&name)?.and_then(|record| record.request.get("assistant_id")?.string());
            let latest = latest.filter(|id| has_context && assistants::load(app, caller.user(), id).is_ok());
            Ok((summary.interrupts, latest.or(summary.graph).unwrap_or_default()))
        })
        .await?;
    if let Some(id) = answers.keys().find(|id| !asked.iter().any(|question| question.id == **id)) {
        let problem = format!("thread `{thread:.300}` has no open question `{id:.100}`; it may have been answered");
        return Err(CommandError { code: CommandErrorCode::NoSuchInterrupt, cause: ApiError::invalid(problem) });
    }
    Ok(respond.into_run(&assistant, &answers))
}

impl CommandError {
    fn of_method(method: &str) -> Self {
        let (code, problem) = match UNSUPPORTED.iter().find(|(name, _)| *name == method) {
            Some((_, other)) => {
                (CommandErrorCode::NotSupported, format!("Osier does not support `{method}`; use {other}"))
            }
            None => (
                CommandErrorCode::UnknownCommand,
                format!("there is no command `{method:.100}`; use `run.start` or `input.respond`"),
            ),
        };
        Self { code, cause: ApiError::invalid(problem) }
    }
}

impl From<ApiError> for CommandError {
    fn from(cause: ApiError) -> Self {
        Self { code: CommandErrorCode::InvalidArgument, cause }
    }
}
