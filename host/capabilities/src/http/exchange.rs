//! Sending one granted request, and deciding what the journal keeps of how that went.

use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use osier_graph::{Failure, FailureKind, Json, Usage};
use osier_sandbox::capability::wasi_http::{HttpErrorCode, WasiReply};
use osier_sandbox::capability::{CallContext, CallOutcome, CallReply, Retention};
use osier_sandbox::limits::BODY_BYTES;
use osier_sandbox::text::clip;

use super::grant::HttpPermit;
use super::request::HttpRequest;
use super::response::HttpResponse;
use super::stream::{ResponseStream, StreamError, error_piece};
use super::{HttpInterface, model};
use crate::model_span::ModelSpan;
use crate::network::{BodyError, BodyLimit, Network, NetworkError, ResponseBody};

/// The wait before each resend of an idempotent request whose response was lost.
const RESEND_DELAYS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1600)];
/// Statuses which say that the server did not act on the request.
const NOT_PROCESSED: [StatusCode; 3] =
    [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE, StatusCode::PROXY_AUTHENTICATION_REQUIRED];
const BODY_LIMIT: BodyLimit = BodyLimit { name: "body size", bytes: BODY_BYTES };

pub struct Exchange<'a> {
    pub network: &'a Network,
    pub interface: HttpInterface,
    /// With its secrets in it.
    pub request: HttpRequest,
    pub permit: HttpPermit,
    pub description: String,
    pub call: &'a CallContext,
    /// For a request to a model.
    pub span: Option<ModelSpan>,
}

enum Received {
    Whole(HttpResponse),
    /// The head of a response whose body is still to be streamed.
    Head(HttpResponse, ResponseBody),
}

enum ExchangeError {
    Network(NetworkError),
    Limit(Failure),
    /// The server answered with this status, but the body could not be decoded.
    Undecodable(StatusCode, BodyError),
    Cancelled,
    /// The guest has ended, and the request is a plain read.
    Abandoned,
}

