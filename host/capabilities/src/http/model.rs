//! Requests that a vendor's SDK makes to a model in `allow.models`.
//!
//! The grant covers asking that one model for a completion or an embedding, and nothing else at its provider.

use http::header::AUTHORIZATION;
use http::{HeaderValue, Method};
use indexmap::IndexMap;
use osier_graph::{Failure, Grants, ModelApi, Usage};
use osier_sandbox::capability::TaskContext;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::grant::{self, HttpPermit};
use super::request::HttpRequest;
use crate::chat::Endpoint;
use crate::model_span::ModelSpan;
use crate::network::Reach;

/// The paths below a model's `url` that the grant covers. Anthropic's SDKs add the `v1` themselves.
const PATHS: [&str; 6] =
    ["/chat/completions", "/completions", "/embeddings", "/responses", "/messages", "/v1/messages"];
/// The headers in which SDKs send a key, other than `Authorization`.
const KEY_HEADERS: [&str; 2] = ["x-api-key", "api-key"];
/// With these, some servers would take the request for another one.
const REROUTING_HEADERS: [&str; 5] =
    ["x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"];

/// The graph's name for the granted model that `request` asks, if it is such a request.
pub fn granted_model(request: &HttpRequest, grants: &Grants) -> Option<String> {
    if request.method != Method::POST {
        return None;
    }
    let mut asked = None;
    for (name, model) in &grants.models {
        // A model whose settings do not expand covers nothing, and `osier check` says why.
        let Ok(endpoint) = Endpoint::new(name, model, &grants.host_variables) else { continue };
        let path = request.url.path().strip_prefix(endpoint.base_path());
        if request.url.origin() == endpoint.url.origin()
            && path.is_some_and(|path| PATHS.contains(&path))
            && asked.get_or_insert_with(|| asked_model(request)).as_ref() == Some(&endpoint.model)
        {
            return Some(name.clone());
        }
    }
    None
}

/// `None` unless every server would read the same one model from the request.
fn asked_model(request: &HttpRequest) -> Option<String> {
    #[derive(Deserialize)]
    struct Body {
        model: String,
        #[serde(flatten)]
        others: IndexMap<String, IgnoredAny>,
    }
    let body: Body = serde_json::from_slice(&request.body).ok()?;
    let names_model = |name: &str| name.eq_ignore_ascii_case("model") || name.eq_ignore_ascii_case("models");
    let has_another = body.others.keys().any(|name| names_model(name))
        || request.url.query_pairs().any(|(name, _)| names_model(&name))
        || REROUTING_HEADERS.iter().any(|name| request.headers.contains_key(*name));
    (!has_another).then_some(body.model)
}

/// Sends the model's key in whichever header the SDK chose, with its `headers` and what any HTTP grant for the same URL adds.
pub fn authorize(name: &str, request: &HttpRequest, grants: &Grants) -> Result<HttpPermit, Failure> {
    let endpoint = Endpoint::new(name, &grants.models[name], &grants.host_variables)?;
    let mut headers = endpoint.headers;
    if let Some(header) = KEY_HEADERS.into_iter().find(|header| request.headers.contains_key(*header))
        && let Some(key) = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
    {
        let mut key = HeaderValue::from_bytes(key).expect("it is part of a header");
        key.set_sensitive(true);
        headers.remove(AUTHORIZATION);
        headers.entry(header).or_insert(key);
    } else if endpoint.api == ModelApi::Anthropic
        && request.headers.contains_key(AUTHORIZATION)
        && !headers.contains_key(AUTHORIZATION)
        && let Some(key) = headers.remove("x-api-key")
    {
        let mut bearer = HeaderValue::from_bytes(&[b"Bearer ", key.as_bytes()].concat()).expect("the key was a header");
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);
    }
    // The operator chose this URL in the graph file, so it may be a private address.
    let mut permit = HttpPermit {
        headers,
        secrets: endpoint.secrets,
        reach: Reach::Any,
        idempotent: false,
        placeholders: Default::default(),
    };
    if grant::is_granted(grants, &request.url) {
        let granted = grant::authorize(grants, &request.url)?;
        permit.headers.extend(granted.headers);
        permit.secrets.extend(granted.secrets);
        permit.placeholders = granted.placeholders.without_body();
    }
    Ok(permit)
}

/// The model's `rate_limit` covers these requests too.
pub async fn wait_for_rate_limit(name: &str, grants: &Grants) -> Result<(), Failure> {
    let model = &grants.models[name];
    if model.rate_limit.is_some() {
        Endpoint::new(name, model, &grants.host_variables)?.wait_for_rate_limit().await;
    }
    Ok(())
}

/// The span for `request`, if it is one to a model.
pub fn span(request: &HttpRequest, task: &TaskContext) -> Result<Option<ModelSpan>, Failure> {
    let Some(name) = &request.model else { return Ok(None) };
    let endpoint = Endpoint::new(name, &task.grants().models[name], &task.grants().host_variables)?;
    let operation = if request.url.path().ends_with("/embeddings") { "embeddings" } else { "chat" };
    Ok(Some(ModelSpan::begin(operation, &endpoint, Some(task))))
}

/// The tokens that a reply says it took, whether it is one JSON value or a stream of events.
pub fn usage_in(body: &[u8]) -> Option<Usage> {
    #[derive(Deserialize)]
    struct Event {
        usage: Option<Tokens>,
        /// Anthropic's first event, and the last of OpenAI's Responses API, have the counts one level down.
        #[serde(alias = "response")]
        message: Option<Box<Event>>,
    }
    #[derive(Deserialize)]
    struct Tokens {
        prompt_tokens: Option<u64>,
        input_tokens: Option<u64>,
        completion_tokens: Option<u64>,
        output_tokens: Option<u64>,
    }
    let events = body.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
    let mut total = None::<Usage>;
    for text in [body].into_iter().chain(events) {
        let Ok(event) = serde_json::from_slice::<Event>(text) else { continue };
        let Some(tokens) = event.usage.or_else(|| event.message?.usage) else { continue };
        // Each event gives the count so far.
        let total = total.get_or_insert_default();
        total.input_tokens = total.input_tokens.max(tokens.prompt_tokens.or(tokens.input_tokens).unwrap_or(0));
        total.output_tokens = total.output_tokens.max(tokens.completion_tokens.or(tokens.output_tokens).unwrap_or(0));
    }
    total
}
