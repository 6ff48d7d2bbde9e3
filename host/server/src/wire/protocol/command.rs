//! A command, the request for a run that it stands for, and its reply.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::json::present;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{ApiError, Result};
use crate::request::field::{Ignored, object};

/// What the protocol's channels are made from.
const STREAM_MODES: [&str; 7] = ["values", "updates", "messages-tuple", "tools", "custom", "tasks", "checkpoint-ids"];

#[derive(Deserialize, JsonSchema)]
pub struct ThreadCommand {
    /// The reply has the same.
    pub id: u64,
    /// `run.start` or `input.respond`.
    pub method: String,
    #[serde(default, deserialize_with = "object")]
    pub params: Option<Json>,
}

/// The parameters of `run.start`. Those that are JSON here are checked as the fields of a run.
#[derive(Deserialize, JsonSchema)]
pub struct RunStart {
    assistant_id: String,
    pub input: Option<Json>,
    config: Option<Json>,
    context: Option<Json>,
    metadata: Option<Json>,
    interrupt_before: Option<Json>,
    interrupt_after: Option<Json>,
    multitask_strategy: Option<Json>,
    /// The JavaScript SDK sends this, or both.
    #[serde(rename = "multitaskStrategy")]
    camel_case_strategy: Option<Json>,
    langsmith_tracer: Option<Json>,
}

/// The parameters of `input.respond`: one answer, or a list of `responses`.
#[derive(Deserialize, JsonSchema)]
pub struct InputRespond {
    interrupt_id: Option<String>,
    #[serde(default, deserialize_with = "present")]
    response: Option<Json>,
    responses: Option<Vec<InputResponse>>,
    update: Option<Json>,
    goto: Option<Json>,
    config: Option<Json>,
    context: Option<Json>,
    metadata: Option<Json>,
    // An id names its question wherever that is, and every resume is strict.
    #[serde(default, rename = "namespace")]
    _namespace: Ignored,
    #[serde(default, rename = "strict_resume")]
    _strict_resume: Ignored,
}

#[derive(Deserialize, JsonSchema)]
struct InputResponse {
    interrupt_id: String,
    response: Option<Json>,
    #[serde(default, rename = "namespace")]
    _namespace: Ignored,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum CommandReply {
    Success { id: u64, result: StartedRun, meta: CommandMeta },
    Error { id: u64, error: CommandErrorCode, message: String },
}

#[derive(Serialize, JsonSchema)]
pub struct StartedRun {
    pub run_id: String,
}

#[derive(Serialize, JsonSchema)]
pub struct CommandMeta {
    /// The events of the new run have a higher `seq`, and those that came before the command do not.
    pub applied_through_seq: i64,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommandErrorCode {
    InvalidArgument,
    UnknownCommand,
    NotSupported,
    NoSuchInterrupt,
}

impl RunStart {
    pub fn is_fork(&self) -> bool {
        let checkpoint = self.config.as_ref().and_then(|config| config.get("configurable")?.get("checkpoint_id"));
        checkpoint.is_some_and(|id| !id.is_null())
    }

    /// With `is_answer`, the input answers the thread's question.
    pub fn into_run(self, is_answer: bool) -> Json {
        let (input, command) =
            if is_answer { (None, Some(given([("resume", self.input)]))) } else { (self.input, None) };
        run_request(
            &self.assistant_id,
            [
                ("input", input),
                ("command", command),
                ("config", self.config),
                ("context", self.context),
                ("metadata", self.metadata),
                ("interrupt_before", self.interrupt_before),
                ("interrupt_after", self.interrupt_after),
                ("multitask_strategy", self.multitask_strategy.or(self.camel_case_strategy)),
                ("langsmith_tracer", self.langsmith_tracer),
                ("if_not_exists", Some(Json::of("create"))),
            ],
        )
    }
}

impl InputRespond {
    /// By the ids of their questions.
    pub fn answers(&self) -> Result<IndexMap<String, Json>> {
        let answer = |id: &String, response: &Option<Json>| (id.clone(), response.clone().unwrap_or_else(Json::null));
        match (&self.interrupt_id, self.responses.as_deref()) {
            (Some(id), None) => Ok(IndexMap::from([answer(id, &self.response)])),
            (None, Some(responses @ [_, ..])) => {
                let answers = IndexMap::from_iter(responses.iter().map(|it| answer(&it.interrupt_id, &it.response)));
                if answers.len() < responses.len() {
                    return Err(ApiError::invalid("`responses` has two answers with the same `interrupt_id`"));
                }
                Ok(answers)
            }
            _ => Err(ApiError::invalid("give either an `interrupt_id` and its `response`, or a list of `responses`")),
        }
    }

    pub fn has_context(&self) -> bool {
        let configurable = self.config.as_ref().and_then(|config| config.get("configurable")?.entries());
        self.context.is_some() || configurable.is_some_and(|entries| entries.keys().any(|name| name != "thread_id"))
    }

    pub fn into_run(self, assistant: &str, answers: &IndexMap<String, Json>) -> Json {
        let command = given([("resume", Some(Json::of(answers))), ("update", self.update), ("goto", self.goto)]);
        let fields = [
            ("command", Some(command)),
            ("config", self.config),
            ("context", self.context),
            ("metadata", self.metadata),
        ];
        run_request(assistant, fields)
    }
}

fn run_request<'a>(assistant: &str, fields: impl IntoIterator<Item = (&'a str, Option<Json>)>) -> Json {
    let common = [
        ("assistant_id", Some(Json::of(assistant))),
        ("stream_mode", Some(Json::of(&STREAM_MODES))),
        ("stream_subgraphs", Some(Json::of(&true))),
    ];
    given(common.into_iter().chain(fields))
}

/// An object of the fields that have a value.
fn given<'a>(fields: impl IntoIterator<Item = (&'a str, Option<Json>)>) -> Json {
    Json::of(&IndexMap::<_, _>::from_iter(fields.into_iter().filter_map(|(name, value)| Some((name, value?)))))
}
