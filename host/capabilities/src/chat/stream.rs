//! Reads a completion from a stream of server-sent events or from one JSON body, in linear time and bounded memory.
//!
//! Three things are limited: the whole stream, the bytes since the last event (which the SSE parser
//! buffers), and the bytes that the completion keeps.

use bytes::Bytes;
use futures::{Stream, StreamExt as _};
use osier_graph::message::ToolCallPiece;
use osier_graph::{Failure, Json, ModelApi};
use osier_sandbox::capability::TaskContext;
use osier_sandbox::limits::MIB;
use sse_stream::SseByteStream;

use super::api::{self, Decoder};
use super::call_stream::CallStream;
use super::endpoint::Endpoint;
use super::error::ReportedError;
use super::json::Fields as _;
use super::reply::Completion;
use crate::network::{BodyError, BodyLimit, ResponseBody};
use crate::secrets::Secrets;

/// Endpoints wrap each token in about 300 bytes, so this is far more than the reply that is kept.
const STREAM_LIMIT: BodyLimit = BodyLimit { name: "model stream", bytes: 256 * MIB };

/// Told of a stream's progress. An error from any method ends the stream.
pub trait StreamObserver: Sync {
    /// More bytes are about to be given to the parser.
    fn received(&self, bytes: usize) -> Result<(), Failure>;
    /// The parser has let go of the bytes so far, and the completion has grown by `kept_bytes`.
    fn parsed_event(&self, kept_bytes: usize) -> Result<(), Failure>;
    fn token(&self, token: String) -> Result<(), Failure>;
    fn tool_call(&self, piece: ToolCallPiece) -> Result<(), Failure>;
}

/// Each message follows the model's name, and may still hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    Limit(#[from] Failure),
    #[error("was cut off: its stream broke before the answer ended ({0})")]
    Broken(String),
    #[error("was cut off: its stream ended before the answer did")]
    Unfinished,
    #[error("gave a malformed reply: it is not a stream of events or a completion; check its `url` and `api`")]
    NoEvents,
    #[error("gave a malformed reply ({0})")]
    Malformed(String),
    #[error("failed while answering: {}", .0.message)]
    Reported(ReportedError),
}

