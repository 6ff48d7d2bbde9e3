//! One `chat` call, which may take several requests: to fall back on another model, to ask again for a reply that
//! misses its schema, or to go on with one that the provider paused.

use bytes::Bytes;
use osier_graph::log_targets::{FAILURE_MESSAGES, TROUBLE};
use osier_graph::message::ToolCallPiece;
use osier_graph::{Failure, Json};
use osier_sandbox::ChildWorker;
use osier_sandbox::capability::{CallContext, Reservation};
use osier_sandbox::text::clip;
use parking_lot::Mutex;

use super::api::{self, PAUSE_TURN, Query};
use super::endpoint::Endpoint;
use super::error::ModelError;
use super::json::{EditObject as _, JsonObject};
use super::quirks;
use super::reply::{Completion, TokenCounts};
use super::request::{ChatRequest, Settings};
use super::stream::{self, StreamError, StreamObserver};
use super::structured::{ReplyFormat, find_json};
use crate::model_span::ModelSpan;
use crate::network::Network;

/// How many times a paused reply is sent back before the node gets it as it is.
const MAX_CONTINUATIONS: usize = 8;

pub struct Exchange<'a> {
    pub network: &'a Network,
    pub worker: &'a ChildWorker,
    pub call: &'a CallContext,
    /// Over all of the requests, since the tokens of a rejected reply were paid for too.
    pub usage: Option<TokenCounts>,
}

enum ExchangeError {
    Model(ModelError),
    /// Nothing to do with the endpoint, such as a limit of the task's.
    Other(Failure),
}

/// Charges a stream to the calling task, and sends its tokens to the task's listeners.
struct TaskObserver<'a> {
    call: &'a CallContext,
    shows_tokens: bool,
    unparsed: Mutex<Reservation>,
    kept: Mutex<Reservation>,
}

