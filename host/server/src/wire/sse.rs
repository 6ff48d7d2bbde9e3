//! Server-sent events. Large data is sent from where it is held, so that many slow clients cost no more than one.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use osier::Json;
use osier_runs::StreamEvent;

use super::shared_bytes;

/// After this long with no event, a comment is sent, so that no proxy takes the connection for idle.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Smaller data is copied, so that its event takes one write.
const MAX_COPIED_BYTES: usize = 16 << 10;

pub const HEADERS: [(&str, &str); 3] =
    [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];

/// Breaks the connection. Some clients come back only then, and not after a stream that ends properly.
pub struct Reconnect;

/// Each event comes with its id, if it has one.
pub fn body(events: impl Stream<Item = (Option<String>, StreamEvent)> + Send + 'static) -> Body {
    body_of_frames(events.map(|(id, event)| Ok(frame(id.as_deref(), &event))))
}

pub fn body_of_frames(frames: impl Stream<Item = Result<Vec<Bytes>, Reconnect>> + Send + 'static) -> Body {
    let frames = stream::try_unfold(Box::pin(frames), async |mut frames| {
        let frame = match tokio::time::timeout(KEEP_ALIVE, frames.next()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(Reconnect))) => {
                // This lets the connection send what it has been given.
                tokio::task::yield_now().await;
                return Err(io::Error::other("the client is to reconnect"));
            }
            Ok(None) => return Ok(None),
            Err(_) => vec![Bytes::from_static(b":\n\n")],
        };
        Ok(Some((stream::iter(frame).map(Ok::<_, io::Error>), frames)))
    });
    Body::from_stream(frames.try_flatten())
}

/// The pieces of one event. Its JSON has no line breaks, and so is one `data` line.
pub fn frame(id: Option<&str>, event: &StreamEvent) -> Vec<Bytes> {
    wrapped_frame(id, &event.name, ["", ""], &event.data)
}

/// As [`frame`], with text before and after the data.
pub fn wrapped_frame(id: Option<&str>, name: &str, [opening, closing]: [&str; 2], data: &Json) -> Vec<Bytes> {
    let before = format!("event: {name}\ndata: {opening}");
    let after = id.map_or_else(|| format!("{closing}\n\n"), |id| format!("{closing}\nid: {id}\n\n"));
    if data.text().len() <= MAX_COPIED_BYTES {
        return vec![[&before, data.text(), &after].concat().into()];
    }
    vec![before.into(), shared_bytes(data.clone()), after.into()]
}
