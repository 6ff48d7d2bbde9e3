//! `chat`: one completion from an OpenAI-compatible endpoint, whose key the node never holds.

mod endpoint;
mod message;
mod reply;
mod request;
mod stored;
mod stream;

use std::sync::Arc;

use osier_graph::{Failure, FailureKind, Json, suggest};
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Reservation, Retention, TaskContext,
    request_digest,
};
use osier_sandbox::text::clip;
use osier_sandbox::{ChildWorker, ReadError};
use serde_json::json;

pub use self::endpoint::Endpoint;
use self::message::JsonObject;
use self::reply::Completion;
use self::request::ReplyFormat;
use self::stream::{StreamError, StreamObserver};
use crate::network::Network;
use crate::parse::bad_request;

const DEFAULT_MODEL: &str = "default";

pub struct Chat {
    pub network: Arc<Network>,
    pub worker: ChildWorker,
}

pub struct ChatPermit {
    endpoint: Endpoint,
    /// The body can be far larger than the node's request, because it includes the stored messages.
    _body_bytes: Reservation,
}

impl Capability for Chat {
    /// The body to send, whose `model` is still the graph's name for it.
    type Request = JsonObject;
    type Permit = ChatPermit;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.models");

    /// Stored messages are read here, so that the digest covers all that the model is sent.
    fn parse(&self, request: &Json, task: &TaskContext) -> Result<JsonObject, ReadError> {
        request::body(request, &|key, n| task.tail(key, n))
    }

    fn describe(&self, body: &JsonObject) -> CallInfo {
        let summary = match body.get("model").and_then(Json::string) {
            Some(name) => format!("chat with {name}"),
            None => "chat".to_owned(),
        };
        CallInfo { digest: request_digest("chat", body), effect: Effect::AwaitedRead, summary }
    }

    fn authorize(&self, body: &JsonObject, task: &TaskContext) -> Result<ChatPermit, Failure> {
        let models = &task.grants().models;
        let name = match (body.get("model"), models.first()) {
            (Some(name), _) => {
                name.string().ok_or_else(|| bad_request("chat", "`model` is the name of a `[models]` entry"))?
            }
            (None, Some((only, _))) if models.len() == 1 => only.clone(),
            (None, _) => DEFAULT_MODEL.to_owned(),
        };
        let Some(model) = models.get(&name) else {
            let advice = suggest(&name, models.keys().map(String::as_str));
            let denial = format!("the model `{}` is not granted in `allow.models`; {advice}", clip(&name, 100));
            return Err(FailureKind::Denied.because(denial));
        };
        let endpoint = Endpoint::new(&name, model, &task.grants().host_variables)?;
        let mut body_bytes = task.reservation();
        body_bytes.add(body.iter().map(|(name, value)| name.len() + value.text().len()).sum())?;
        task.charge_model_call()?;
        Ok(ChatPermit { endpoint, _body_bytes: body_bytes })
    }

    async fn perform(
        &self,
        mut body: JsonObject,
        permit: ChatPermit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let endpoint = &permit.endpoint;
        let format = ReplyFormat::of(&body);
        body.insert("model".into(), Json::of(&endpoint.model));
        body.insert("stream".into(), Json::of(&true));
        body.insert("stream_options".into(), json!({"include_usage": true}).into());
        let response = endpoint
            .post(&self.network, call.task(), serde_json::to_vec(&body).expect("the body is JSON").into())
            .await?;

        let observer =
            TaskObserver { call, unparsed: call.task().reservation().into(), kept: call.task().reservation().into() };
        let completion = match stream::read_response(response, call.task(), &endpoint.secrets, &observer).await {
            Ok(completion) => completion,
            Err(StreamError::Limit(failure)) => return Err(failure),
            Err(error) => return Err(endpoint.failure(&error.to_string())),
        };
        // The tokens were paid for, so they are counted even if the reply is then rejected.
        let usage = completion.usage;
        let value = match self.find_problem(&completion, &format, endpoint).await {
            Ok(None) => Ok(completion.into_message(&endpoint.secrets)),
            Ok(Some(problem)) => Err(endpoint.failure(&problem)),
            Err(failure) if failure.kind == FailureKind::Limit => return Err(failure),
            Err(failure) => Err(failure),
        };
        Ok(CallOutcome::Replied(CallReply { value, retention: Retention::Never, usage, pieces: Vec::new() }))
    }
}

impl Chat {
    /// Says why a finished reply is not the answer that was asked for, if it is not.
    async fn find_problem(
        &self,
        completion: &Completion,
        format: &ReplyFormat,
        endpoint: &Endpoint,
    ) -> Result<Option<String>, Failure> {
        if !completion.refusal.is_empty() {
            return Ok(Some(format!("declined to answer: {}", completion.refusal)));
        }
        if completion.has_tool_calls() || matches!(format, ReplyFormat::Text) {
            return Ok(None);
        }
        let content = endpoint.secrets.scrub(&completion.content);
        let reason = completion.finish_reason.as_deref().unwrap_or_default();
        let value = match Json::parse(&content) {
            // What is left of a cut reply can still be JSON: 12 is the start of 123.
            Ok(value) if matches!(reason, "stop" | "tool_calls") => value,
            _ => return Ok(Some(format!("was asked for JSON and gave none, ending with `{reason}`: {content}"))),
        };
        let ReplyFormat::Schema(schema) = format else { return Ok(None) };
        let violation = self.worker.check_schema(schema, &value).await?;
        Ok(violation.map(|violation| format!("gave a reply that misses the request's `schema`: {violation}")))
    }
}

/// Charges a stream to the calling task, and sends its tokens to the task's listeners.
struct TaskObserver<'a> {
    call: &'a CallContext,
    unparsed: parking_lot::Mutex<Reservation>,
    kept: parking_lot::Mutex<Reservation>,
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
        self.call.emit_token(token)
    }
}
