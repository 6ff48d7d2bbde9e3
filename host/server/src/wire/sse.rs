//! Server-sent events. Large data is sent from where it is held, so that many slow clients cost no more than one.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::{Stream, StreamExt, stream};
use osier_runs::StreamEvent;

use super::shared_bytes;

/// After this long with no event, a comment is sent, so that no proxy takes the connection for idle.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Smaller data is copied, so that its event takes one write.
const MAX_COPIED_BYTES: usize = 16 << 10;

/// Each event comes with its id, if it has one.
pub fn body(events: impl Stream<Item = (Option<String>, StreamEvent)> + Send + 'static) -> Body {
    let frames = stream::unfold(Box::pin(events), async |mut events| {
        let frame = match tokio::time::timeout(KEEP_ALIVE, events.next()).await {
            Ok(next) => next.map(|(id, event)| frame(id.as_deref(), &event))?,
            Err(_) => vec![Bytes::from_static(b":\n\n")],
        };
        Some((stream::iter(frame), events))
    });
    Body::from_stream(frames.flatten().map(Ok::<_, Infallible>))
}

/// The pieces of one event. Its JSON has no line breaks, and so is one `data` line.
pub fn frame(id: Option<&str>, event: &StreamEvent) -> Vec<Bytes> {
    let before = format!("event: {}\ndata: ", event.name);
    let after = id.map_or_else(|| "\n\n".to_owned(), |id| format!("\nid: {id}\n\n"));
    if event.data.text().len() <= MAX_COPIED_BYTES {
        return vec![[&before, event.data.text(), &after].concat().into()];
    }
    vec![before.into(), shared_bytes(event.data.clone()), after.into()]
}
