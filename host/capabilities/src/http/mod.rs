//! `http` and `wasi:http`: one request to a granted URL, and its whole response.
//!
//! The two differ only in how requests and replies are written: as text for the SDKs, or as exact bytes
//! and error codes for WASI.

mod grant;
mod request;
mod response;

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{HeaderValue, StatusCode};
use osier_graph::{Failure, FailureKind, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::wasi_http::{HttpErrorCode, WasiReply};
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, ReplyForm, Retention, TaskContext,
};
use osier_sandbox::limits::BODY_BYTES;
use osier_sandbox::text::clip;

use self::grant::HttpPermit;
use self::request::HttpRequest;
use self::response::HttpResponse;
use crate::network::{BodyError, BodyLimit, Network, NetworkError, ResponseBody};

/// The wait before each resend of an idempotent request whose response was lost.
const RESEND_DELAYS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1600)];
/// Statuses which say that the server did not act on the request.
const NOT_PROCESSED: [StatusCode; 3] =
    [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE, StatusCode::PROXY_AUTHENTICATION_REQUIRED];
const BODY_LIMIT: BodyLimit = BodyLimit { name: "body size", bytes: BODY_BYTES };

pub struct Http {
    network: Arc<Network>,
    is_wasi: bool,
}

enum ExchangeError {
    Network(NetworkError),
    Limit(Failure),
    /// The server answered with this status, but the body could not be decoded.
    Undecodable(StatusCode, BodyError),
}

impl Capability for Http {
    type Request = HttpRequest;
    type Permit = HttpPermit;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.http");

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<HttpRequest, ReadError> {
        Ok(if self.is_wasi { HttpRequest::from_wasi(request)? } else { HttpRequest::from_sdk(request)? })
    }

    fn describe(&self, request: &HttpRequest) -> CallInfo {
        let HttpRequest { method, url, .. } = request;
        let effect = if method.is_safe() {
            Effect::Read
        } else {
            Effect::Unsafe { description: request.description(), reply_form: ReplyForm::Http }
        };
        let summary = format!("{method} {}{}", url.origin().ascii_serialization(), url.path());
        CallInfo { digest: request.digest(self.is_wasi), effect, summary }
    }

    fn authorize(&self, request: &HttpRequest, task: &TaskContext) -> Result<HttpPermit, Failure> {
        grant::authorize(&task.grants().http, &request.url)
    }

    fn is_idempotent(&self, permit: &HttpPermit) -> bool {
        permit.idempotent
    }

    async fn perform(
        &self,
        mut request: HttpRequest,
        permit: HttpPermit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let is_unsafe = !request.method.is_safe();
        request.headers.extend(permit.headers.clone());
        if is_unsafe {
            let key = HeaderValue::try_from(call.idempotency_key()).expect("the key is hex");
            request.headers.entry("idempotency-key").or_insert(key);
        }
        let retention = |status| {
            if is_unsafe && !NOT_PROCESSED.contains(&status) { Retention::Always } else { Retention::Never }
        };
        let description = request.description();
        let failure = |kind: FailureKind, what: String| {
            kind.because(clip(&permit.secrets.scrub(&format!("{description} {what}")), 1000))
        };

        let mut delays = RESEND_DELAYS.into_iter();
        let error = loop {
            let error = match self.exchange(&request, &permit, call).await {
                Ok(response) => {
                    let retention = retention(response.status);
                    let reply = if self.is_wasi { response.into_wasi_reply() } else { response.into_sdk_reply() };
                    return Ok(CallOutcome::Replied(CallReply::new(reply, retention)));
                }
                // The server has acted, so the error is kept as its reply would be, and no retry sends it again.
                Err(ExchangeError::Undecodable(status, error)) => {
                    let failure = failure(FailureKind::Node, format!("was answered {status}, but {error}"));
                    return Ok(self.error_reply(HttpErrorCode::ResponseContentCoding, failure, retention(status)));
                }
                Err(ExchangeError::Limit(failure)) => return Err(failure),
                Err(ExchangeError::Network(error)) => error,
            };
            if !is_unsafe || !error.may_have_arrived {
                break error;
            }
            // A guest that set a timeout expects the error, and so gets it in place of a pause or a resend.
            if error.is_guest_timeout() {
                call.mark_in_doubt(&description);
                break error;
            }
            if !permit.idempotent {
                return Ok(CallOutcome::Unknown);
            }
            let Some(delay) = delays.next() else { break error };
            tokio::time::sleep(delay).await;
            call.mark_in_doubt(&description);
        };

        let what = if error.may_have_arrived { "got no whole response" } else { "could not be sent" };
        if error.is_denied {
            return Err(failure(FailureKind::Denied, format!("{what}: {error}")));
        }
        Ok(self.error_reply(error.code, failure(FailureKind::Node, format!("{what}: {error}")), Retention::Never))
    }
}

impl Http {
    pub fn for_sdks(network: Arc<Network>) -> Self {
        Self { network, is_wasi: false }
    }

    pub fn for_wasi(network: Arc<Network>) -> Self {
        Self { network, is_wasi: true }
    }

    /// Sends the request once, and reads all of the response.
    async fn exchange(
        &self,
        request: &HttpRequest,
        permit: &HttpPermit,
        call: &CallContext,
    ) -> Result<HttpResponse, ExchangeError> {
        let mut outgoing = reqwest::Request::new(request.method.clone(), request.url.clone());
        *outgoing.headers_mut() = request.headers.clone();
        if !request.body.is_empty() {
            *outgoing.body_mut() = Some(request.body.clone().into());
        } else if !request.method.is_safe() {
            outgoing.headers_mut().insert(CONTENT_LENGTH, 0.into());
        }
        let response = self.network.send(outgoing, permit.reach, request.timeouts).await;
        let response = response.map_err(ExchangeError::Network)?;
        let status = response.status();
        let headers = response.headers().clone();
        let mut held_headers = call.task().reservation();
        let header_bytes = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        held_headers.add(header_bytes).map_err(ExchangeError::Limit)?;

        let read = async {
            let mut body =
                ResponseBody::open(response, BODY_LIMIT, request.timeouts.between_bytes, call.task()).await?;
            let mut bytes = Vec::new();
            let mut held_body = call.task().reservation();
            while let Some(piece) = body.next_piece().await? {
                held_body.add(piece.len())?;
                bytes.extend_from_slice(&piece);
            }
            Ok(HttpResponse::new(status, &headers, bytes, body.was_compressed, &permit.secrets))
        };
        read.await.map_err(|error| match error {
            BodyError::Network(error) => ExchangeError::Network(error),
            BodyError::Limit(failure) => ExchangeError::Limit(failure),
            BodyError::Encoding(_) => ExchangeError::Undecodable(status, error),
        })
    }

    /// WASI needs the error's code again on a replay, so there the code is journalled as the reply.
    fn error_reply(&self, code: HttpErrorCode, failure: Failure, retention: Retention) -> CallOutcome {
        CallOutcome::Replied(if self.is_wasi {
            CallReply::new(Json::of(&WasiReply::from_error(code, failure.message)), retention)
        } else {
            CallReply::failed(failure, retention)
        })
    }
}
