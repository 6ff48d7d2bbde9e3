//! `embed`: a vector for each of some texts, from a model of the node's `allow.models`.
//!
//! A model's `fallback` is never used, since the vectors of two models cannot be compared.

mod client;
mod index;

use std::num::NonZeroUsize;
use std::sync::Arc;

use osier_graph::{Failure, FailureKind, Json, JsonType, suggest};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};
use osier_sandbox::text::clip;
use serde::{Deserialize, Serialize};

use self::client::{Embedded, EmbeddingClient};
pub use self::index::{IndexEndpoint, MemoryEmbedder};
use crate::chat::Endpoint;
use crate::network::Network;
use crate::parse::{bad_request, parse_request};

const MAX_TEXTS: usize = 2_048;

pub struct Embed {
    pub network: Arc<Network>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object with an `input`")]
pub struct EmbedRequest {
    /// A text, or a list of them.
    input: Json,
    model: Option<String>,
    dimensions: Option<NonZeroUsize>,
}

impl EmbedRequest {
    fn texts(&self) -> Result<Vec<String>, String> {
        let texts = match self.input.string() {
            Some(text) => vec![text],
            None => self.input.to::<Vec<String>>().map_err(|_| "`input` is a text, or a list of texts")?,
        };
        if texts.len() > MAX_TEXTS {
            return Err(format!("one call embeds at most {MAX_TEXTS} texts"));
        }
        if texts.iter().any(String::is_empty) {
            return Err("a text is empty".to_owned());
        }
        Ok(texts)
    }
}

impl Capability for Embed {
    type Request = EmbedRequest;
    type Permit = (Endpoint, Vec<String>);

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.models");
    const CONNECTS: bool = true;

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<EmbedRequest, ReadError> {
        Ok(parse_request("embed", request)?)
    }

    fn describe(&self, request: &EmbedRequest) -> CallInfo {
        let summary = match &request.model {
            Some(name) => format!("embed with {name}"),
            None => "embed".to_owned(),
        };
        CallInfo { digest: request_digest("embed", request), effect: Effect::AwaitedRead, summary }
    }

    fn authorize(&self, request: &EmbedRequest, task: &TaskContext) -> Result<Self::Permit, Failure> {
        let texts = request.texts().map_err(|why| bad_request("embed", &why))?;
        let grants = task.grants();
        let name = match (&request.model, grants.models.first(), &grants.memory_index) {
            (Some(name), _, _) => name,
            (None, Some((only, _)), _) if grants.models.len() == 1 => only,
            (None, _, Some(index)) => &index.model_name,
            (None, _, None) => "default",
        };
        let Some(model) = grants.models.get(name) else {
            let advice = suggest(name, grants.models.keys().map(String::as_str));
            let denial = format!("the model `{}` is not granted in `allow.models`; {advice}", clip(name, 100));
            return Err(FailureKind::Denied.because(denial).under("allow.models"));
        };
        let endpoint = Endpoint::new(name, model, &grants.host_variables)?;
        task.charge_model_call()?;
        Ok((endpoint, texts))
    }

    async fn perform(
        &self,
        request: EmbedRequest,
        (endpoint, texts): Self::Permit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let client = EmbeddingClient { network: &self.network, endpoint: &endpoint, task: Some(call.task()) };
        let Embedded { vectors, usage } = client.embed(&texts, request.dimensions.map(Into::into)).await?;
        let reply =
            if request.input.kind() == JsonType::String { Json::of(&vectors.first()) } else { Json::of(&vectors) };
        // Endpoints vary in the last digits, so a retry that had new vectors would repeat a write that holds them.
        Ok(CallOutcome::Replied(CallReply { usage, ..CallReply::new(reply, Retention::BeforeEffect) }))
    }
}