impl Exchange<'_> {
    /// The message from the first of `endpoints` that is able to answer.
    pub async fn run(&mut self, request: &ChatRequest, endpoints: &[Endpoint]) -> Result<Json, Failure> {
        let mut earlier_failures = String::new();
        let mut endpoints = endpoints.iter().peekable();
        while let Some(endpoint) = endpoints.next() {
            match self.ask(request, endpoint).await {
                Ok(mut message) => {
                    if !earlier_failures.is_empty() {
                        message.set("model", &endpoint.name);
                    }
                    if let Some(usage) = &self.usage {
                        message.set("usage", usage);
                    }
                    let message = Json::of(&message);
                    self.call.finish_reply(message.clone())?;
                    return Ok(message);
                }
                Err(ExchangeError::Model(error)) if error.allows_fallback() && endpoints.peek().is_some() => {
                    let (graph, model, status) = (self.call.task().graph(), &endpoint.name, error.status);
                    tracing::warn!(target: TROUBLE, graph, model, status, "a model failed, so its fallback is asked");
                    tracing::warn!(target: FAILURE_MESSAGES, "{}; its fallback is asked instead", error.message);
                    earlier_failures += &format!("{}; then ", error.message);
                    self.call.end_reply()?;
                }
                Err(ExchangeError::Model(error)) => {
                    return Err(ModelError { message: earlier_failures + &error.message, ..error }.into());
                }
                Err(ExchangeError::Other(failure)) => return Err(failure),
            }
        }
        unreachable!("a permit has an endpoint, and the last one always returns")
    }

    /// Asks until the reply has the format that the request wants, or has been asked for enough.
    async fn ask(&mut self, request: &ChatRequest, endpoint: &Endpoint) -> Result<JsonObject, ExchangeError> {
        let settings = request.settings(&endpoint.options)?;
        let mut messages = request.messages.clone();
        let mut rejected_bytes = self.call.task().reservation();
        let mut retries = 0;
        loop {
            let mut completion = self.complete(&mut messages, &settings, endpoint).await?;
            if !completion.refusal.is_empty() {
                self.call.end_reply()?;
                return Err(endpoint.error("refusal", &format!("declined to answer: {}", completion.refusal)).into());
            }
            let Some(problem) = self.check_format(&mut completion, &settings.format, endpoint).await? else {
                return Ok(completion.message(&endpoint.id, &endpoint.credentials));
            };
            self.call.end_reply()?;
            // A reply that reached the cap or a filter would do so again.
            if retries == settings.schema_retries || !completion.is_whole() {
                return Err(endpoint.error("invalid_output", &problem).into());
            }
            retries += 1;
            self.call.task().charge_model_call()?;
            rejected_bytes.add(completion.content.len() + completion.reasoning.len())?;
            messages.push(completion.message(&endpoint.id, &endpoint.credentials));
            messages.push(settings.format.correction(&endpoint.credentials.scrub(&format!("the model {problem}"))));
        }
    }

    /// Says why a reply is not in `format`. If it is, its content becomes the JSON alone.
    async fn check_format(
        &self,
        completion: &mut Completion,
        format: &ReplyFormat,
        endpoint: &Endpoint,
    ) -> Result<Option<String>, Failure> {
        if completion.has_tool_calls() || matches!(format, ReplyFormat::Text) {
            return Ok(None);
        }
        let content = endpoint.credentials.scrub(&completion.content);
        // What is left of a cut reply can still be JSON: 12 is the start of 123.
        let Some((text, value)) = find_json(&content).filter(|_| completion.is_whole()) else {
            let reason = completion.finish_reason.as_deref().unwrap_or_default();
            let start = clip(&content, 500);
            return Ok(Some(format!("was asked for JSON and gave none, ending with `{reason}`: {start}")));
        };
        if let ReplyFormat::Schema(schema) = format
            && let Some(violation) = self.worker.check_schema(schema, &value).await?
        {
            return Ok(Some(format!("gave a reply that misses the request's `schema`: {violation}")));
        }
        completion.content = text.to_owned();
        Ok(None)
    }

    /// One reply. `messages` is as it was when this returns.
    async fn complete(
        &mut self,
        messages: &mut Vec<JsonObject>,
        settings: &Settings,
        endpoint: &Endpoint,
    ) -> Result<Completion, ExchangeError> {
        let task = self.call.task();
        let observer = TaskObserver {
            call: self.call,
            shows_tokens: settings.shows_tokens,
            unparsed: task.reservation().into(),
            kept: task.reservation().into(),
        };
        let given = messages.len();
        let mut completion = Completion::default();
        for continuations in 0.. {
            let span = ModelSpan::begin("chat", endpoint, Some(task));
            let response = self.post(messages, continuations > 0, settings, endpoint).await;
            let response = response.inspect_err(|error| span.failed(error.status))?;
            messages.truncate(given);
            let read = stream::read_response(response, task, endpoint, &observer, &mut completion).await;
            if let Some(usage) = completion.usage.take() {
                span.used(usage.into());
                *self.usage.get_or_insert_default() += usage;
            }
            read.inspect_err(|_| span.failed(None)).map_err(|error| ExchangeError::of_stream(error, endpoint))?;
            if completion.finish_reason.as_deref() != Some(PAUSE_TURN) || continuations == MAX_CONTINUATIONS {
                break;
            }
            task.charge_model_call()?;
            messages.push(completion.message(&endpoint.id, &endpoint.credentials));
            completion.finish_reason = None;
        }
        Ok(completion)
    }

    /// Posts the request, and again in another form if its refusal shows a quirk of the server.
    async fn post(
        &self,
        messages: &[JsonObject],
        is_continuation: bool,
        settings: &Settings,
        endpoint: &Endpoint,
    ) -> Result<reqwest::Response, ModelError> {
        let encode = |quirks: &quirks::Quirks| {
            let query = Query {
                endpoint_id: &endpoint.id,
                model: &endpoint.model,
                messages,
                tools: &settings.tools,
                format: &settings.format,
                fields: &settings.fields,
                caches_prompt: settings.caches_prompt,
                is_continuation,
                quirks,
            };
            Bytes::from(serde_json::to_vec(&api::encode(endpoint.api, &query)).expect("the body is JSON"))
        };
        let mut quirks = quirks::known(&endpoint.id);
        let mut body = encode(&quirks);
        loop {
            let error =
                match endpoint.post(self.network, Some(self.call.task()), endpoint.chat_url(), body.clone()).await {
                    Ok(response) => {
                        quirks::remember(&endpoint.id, &quirks);
                        return Ok(response);
                    }
                    Err(error) => error,
                };
            let Some(quirk) = quirks::shown_by(&error, &quirks) else { return Err(error) };
            quirks.insert(quirk);
            let refused = std::mem::replace(&mut body, encode(&quirks));
            if body == refused {
                return Err(error);
            }
        }
    }
}

impl ExchangeError {
    fn of_stream(error: StreamError, endpoint: &Endpoint) -> Self {
        let (code, is_outage) = match &error {
            StreamError::Limit(failure) => return Self::Other(failure.clone()),
            StreamError::Broken(_) | StreamError::Unfinished => ("broken_stream", true),
            StreamError::NoEvents | StreamError::Malformed(_) => ("malformed_reply", false),
            StreamError::Reported(reported) => (reported.code.as_deref().unwrap_or("broken_stream"), true),
        };
        Self::Model(ModelError { is_outage, ..endpoint.error(code, &error.to_string()) })
    }
}

impl From<ModelError> for ExchangeError {
    fn from(error: ModelError) -> Self {
        Self::Model(error)
    }
}

impl From<Failure> for ExchangeError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl StreamObserver for TaskObserver<'_> {
    fn received(&self, bytes: usize) -> Result<(), Failure> {
        self.unparsed.lock().add(bytes)
    }

    fn parsed_event(&self, kept_bytes: usize) -> Result<(), Failure> {
        self.unparsed.lock().clear();
        self.kept.lock().add(kept_bytes)
    }

    fn token(&self, token: String) -> Result<(), Failure> {
        if self.shows_tokens { self.call.emit_token(token) } else { Ok(()) }
    }

    fn tool_call(&self, piece: ToolCallPiece) -> Result<(), Failure> {
        if self.shows_tokens { self.call.emit_tool_call(piece) } else { Ok(()) }
    }
}
