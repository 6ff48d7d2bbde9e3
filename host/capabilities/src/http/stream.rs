//! Passing a response on to a `fetch` caller while it arrives.

use std::future::pending;
use std::time::Duration;

use osier_graph::{Failure, Json};
use osier_sandbox::capability::wasi_http::{Base64, HttpErrorCode};
use osier_sandbox::capability::{CallContext, GuestEnd, Reservation};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::request::HttpRequest;
use super::response::HttpResponse;
use crate::charset::Charset;
use crate::network::{BodyError, ResponseBody};
use crate::secrets::Secrets;

/// How long a stream that may never end can go on after its guest has, so that a replay gets all of it.
const GRACE: Duration = Duration::from_secs(10);
/// Bytes that come closer together than this are sent as one piece.
const PIECE_INTERVAL: Duration = Duration::from_millis(2);
const FULL_PIECE_BYTES: usize = 64 << 10;
/// About the memory that a piece takes, apart from its bytes.
const PIECE_OVERHEAD: usize = 256;

/// A piece of a reply, other than the first.
#[derive(Default, Serialize)]
struct Piece<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<Base64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<PieceError<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    more: bool,
}

#[derive(Serialize)]
struct PieceError<'a> {
    code: &'static str,
    message: &'a str,
}

/// Why a stream stopped short of its end.
pub enum StreamError {
    Body(BodyError),
    /// The guest cancelled the call, or ended.
    Unwanted,
}

pub struct ResponseStream<'a> {
    pub call: &'a CallContext,
    pub secrets: &'a Secrets,
    pub request: &'a HttpRequest,
}

impl ResponseStream<'_> {
    /// Sends `head` and then the body, without secrets. `received` gets all the bytes that were sent.
    pub async fn relay(
        &self,
        head: HttpResponse,
        mut body: ResponseBody,
        received: &mut Vec<u8>,
    ) -> Result<(), StreamError> {
        let charset = head.charset;
        self.call.send_piece(head.into_first_piece());
        let mut reservation = self.call.task().reservation();
        let mut overhead = self.call.task().reservation();
        // Bytes that are not yet sent, because they may be the start of a secret.
        let mut held = Vec::new();
        let read = async {
            loop {
                let has_more = read_for_a_moment(&mut body, &mut held, &mut reservation).await;
                let unfinished =
                    if matches!(has_more, Ok(false)) { 0 } else { self.secrets.unfinished_bytes(&held, charset) };
                self.send(held.drain(..held.len() - unfinished).collect(), charset, received);
                if !has_more? {
                    return Ok::<_, BodyError>(());
                }
                overhead.add_in_flight(PIECE_OVERHEAD)?;
            }
        };
        tokio::select! {
            outcome = read => outcome.map_err(StreamError::Body),
            () = self.call.cancelled() => Err(StreamError::Unwanted),
            () = self.outlived_guest() => Err(StreamError::Unwanted),
        }
    }

    fn send(&self, bytes: Vec<u8>, charset: Charset, received: &mut Vec<u8>) {
        if bytes.is_empty() {
            return;
        }
        let bytes = self.secrets.scrub_body(bytes, charset);
        received.extend_from_slice(&bytes);
        self.call.send_piece(match str::from_utf8(&bytes) {
            Ok(text) => Json::of(&Piece { body: Some(text), more: true, ..Piece::default() }),
            Err(_) => Json::of(&Piece { body_base64: Some(Base64(bytes)), more: true, ..Piece::default() }),
        });
    }

    /// A completion is always read to its end, as a chat is. A plain read is not needed once the task has succeeded.
    async fn outlived_guest(&self) {
        if self.request.model.is_some() {
            pending::<()>().await;
        }
        if self.call.guest_ended().await == GuestEnd::Stopped || !self.request.method.is_safe() {
            tokio::time::sleep(GRACE).await;
        }
    }
}

/// Waits for bytes, and adds them and any that closely follow to `held`. Returns whether the body goes on.
async fn read_for_a_moment(
    body: &mut ResponseBody,
    held: &mut Vec<u8>,
    reservation: &mut Reservation,
) -> Result<bool, BodyError> {
    let mut next = body.next_piece().await?;
    let deadline = Instant::now() + PIECE_INTERVAL;
    let full = held.len() + FULL_PIECE_BYTES;
    while let Some(bytes) = next {
        reservation.add(bytes.len())?;
        held.extend_from_slice(&bytes);
        if held.len() >= full {
            return Ok(true);
        }
        let Ok(more) = timeout_at(deadline, body.next_piece()).await else { return Ok(true) };
        next = more?;
    }
    Ok(false)
}

/// The last piece of a reply that ended in an error.
pub fn error_piece(code: HttpErrorCode, may_have_arrived: bool, failure: &Failure) -> Json {
    let code = match code {
        HttpErrorCode::ConnectionTimeout => "connect-timeout",
        HttpErrorCode::ResponseTimeout | HttpErrorCode::ConnectionReadTimeout => "timeout",
        _ if may_have_arrived => "network",
        _ => "connect",
    };
    Json::of(&Piece { error: Some(PieceError { code, message: &failure.message }), ..Piece::default() })
}
