//! Reads a completion from a stream of server-sent events, in linear time and bounded memory.
//!
//! Three things are limited: the whole stream, the bytes since the last event (which the SSE parser
//! buffers), and the bytes that the completion keeps.

use bytes::Bytes;
use futures::{Stream, StreamExt as _};
use osier_graph::Failure;
use osier_sandbox::capability::TaskContext;
use osier_sandbox::limits::MIB;
use sse_stream::SseByteStream;

use super::reply::{Completion, CompletionChunk, error_text};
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
    #[error("gave a malformed reply: it is not a stream of events; check its `url`")]
    NoEvents,
    #[error("gave a malformed reply ({0})")]
    Malformed(String),
    #[error("failed while answering: {0}")]
    Reported(String),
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

pub async fn read_response(
    response: reqwest::Response,
    task: &TaskContext,
    secrets: &Secrets,
    observer: &impl StreamObserver,
) -> Result<Completion, StreamError> {
    let body = ResponseBody::open(response, STREAM_LIMIT, None, task).await?;
    let pieces =
        futures::stream::try_unfold(
            body,
            |mut body| async move { Ok(body.next_piece().await?.map(|piece| (piece, body))) },
        );
    read_events(pieces, secrets, observer).await
}

/// Returns a completion only if the stream gave it a finish reason.
async fn read_events(
    pieces: impl Stream<Item = Result<Bytes, BodyError>>,
    secrets: &Secrets,
    observer: &impl StreamObserver,
) -> Result<Completion, StreamError> {
    let charged = pieces.map(|piece| {
        let piece = piece?;
        observer.received(piece.len())?;
        Ok::<_, BodyError>(piece)
    });
    let mut events = std::pin::pin!(SseByteStream::new(charged));
    let mut completion = Completion::default();
    let mut has_begun = false;
    while let Some(event) = events.next().await {
        let chunk = match event.map(|event| event.data.unwrap_or_default()) {
            Ok(data) if data.trim() == "[DONE]" => break,
            Ok(data) if data.trim().is_empty() => {
                observer.parsed_event(0)?;
                continue;
            }
            Ok(data) => parse_chunk(&data),
            Err(error) => Err(error.into()),
        };
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(error @ StreamError::Limit(_)) => return Err(error),
            Err(_) if completion.finish_reason.is_some() => {
                tracing::debug!("a model's stream failed after its answer, so its token counts may be missing");
                break;
            }
            Err(error) => return Err(error),
        };
        if let Some(error) = &chunk.error {
            return Err(StreamError::Reported(error_text(error)));
        }
        has_begun = true;
        observer.parsed_event(completion.add(chunk)?)?;
        if !secrets.ends_with_partial_secret(&completion.content) {
            send_tokens(&mut completion, secrets, observer)?;
        }
    }
    if completion.finish_reason.is_none() {
        return Err(if has_begun { StreamError::Unfinished } else { StreamError::NoEvents });
    }
    send_tokens(&mut completion, secrets, observer)?;
    Ok(completion)
}

fn parse_chunk(data: &str) -> Result<CompletionChunk, StreamError> {
    serde_json::from_str(data).map_err(|error| StreamError::Malformed(format!("{error}, in {data}")))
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
    struct EmittedTokens(Mutex<String>);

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
    }

    /// The message, or `None` after an error, and the text that was streamed.
    fn read(stream: &[u8], piece_bytes: usize) -> (Option<serde_json::Value>, String) {
        let mut secrets = Secrets::default();
        secrets.add(SECRET);
        let tokens = EmittedTokens::default();
        let pieces = stream.chunks(piece_bytes).map(|piece| Ok(Bytes::copy_from_slice(piece)));
        let completion = block_on(read_events(futures::stream::iter(pieces), &secrets, &tokens)).ok();
        (completion.map(|completion| completion.into_message(&secrets).to().unwrap()), tokens.0.into_inner())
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
