//! The requests of `rmcp`'s Streamable HTTP transport, sent through the host's own network rules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt as _};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use osier_sandbox::capability::wasi_http::HttpTimeouts;
use osier_sandbox::limits::BODY_BYTES;
use osier_sandbox::text::{clip, escape_invalid_utf8};
use reqwest::{Request, Response};
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, GetExtensions as _, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::common::http_header::{HEADER_LAST_EVENT_ID, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use rmcp_sse::{Sse, SseStream};
use tokio::sync::watch;

use super::error::{McpError, McpErrorKind, TOO_LARGE};
use super::grant::Endpoint;
use super::reply_bytes::ReplyBytes;
use crate::network::{BodyError, BodyLimit, Network, NetworkError, ResponseBody};
use crate::secrets::Secrets;

const BODY_LIMIT: BodyLimit = BodyLimit { name: "body size", bytes: BODY_BYTES };
const ERROR_BODY_BYTES: usize = 64 << 10;
const EVENT_STREAM: &str = "text/event-stream";

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type TransportResult<T> = Result<T, StreamableHttpError<McpError>>;

/// It holds the URL and headers itself, so that `rmcp` has no secret to log.
#[derive(Clone)]
pub struct HttpClient {
    pub network: Arc<Network>,
    pub endpoint: Arc<Endpoint>,
    pub secrets: Arc<Secrets>,
    /// False from the start of a session until the request for its own stream of events has been answered.
    pub is_listening: watch::Sender<bool>,
}

impl HttpClient {
    pub fn into_transport(self) -> StreamableHttpClientTransport<Self> {
        // A stream that breaks is resumed for about seven seconds, and then its call counts as lost.
        let mut retries = ExponentialBackoff::default();
        (retries.max_times, retries.base_duration) = (Some(5), Duration::from_millis(250));
        let mut config = StreamableHttpClientTransportConfig::default().max_concurrent_requests(1024);
        config.retry_config = Arc::new(retries);
        StreamableHttpClientTransport::with_client(self, config)
    }

    async fn send(&self, mut request: Request, session: Option<&str>, headers: Headers) -> TransportResult<Response> {
        let all = request.headers_mut();
        all.extend(self.endpoint.headers.clone());
        all.extend(headers);
        all.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if let Some(session) = session.and_then(|id| HeaderValue::from_str(id).ok()) {
            all.insert(HEADER_SESSION_ID, session);
        }
        let response = self.network.send(request, self.endpoint.reach, HttpTimeouts::default()).await;
        let response = response.map_err(|error| StreamableHttpError::Client(error.into()))?;
        if session.is_some() && response.status() == StatusCode::NOT_FOUND {
            return Err(StreamableHttpError::SessionExpired);
        }
        Ok(response)
    }

    fn request(&self, method: Method) -> Request {
        Request::new(method, self.endpoint.url.clone())
    }

    /// What a response that is no success says to the request `message`.
    async fn refusal(
        &self,
        message: &ClientJsonRpcMessage,
        response: Response,
    ) -> Result<ServerJsonRpcMessage, McpError> {
        let status = response.status();
        let body = read(response, ERROR_BODY_BYTES, ReplyBytes::default()).await.unwrap_or_default();
        let body = self.secrets.scrub(&escape_invalid_utf8(&body));
        let stated = match serde_json::from_str(&body) {
            Ok(ServerJsonRpcMessage::Error(refusal)) => Some(refusal.error),
            _ => None,
        };
        let error = McpError { code: stated.as_ref().map(|error| error.code), ..status_error(status, &body) };
        let ClientJsonRpcMessage::Request(request) = message else { return Err(error) };
        let is_probe = matches!(request.request, ClientRequest::DiscoverRequest(_));
        if !is_probe || !status.is_client_error() || matches!(status.as_u16(), 401 | 403 | 407 | 429) {
            return Err(error);
        }
        // An older server refuses the probe in words of its own. As an error with the probe's id, that leads to `initialize`.
        let refusal = stated.unwrap_or_else(|| ErrorData::invalid_request(error.cause, None));
        Ok(ServerJsonRpcMessage::error(refusal, Some(request.id.clone())))
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = McpError;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        mut headers: Headers,
    ) -> TransportResult<StreamableHttpPostResponse> {
        let mut request = self.request(Method::POST);
        *request.body_mut() = Some(serde_json::to_vec(&message)?.into());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let response = self.send(request, session.as_deref(), headers).await?;
        if !response.status().is_success() {
            let refusal = self.refusal(&message, response).await.map_err(StreamableHttpError::Client)?;
            return Ok(StreamableHttpPostResponse::Json(refusal, None));
        }
        let ClientJsonRpcMessage::Request(request) = message else { return Ok(StreamableHttpPostResponse::Accepted) };
        if response.status() == StatusCode::ACCEPTED {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let session = response.headers().get(HEADER_SESSION_ID).and_then(|id| id.to_str().ok()).map(str::to_owned);
        if session.is_some() && matches!(request.request, ClientRequest::InitializeRequest(_)) {
            self.is_listening.send_replace(false);
        }
        let counted = request.request.extensions().get::<ReplyBytes>().cloned().unwrap_or_default();
        let reply = async {
            if is_event_stream(&response) {
                let events = events(response, Some(request.id), counted).await?;
                return Ok(StreamableHttpPostResponse::Sse(events, session));
            }
            let reply = serde_json::from_slice(&read(response, usize::MAX, counted).await?).map_err(|error| {
                let why = self.secrets.scrub(&error.to_string());
                McpErrorKind::Answered.because(format_args!("its reply is not valid MCP: {why}"))
            })?;
            Ok(StreamableHttpPostResponse::Json(reply, session))
        };
        reply.await.map_err(StreamableHttpError::Client)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> TransportResult<Events> {
        let mut request = self.request(Method::GET);
        if let Some(id) = last_event.and_then(|id| HeaderValue::try_from(id).ok()) {
            request.headers_mut().insert(HEADER_LAST_EVENT_ID, id);
        }
        let response = self.send(request, session.as_deref(), headers).await;
        self.is_listening.send_replace(true);
        let response = response?;
        if response.status().is_server_error() {
            return Err(StreamableHttpError::Client(status_error(response.status(), "")));
        }
        if !response.status().is_success() || !is_event_stream(&response) {
            return Err(StreamableHttpError::ServerDoesNotSupportSse);
        }
        events(response, None, ReplyBytes::default()).await.map_err(StreamableHttpError::Client)
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> TransportResult<()> {
        self.send(self.request(Method::DELETE), Some(&session), headers).await.map(drop)
    }
}

fn status_error(status: StatusCode, body: &str) -> McpError {
    let kind = match status {
        // These come from a gateway, which cannot tell what the server behind it did.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => McpErrorKind::Lost,
        _ if status.is_server_error() && status != StatusCode::SERVICE_UNAVAILABLE => McpErrorKind::Answered,
        _ => McpErrorKind::Unsent,
    };
    let advice = match status {
        StatusCode::UNAUTHORIZED => "; give its token in `headers`",
        _ if status.is_redirection() => "; redirects are not followed, so put the final address in `url`",
        _ => "",
    };
    let body = if body.trim().is_empty() { String::new() } else { format!(": {:?}", clip(body.trim(), 300)) };
    kind.because(format_args!("it answered {status}{body}{advice}"))
}

fn is_event_stream(response: &Response) -> bool {
    let declared = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    declared.and_then(|text| text.parse::<mime::Mime>().ok()).is_some_and(|mime| mime.essence_str() == EVENT_STREAM)
}

/// The body, or a little more than `enough` bytes of it.
async fn read(response: Response, enough: usize, counted: ReplyBytes) -> Result<Vec<u8>, McpError> {
    let mut body = ResponseBody::open(response, BODY_LIMIT, None, None).await?;
    let mut bytes = Vec::new();
    while bytes.len() < enough
        && let Some(piece) = body.next_piece().await?
    {
        counted.add(piece.len())?;
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

/// The events of a response to `request`. If they pass a limit or cannot be decoded, the last is an error in reply to that request.
async fn events(response: Response, request: Option<RequestId>, counted: ReplyBytes) -> Result<Events, McpError> {
    let body = ResponseBody::open(response, BODY_LIMIT, None, None).await?;
    let pieces = stream::try_unfold((body, counted), |(mut body, counted)| async {
        let Some(piece) = body.next_piece().await? else { return Ok(None) };
        counted.add(piece.len())?;
        Ok::<_, McpError>(Some((piece, (body, counted))))
    });
    let events = SseStream::from_bytes_stream(pieces).map(move |event| {
        if let Err(SseError::Body(error)) = &event
            && let Some(McpError { kind: McpErrorKind::Answered, cause, .. }) = error.downcast_ref()
            && request.is_some()
        {
            let reply = ServerJsonRpcMessage::error(ErrorData::internal_error(cause.clone(), None), request.clone());
            return Ok(Sse::default().data(osier_graph::Json::of(&reply).text()));
        }
        event
    });
    Ok(events.boxed())
}

impl From<NetworkError> for McpError {
    fn from(error: NetworkError) -> Self {
        let kind = match (error.is_denied, error.may_have_arrived) {
            (true, _) => McpErrorKind::Denied,
            (false, true) => McpErrorKind::Lost,
            (false, false) => McpErrorKind::Unsent,
        };
        kind.because(error)
    }
}

impl From<BodyError> for McpError {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Network(error) => McpErrorKind::Lost.because(error),
            BodyError::Limit(_) => McpErrorKind::Answered.because(TOO_LARGE),
            BodyError::Encoding(_) => McpErrorKind::Answered.because(error),
        }
    }
}
