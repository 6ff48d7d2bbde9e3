//! Ending a user's request when their token expires.

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

/// `None` if the reply has not begun by `expires`. A reply that is still being made then is broken off, which sends
/// the client back to its `Location` with a new token.
pub async fn reply_before(expires: Instant, reply: impl Future<Output = Response>) -> Option<Response> {
    let response = timeout_at(expires, reply).await.ok()?;
    if response.body().size_hint().exact().is_some() {
        return Some(response);
    }
    Some(response.map(|body| {
        Body::from_stream(stream::try_unfold(body.into_data_stream(), move |mut pieces| async move {
            // The clock is checked too, since a timeout lets through a piece that is ready.
            match timeout_at(expires, pieces.next()).await {
                Ok(piece) if Instant::now() < expires => Ok(piece.transpose()?.map(|piece| (piece, pieces))),
                _ => Err(axum::Error::new("the token has expired")),
            }
        }))
    }))
}
