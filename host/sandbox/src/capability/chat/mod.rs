//! `chat`: one completion from an OpenAI-compatible endpoint, whose key the node never holds.

mod endpoint;
mod reply;
mod request;
mod stored;

use std::sync::Arc;

use async_openai::error::OpenAIError;
use futures::StreamExt as _;
use osier_graph::{Digest, Failure, FailureKind, Json, suggest};
use serde_json::json;

use self::endpoint::{Endpoint, error_text};
use self::reply::{Chunk, Draft};
use self::request::Object;
use super::{bad_request, content};
use crate::calls::{self, Call, Held, Nature, Performed, Started};
use crate::journal::{CallId, Keep, Reply};
use crate::log::clip;
use crate::network::Reach;
use crate::session::Session;
use crate::stop::Stop;
use crate::task::{LiveEvent, ReadError};

const DEFAULT_MODEL: &str = "default";

struct Chat(Object);

/// Stored messages are read first, so that the journal matches the call by all that the model is sent.
pub fn start(session: &Arc<Session>, request: Result<Json, Failure>) -> Result<Started, Stop> {
    let tail = |key: &str, n| session.task.host.tail(key, n);
    match request.map_err(ReadError::Failed).and_then(|request| request::body(&request, &tail)) {
        Ok(body) => {
            let bytes = body.iter().map(|(name, value)| name.len() + value.text().len()).sum();
            calls::start(session, Ok(Chat(body)), bytes)
        }
        Err(ReadError::Failed(failure)) => calls::start::<Chat>(session, Err(failure), 0),
        Err(ReadError::Blocked) => Err(Stop::Blocked),
    }
}

impl Call for Chat {
    type Permit = Arc<Endpoint>;

    fn content(&self) -> Digest {
        content("chat", &self.0)
    }

    fn summary(&self) -> String {
        self.0.get("model").and_then(|name| name.string()).map_or("chat".to_owned(), |name| format!("chat with {name}"))
    }

    fn nature(&self) -> Nature {
        Nature::Paid
    }

    fn authorize(&self, session: &Session) -> Result<Arc<Endpoint>, Failure> {
        let models = &session.task.grants.models;
        let name = match self.0.get("model") {
            Some(name) => {
                name.string().ok_or_else(|| bad_request("chat", "`model` is the name of a `[models]` entry"))?
            }
            None => models.keys().next().filter(|_| models.len() == 1).map_or(DEFAULT_MODEL, String::as_str).to_owned(),
        };
        let model = models.get(&name).ok_or_else(|| {
            let (shown, advice) = (clip(&name, 100), suggest(&name, models.keys().map(String::as_str)));
            FailureKind::Denied.because(format_args!("the model `{shown}` is not granted in `allow.models`; {advice}"))
        })?;
        let endpoint = Endpoint::new(&name, model)?;
        session.task.host.charge_model_call()?;
        Ok(Arc::new(endpoint))
    }

    async fn perform(self, endpoint: Arc<Endpoint>, session: &Arc<Session>, _: CallId) -> Result<Performed, Failure> {
        let wants_json = request::wants_json(&self.0);
        let draft = complete(self.0, &endpoint, session).await?;
        let usage = draft.usage;
        let value = if !draft.refusal.is_empty() {
            Err(endpoint.failure(&format!("declined to answer: {}", draft.refusal)))
        } else if wants_json && !draft.has_calls() && Json::parse(&draft.content).is_err() {
            let reason = draft.finish_reason.unwrap_or_default();
            Err(endpoint
                .failure(&format!("was asked for JSON and gave none, ending with `{reason}`: {}", draft.content)))
        } else {
            Ok(draft.message(&endpoint.secrets, &format!("call_{:016x}", rand::random::<u64>())))
        };
        Ok(Performed::Replied(Reply { value, keep: Keep::Never, usage }))
    }
}

/// Streams one completion to its end, showing its tokens as they come.
async fn complete(mut body: Object, endpoint: &Arc<Endpoint>, session: &Arc<Session>) -> Result<Draft, Failure> {
    body.insert("model".into(), Json::of(&endpoint.model));
    body.insert("stream".into(), Json::of(&true));
    body.insert("stream_options".into(), json!({"include_usage": true}).into());
    // The graph file chose this URL, so it may be a server on the same machine.
    let client = endpoint.client(session.network()?.client(&endpoint.url, Reach::Any).await?);
    let mut chunks =
        client.chat().create_stream_byot::<_, Chunk>(body).await.map_err(|error| explain(endpoint, error))?;

    let (mut draft, mut held, mut began) = (Draft::default(), Held::new(session), false);
    let show = |tokens: Vec<String>| tokens.into_iter().try_for_each(|token| session.emit(LiveEvent::Token(token)));
    while let Some(chunk) = chunks.next().await {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            // The answer is whole, and only the count of its tokens is lost.
            Err(_) if draft.finish_reason.is_some() => break,
            Err(error) => return Err(explain(endpoint, error)),
        };
        if let Some(error) = &chunk.error {
            return Err(endpoint.failure(&format!("failed while answering: {}", error_text(error))));
        }
        began = true;
        held.add(draft.add(chunk))?;
        show(draft.release(&endpoint.secrets, false))?;
    }
    match draft.finish_reason {
        Some(_) => show(draft.release(&endpoint.secrets, true)).map(|()| draft),
        None if began => Err(endpoint.failure("was cut off: its stream ended before the answer did")),
        None => Err(endpoint.failure("gave a malformed reply: it is not a stream of events; check its `url`")),
    }
}

fn explain(endpoint: &Endpoint, error: OpenAIError) -> Failure {
    match error {
        OpenAIError::Boxed(failure) => FailureKind::Node.because(failure),
        OpenAIError::JSONDeserialize(error, event) => {
            endpoint.failure(&format!("gave a malformed reply ({error}): {event}"))
        }
        OpenAIError::StreamError(_) => endpoint.failure("was cut off: its stream broke before the answer ended"),
        error => endpoint.failure(&format!("could not be called: {error}")),
    }
}
