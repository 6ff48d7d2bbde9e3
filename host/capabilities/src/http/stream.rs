//! Passing a response on to a `fetch` caller while it arrives.

use std::future::pending;
use std::time::Duration;

use osier_graph::{Failure, Json};
use osier_sandbox::capability::wasi_http::{Base64, HttpErrorCode};
use osier_sandbox::capability::{CallContext, GuestEnd};
use serde::Serialize;

use super::response::HttpResponse;
use crate::charset::Charset;
use crate::network::{BodyError, ResponseBody};
use crate::secrets::Secrets;

/// How long a stream may go on after its guest has ended, so that the journal gets all of it for a replay.
const GRACE: Duration = Duration::from_secs(10);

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
    /// Whether the request had no effect and no cost, so that nothing needs its reply once the task has succeeded.
    pub is_plain_read: bool,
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
        // Bytes that are not yet sent, because they may be the start of a secret.
        let mut held = Vec::new();
        let read = async {
            while let Some(bytes) = body.next_piece().await? {
                reservation.add(bytes.len())?;
                held.extend_from_slice(&bytes);
                let whole = held.len() - self.secrets.unfinished_bytes(&held, charset);
                self.send(held.drain(..whole).collect(), charset, received);
            }
            self.send(held, charset, received);
            Ok::<_, BodyError>(())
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

    async fn outlived_guest(&self) {
        if self.call.guest_ended().await == GuestEnd::Stopped || !self.is_plain_read {
            tokio::time::sleep(GRACE).await;
        }
    }

    /// Waits until a request that has no response yet is no longer wanted, and says whether the guest cancelled it.
    pub async fn given_up(call: &CallContext, is_plain_read: bool) -> bool {
        let ended = async {
            call.guest_ended().await;
            if !is_plain_read {
                pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = call.cancelled() => true,
            () = ended => false,
        }
    }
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