impl Exchange<'_> {
    pub async fn run(&self) -> Result<CallOutcome, Failure> {
        let is_unsafe = self.request.is_unsafe();
        let mut delays = RESEND_DELAYS.into_iter();
        let error = loop {
            let error = match self.send_while_wanted().await {
                Ok(Received::Whole(response)) => return Ok(self.whole_reply(response)),
                Ok(Received::Head(head, body)) => return self.streamed_reply(head, body).await,
                // The server has acted, so the error is kept as its reply would be, and no retry sends it again.
                Err(ExchangeError::Undecodable(status, error)) => {
                    let what = format!("was answered {status}, but {error}");
                    return Ok(self.error_reply(
                        HttpErrorCode::ResponseContentCoding,
                        true,
                        &what,
                        self.retention(status),
                    ));
                }
                Err(ExchangeError::Limit(failure)) => return Err(failure),
                Err(ExchangeError::Abandoned) => return Ok(CallOutcome::Abandoned),
                Err(ExchangeError::Cancelled) => {
                    self.mark_in_doubt();
                    return Ok(self.error_reply(
                        HttpErrorCode::ConnectionTerminated,
                        true,
                        "was cancelled",
                        Retention::Never,
                    ));
                }
                Err(ExchangeError::Network(error)) => error,
            };
            if !is_unsafe || !error.may_have_arrived {
                break error;
            }
            // A guest that set a timeout expects the error, and so gets it in place of a pause or a resend.
            if error.is_guest_timeout() {
                self.mark_in_doubt();
                break error;
            }
            if !self.permit.idempotent {
                return Ok(CallOutcome::Unknown);
            }
            let Some(delay) = delays.next() else { break error };
            tokio::time::sleep(delay).await;
            self.mark_in_doubt();
        };

        let what = if error.may_have_arrived { "got no whole response" } else { "could not be sent" };
        let what = format!("{what}: {error}");
        if error.is_denied {
            return Err(self.failure(FailureKind::Denied, &what).under("allow.http"));
        }
        Ok(self.error_reply(error.code, error.may_have_arrived, &what, Retention::Never))
    }

    async fn send_while_wanted(&self) -> Result<Received, ExchangeError> {
        if self.interface != HttpInterface::Fetch {
            return self.send().await;
        }
        tokio::select! {
            biased;
            () = self.call.cancelled() => Err(ExchangeError::Cancelled),
            _ = self.call.guest_ended(), if self.request.method.is_safe() => Err(ExchangeError::Abandoned),
            received = self.send() => received,
        }
    }

    /// Sends the request once. A response of known length is read whole, so that its loss can be told from its end.
    async fn send(&self) -> Result<Received, ExchangeError> {
        let Self { request, permit, call, .. } = self;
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
            let was_compressed = body.was_compressed;
            let with_body = |bytes| HttpResponse::new(status, &headers, bytes, was_compressed, &permit.secrets);
            if self.interface == HttpInterface::Fetch && !headers.contains_key(CONTENT_LENGTH) {
                return Ok(Received::Head(with_body(Vec::new()), body));
            }
            let mut bytes = Vec::new();
            let mut held_body = call.task().reservation();
            while let Some(piece) = body.next_piece().await? {
                held_body.add(piece.len())?;
                bytes.extend_from_slice(&piece);
            }
            Ok(Received::Whole(with_body(bytes)))
        };
        read.await.map_err(|error| match error {
            BodyError::Network(error) => ExchangeError::Network(error),
            BodyError::Limit(failure) => ExchangeError::Limit(failure),
            BodyError::Encoding(_) => ExchangeError::Undecodable(status, error),
        })
    }

    fn whole_reply(&self, response: HttpResponse) -> CallOutcome {
        let retention = self.retention(response.status);
        let usage = self.model_usage(response.status, &response.body);
        let value =
            if self.interface == HttpInterface::Wasi { response.into_wasi_reply() } else { response.into_sdk_reply() };
        CallOutcome::Replied(CallReply { usage, ..CallReply::new(value, retention) })
    }

    /// An error in the body is the reply's last piece. A retry of the task then treats the response as lost.
    async fn streamed_reply(&self, head: HttpResponse, body: ResponseBody) -> Result<CallOutcome, Failure> {
        let status = head.status;
        let mut retention = self.retention(status);
        let stream = ResponseStream { call: self.call, secrets: &self.permit.secrets, request: &self.request };
        let mut received = Vec::new();
        let cut =
            |code, why: &str| error_piece(code, true, &self.failure(FailureKind::Node, &format!("was cut off: {why}")));
        let relayed = stream.relay(head, body, &mut received).await;
        if relayed.is_err() && retention == Retention::Always {
            self.mark_in_doubt();
            retention = Retention::Never;
        }
        let last = match relayed {
            Ok(()) => Json::empty_object(),
            Err(StreamError::Body(BodyError::Limit(failure))) => return Err(failure),
            Err(StreamError::Body(BodyError::Network(error))) => cut(error.code, &error.to_string()),
            Err(StreamError::Body(error)) => cut(HttpErrorCode::ResponseContentCoding, &error.to_string()),
            Err(StreamError::Unwanted) => cut(HttpErrorCode::ConnectionTerminated, "the task had stopped reading it"),
        };
        let usage = self.model_usage(status, &received);
        Ok(CallOutcome::Replied(CallReply { usage, ..CallReply::new(last, retention) }))
    }

    /// Libraries need the error's code again on a replay, so for them the code is journalled as the reply.
    fn error_reply(
        &self,
        code: HttpErrorCode,
        may_have_arrived: bool,
        what: &str,
        retention: Retention,
    ) -> CallOutcome {
        if let Some(span) = &self.span {
            span.failed(None);
        }
        let failure = self.failure(FailureKind::Node, what);
        CallOutcome::Replied(match self.interface {
            HttpInterface::Sdk => CallReply::failed(failure, retention),
            HttpInterface::Fetch => CallReply::new(error_piece(code, may_have_arrived, &failure), retention),
            HttpInterface::Wasi => CallReply::new(Json::of(&WasiReply::from_error(code, failure.message)), retention),
        })
    }

    /// Reads and counts the tokens of a model's response.
    fn model_usage(&self, status: StatusCode, body: &[u8]) -> Option<Usage> {
        let span = self.span.as_ref()?;
        if !status.is_success() {
            span.failed(Some(status.as_u16()));
        }
        model::usage_in(body).inspect(|usage| span.used(*usage))
    }

    fn retention(&self, status: StatusCode) -> Retention {
        if self.request.is_unsafe() && !NOT_PROCESSED.contains(&status) { Retention::Always } else { Retention::Never }
    }

    fn mark_in_doubt(&self) {
        if self.request.is_unsafe() {
            self.call.mark_in_doubt(&self.description);
        }
    }

    fn failure(&self, kind: FailureKind, what: &str) -> Failure {
        kind.because(clip(&self.permit.secrets.scrub(&format!("{} {what}", self.description)), 1000))
    }
}