impl From<BodyError> for StreamError {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Limit(failure) => Self::Limit(failure),
            BodyError::Network(error) => Self::Broken(error.to_string()),
            BodyError::Encoding(_) => Self::Malformed(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for StreamError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<sse_stream::Error> for StreamError {
    fn from(error: sse_stream::Error) -> Self {
        match error {
            sse_stream::Error::Body(error) => match error.downcast::<BodyError>() {
                Ok(error) => Self::from(*error),
                Err(error) => Self::Broken(error.to_string()),
            },
            error => Self::Malformed(error.to_string()),
        }
    }
}

/// Adds the response to `completion`, and succeeds only if it gave a finish reason.
pub async fn read_response(
    response: reqwest::Response,
    task: &TaskContext,
    endpoint: &Endpoint,
    observer: &impl StreamObserver,
    completion: &mut Completion,
) -> Result<(), StreamError> {
    let body = ResponseBody::open(response, STREAM_LIMIT, None, task).await?;
    let pieces =
        futures::stream::try_unfold(
            body,
            |mut body| async move { Ok(body.next_piece().await?.map(|piece| (piece, body))) },
        );
    read(pieces, endpoint.api, &endpoint.credentials, observer, completion).await
}

async fn read(
    pieces: impl Stream<Item = Result<Bytes, BodyError>>,
    api: ModelApi,
    secrets: &Secrets,
    observer: &impl StreamObserver,
    completion: &mut Completion,
) -> Result<(), StreamError> {
    let mut pieces = std::pin::pin!(pieces.fuse().map(|piece| {
        let piece = piece?;
        observer.received(piece.len())?;
        Ok::<_, BodyError>(piece)
    }));
    // The first byte says which form it is, since servers do not label either one reliably.
    let mut start = Vec::new();
    let mut first_byte = None;
    while first_byte.is_none()
        && let Some(piece) = pieces.next().await.transpose()?
    {
        first_byte = piece.trim_ascii_start().first().copied();
        start.extend_from_slice(&piece);
    }
    let mut decoder = api::decoder(api);
    let mut calls = CallStream::new(completion, secrets);
    if matches!(first_byte, Some(b'{' | b'[')) {
        while let Some(piece) = pieces.next().await.transpose()? {
            start.extend_from_slice(&piece);
        }
        let text = str::from_utf8(&start).map_err(|error| StreamError::Malformed(error.to_string()))?;
        decoder.body(&parse(text)?, completion)?;
        if completion.finish_reason.is_none() {
            return Err(StreamError::NoEvents);
        }
    } else {
        let pieces = futures::stream::iter([Ok(Bytes::from(start))]).chain(pieces);
        read_events(pieces, &mut *decoder, &mut calls, secrets, observer, completion).await?;
    }
    decoder.finish(completion)?;
    send_tokens(completion, secrets, observer)?;
    for piece in calls.finish(completion) {
        observer.tool_call(piece)?;
    }
    Ok(())
}

async fn read_events(
    pieces: impl Stream<Item = Result<Bytes, BodyError>>,
    decoder: &mut dyn Decoder,
    calls: &mut CallStream<'_>,
    secrets: &Secrets,
    observer: &impl StreamObserver,
    completion: &mut Completion,
) -> Result<(), StreamError> {
    let mut events = std::pin::pin!(SseByteStream::new(pieces));
    let mut has_begun = false;
    while let Some(event) = events.next().await {
        let decoded = match event.map(|event| event.data.unwrap_or_default()) {
            Ok(data) if data.trim() == "[DONE]" => break,
            Ok(data) if data.trim().is_empty() => {
                observer.parsed_event(0)?;
                continue;
            }
            Ok(data) => parse(&data).and_then(|event| decoder.event(&event, completion)),
            Err(error) => Err(error.into()),
        };
        match decoded {
            Ok(()) => has_begun = true,
            Err(StreamError::Broken(_) | StreamError::Malformed(_)) if completion.finish_reason.is_some() => {
                tracing::debug!("a model's stream failed after its answer, so its token counts may be missing");
                break;
            }
            Err(error) => return Err(error),
        }
        observer.parsed_event(completion.take_uncounted_bytes())?;
        if !secrets.ends_with_partial_secret(&completion.content) {
            send_tokens(completion, secrets, observer)?;
        }
        for piece in calls.advance(decoder, completion) {
            observer.tool_call(piece)?;
        }
    }
    match completion.finish_reason {
        Some(_) => Ok(()),
        None if has_begun => Err(StreamError::Unfinished),
        None => Err(StreamError::NoEvents),
    }
}

/// Parses an event or a body. In every API, one that has an `error` reports a failure.
fn parse(text: &str) -> Result<Json, StreamError> {
    let value = Json::parse(text).map_err(|error| StreamError::Malformed(format!("{error}, in {text}")))?;
    match value.field("error") {
        Some(error) => Err(StreamError::Reported(ReportedError::of(&error))),
        None => Ok(value),
    }
}

fn send_tokens(completion: &mut Completion, secrets: &Secrets, observer: &impl StreamObserver) -> Result<(), Failure> {
    for token in completion.take_tokens(secrets) {
        observer.token(token)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use parking_lot::Mutex;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const SECRET: &str = "sk-secret";
    const STREAM: &str = concat!(
        ": keep-alive\n\n",
        "data: {\"choices\":[{\"delta\":{\"content\":\"café sk-\"}}]}\r\n\r\n",
        "event: chunk\ndata: {\"choices\":[{\"delta\":\ndata: {\"content\":\"secret 😀\"}}]}\n\n",
        "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"id\":\"a\",\"function\":{\"name\":\"f\"}}]}}]}\n\n",
        "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n",
        "data: [DONE]\n\n",
    );

    #[derive(Default)]
    struct EmittedTokens(Mutex<String>, Mutex<Vec<ToolCallPiece>>);

    impl StreamObserver for EmittedTokens {
        fn received(&self, _: usize) -> Result<(), Failure> {
            Ok(())
        }

        fn parsed_event(&self, _: usize) -> Result<(), Failure> {
            Ok(())
        }

        fn token(&self, token: String) -> Result<(), Failure> {
            self.0.lock().push_str(&token);
            Ok(())
        }

        fn tool_call(&self, piece: ToolCallPiece) -> Result<(), Failure> {
            self.1.lock().push(piece);
            Ok(())
        }
    }

    /// The message, or `None` after an error, and the text that was streamed.
    fn read(stream: &[u8], piece_bytes: usize) -> (Option<serde_json::Value>, String) {
        let mut secrets = Secrets::default();
        secrets.add(SECRET);
        let tokens = EmittedTokens::default();
        let pieces = stream.chunks(piece_bytes).map(|piece| Ok(Bytes::copy_from_slice(piece)));
        let mut completion = Completion::default();
        let read = super::read(futures::stream::iter(pieces), ModelApi::Chat, &secrets, &tokens, &mut completion);
        let message = block_on(read).ok().map(|()| Json::of(&completion.message("", &secrets)).to().unwrap());
        (message, tokens.0.into_inner())
    }

    /// Each fragment is an index, an id, a name and arguments. A piece is a call's name, or else a part of its arguments.
    #[track_caller]
    fn check_pieces(fragments: &[(u8, &str, &str, &str)], expected: &[&str]) {
        let event = |choice| Ok(Bytes::from(format!("data: {}\n\n", serde_json::json!({"choices": [choice]}))));
        let choices = fragments.iter().map(|(index, id, name, arguments)| {
            let call =
                serde_json::json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
            serde_json::json!({"delta": {"tool_calls": [call]}})
        });
        let events = futures::stream::iter(choices.chain([serde_json::json!({"finish_reason": "stop"})]).map(event));
        let mut secrets = Secrets::default();
        secrets.add(SECRET);
        let (emitted, mut completion) = (EmittedTokens::default(), Completion::default());
        block_on(super::read(events, ModelApi::Chat, &secrets, &emitted, &mut completion)).unwrap();
        let pieces = emitted.1.into_inner();
        assert_eq!(Vec::from_iter(pieces.iter().map(|it| it.name.as_ref().unwrap_or(&it.arguments))), expected);
        for (index, call) in completion.calls().enumerate() {
            let own = Vec::from_iter(pieces.iter().filter(|piece| piece.index == index));
            assert_eq!(own[0].id.as_deref(), Some(call.id));
            assert_eq!(String::from_iter(own.iter().map(|piece| &*piece.arguments)), secrets.scrub(call.arguments));
        }
    }

    #[test]
    fn tool_calls_stream_one_after_another_and_add_up() {
        let (start, end) = (r#"{"n""#, ":1}");
        check_pieces(
            &[(0, "a", "f", start), (0, "", "", end), (1, "b", "g", start), (1, "", "", end)],
            &["f", start, end, "g", start, end],
        );
        check_pieces(
            &[(0, "a", "f", start), (1, "b", "g", start), (1, "", "", end), (0, "", "", end)],
            &["f", start, end, "g", r#"{"n":1}"#],
        );
        check_pieces(&[(0, "a", "f", "{}"), (0, "", "", start), (0, "", "", end)], &["f", start, end]);
        check_pieces(&[(0, "a", "f", "{}"), (1, "b", "g", start), (1, "", "", end)], &["f", "{}", "g", start, end]);
        check_pieces(&[(0, "a", "ge", ""), (0, "", "t", " "), (1, "a", "g", "{}")], &["get", "{}", "g", "{}"]);
        check_pieces(&[(0, "", "f", start), (0, "", "", end)], &["f", r#"{"n":1}"#]);
        check_pieces(&[(0, "a", "f", r#"{"n":"sk-"#), (0, "", "", r#"secret"}"#)], &["f", r#"{"n":"[redacted]"}"#]);
    }

    #[test]
    fn a_stream_that_is_cut_before_its_finish_is_an_error() {
        let finish_end = STREAM.find("data: [DONE]").unwrap();
        for length in 0..=STREAM.len() {
            let (message, _) = read(&STREAM.as_bytes()[..length], 7);
            let content = message.map(|message| message["content"].clone());
            assert_eq!(content, (length >= finish_end).then(|| "café [redacted] 😀".into()), "{length}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_malformed_stream_gives_an_error_or_a_whole_message(
            edits in prop::collection::vec((any::<Index>(), 0..4_usize, prop::sample::select(&b"\xff\xc3\0\r\n:\"\\{}[],0 d"[..])), 1..4),
            piece_bytes in 1..40_usize,
        ) {
            let mut stream = STREAM.as_bytes().to_vec();
            for (place, removed, inserted) in edits {
                let at = place.index(stream.len());
                stream.splice(at..stream.len().min(at + removed), [inserted]);
            }
            let (message, streamed) = read(&stream, piece_bytes);
            prop_assert!(!streamed.contains(SECRET) && !streamed.contains('\u{fffd}'), "{}", streamed);
            let (unsplit, _) = read(&stream, stream.len());
            prop_assert_eq!(message.as_ref().map(|it| &it["content"]), unsplit.as_ref().map(|it| &it["content"]));
            if let Some(message) = message {
                prop_assert_eq!(&message["content"], &streamed);
                prop_assert!(message["finish_reason"].is_string());
            }
        }
    }
}
