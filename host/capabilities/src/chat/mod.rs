//! `chat`: one reply from a model, whose key the node never holds.
//!
//! A request goes from `request` through `conversation`, which makes its messages valid, to the encoder of its `api`.
//! The reply comes back through `stream` and that API's decoder into a `reply`. `exchange` drives both.

mod api;
mod call_stream;
mod content;
mod conversation;
mod endpoint;
mod error;
mod exchange;
mod json;
mod message;
mod provider_data;
mod quirks;
mod rate_limit;
mod reply;
mod request;
mod stored;
mod stream;
mod structured;

use std::sync::Arc;

use osier_graph::{Failure, FailureKind, Json, suggest};
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Reservation, Retention, TaskContext,
};
use osier_sandbox::text::clip;
use osier_sandbox::{ChildWorker, ReadError};

pub use self::endpoint::Endpoint;
use self::exchange::Exchange;
use self::request::ChatRequest;
use crate::network::Network;
use crate::parse::bad_request;

const DEFAULT_MODEL: &str = "default";

pub struct Chat {
    pub network: Arc<Network>,
    pub worker: ChildWorker,
}

pub struct ChatPermit {
    /// The model's, and then those of its fallbacks.
    endpoints: Vec<Endpoint>,
    /// The body can be far larger than the node's request, because it includes the stored messages.
    _body_bytes: Reservation,
}

impl Capability for Chat {
    type Request = ChatRequest;
    type Permit = ChatPermit;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.models");
    const CONNECTS: bool = true;

    /// Stored messages are read here, so that the digest covers all that the model is sent.
    fn parse(&self, request: &Json, task: &TaskContext) -> Result<ChatRequest, ReadError> {
        ChatRequest::parse(request, &|key, n| task.tail(key, n))
    }

    fn describe(&self, request: &ChatRequest) -> CallInfo {
        let summary = match request.model.as_ref().and_then(Json::string) {
            Some(name) => format!("chat with {name}"),
            None => "chat".to_owned(),
        };
        CallInfo { digest: request.digest, effect: Effect::AwaitedRead, summary }
    }

    fn authorize(&self, request: &ChatRequest, task: &TaskContext) -> Result<ChatPermit, Failure> {
        let models = &task.grants().models;
        let name = match (&request.model, models.first()) {
            (Some(name), _) => {
                name.string().ok_or_else(|| bad_request("chat", "`model` is the name of a `[models]` entry"))?
            }
            (None, Some((only, _))) if models.len() == 1 => only.clone(),
            (None, _) => DEFAULT_MODEL.to_owned(),
        };
        let Some(model) = models.get(&name) else {
            let advice = suggest(&name, models.keys().map(String::as_str));
            let denial = format!("the model `{}` is not granted in `allow.models`; {advice}", clip(&name, 100));
            return Err(FailureKind::Denied.because(denial).under("allow.models"));
        };
        let mut endpoints = Vec::new();
        for (name, asked) in std::iter::once((&name, model)).chain(&model.fallback) {
            let endpoint = Endpoint::new(name, asked, &task.grants().host_variables)?;
            endpoints.push(if endpoints.len() < model.fallback.len() { endpoint.before_fallback() } else { endpoint });
        }
        let mut body_bytes = task.reservation();
        body_bytes.add(request.bytes())?;
        body_bytes.add_in_flight(request.conversion_bytes())?;
        task.charge_model_call()?;
        Ok(ChatPermit { endpoints, _body_bytes: body_bytes })
    }

    async fn perform(
        &self,
        request: ChatRequest,
        permit: ChatPermit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let mut exchange = Exchange { network: &self.network, worker: &self.worker, call, usage: None };
        let value = match exchange.run(&request, &permit.endpoints).await {
            Err(failure) if failure.kind != FailureKind::Node => return Err(failure),
            value => value,
        };
        let usage = exchange.usage.map(Into::into);
        Ok(CallOutcome::Replied(CallReply { usage, ..CallReply::of(value, Retention::Never) }))
    }
}
