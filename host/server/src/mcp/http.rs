//! `/mcp`: MCP's streamable HTTP transport.
//!
//! The SDK speaks the protocol. This puts the server's own limits in front of it, and takes what LangGraph's server
//! takes and the SDK would not: a client with no session, one that accepts only JSON, and `params.context`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use osier::Json;
use osier::graph::json::MAX_JSON_BYTES;
use rmcp::model::ClientCapabilities;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use tokio::time::timeout;

use super::handler::{Handler, HttpDetails};
use super::numbers::ExactArguments;
use super::sessions::{self, Sessions};
use super::{Mcp, ModelAnswers};
use crate::app::App;
use crate::error::Result;
use crate::openapi::{Object, about};
use crate::reads::Reads;
use crate::request::read_body;
use crate::routes::Access::Users;
use crate::routes::Routes;
use crate::users::Caller;

const SESSION_HEADER: &str = "mcp-session-id";
const JSON: &str = "application/json";
const EVENT_STREAM: &str = "text/event-stream";
/// After this long, a call's headers are sent, and then something blank at this interval until it has more to say.
const HEARTBEAT: Duration = Duration::from_secs(1);

struct Services {
    without_session: StreamableHttpService<Handler, NeverSessionManager>,
    with_session: StreamableHttpService<Handler, Sessions>,
}

/// The few fields of a message that decide how it is served. The SDK says what is wrong with one that is malformed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    method: String,
    params: EnvelopeParams,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EnvelopeParams {
    capabilities: ClientCapabilities,
    context: Option<Json>,
}

pub fn add_routes(mut routes: Routes, app: Arc<App>, reads: Reads, model_answers: ModelAnswers) -> Routes {
    let mcp = Mcp::new(app, reads, model_answers);
    let sessions = Arc::new(Sessions::new(mcp.clone()));
    let handler = move || Ok(Handler::new(mcp.clone()));
    // The guard has checked `Host` and `Origin`.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_JSON_BYTES)
        .with_sse_retry(None)
        .with_json_response(true);
    let services = Services {
        with_session: StreamableHttpService::new(handler.clone(), sessions, config.clone()),
        without_session: StreamableHttpService::new(handler, Arc::default(), config.with_legacy_session_mode(false)),
    };
    let services = Arc::new(services);
    let handler = move |caller: Caller, request: Request| serve(services, caller, request);
    for path in ["/mcp", "/mcp/"] {
        let send = about("Send an MCP message").events().body::<Object>();
        let send = send.or_reply::<Object>(StatusCode::OK).or_status(StatusCode::ACCEPTED);
        routes = routes
            .post(path, Users, handler.clone(), send)
            .get(path, Users, handler.clone(), about("Listen to an MCP session").events())
            .delete(path, Users, handler.clone(), about("End an MCP session").status(StatusCode::ACCEPTED));
    }
    routes
}

async fn serve(services: Arc<Services>, caller: Caller, request: Request) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let body = read_body(Request::from_parts(parts.clone(), body), MAX_JSON_BYTES).await?;
    let Envelope { method, params } = serde_json::from_slice(&body).unwrap_or_default();
    let takes_events = mentions(&parts.headers, header::ACCEPT, EVENT_STREAM);
    parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let arguments = ExactArguments::default();
    arguments.read_message(&body);
    if let (Some(user), Some(session)) = (caller.user(), parts.headers.get_mut(SESSION_HEADER)) {
        *session = sessions::id_for_user(session, user);
    }
    parts.extensions.insert(HttpDetails { caller, context: params.context, takes_events, arguments });
    let is_handshake = method == "initialize";
    let has_session =
        !is_handshake && parts.headers.contains_key(SESSION_HEADER) && (takes_events || method.is_empty());
    let request = Request::from_parts(parts, Body::from(body));

    let mut pending = async move {
        let response = match has_session {
            true => services.with_session.handle(request).await,
            false => services.without_session.handle(request).await,
        };
        response.map(Body::new)
    }
    .boxed();
    if method == "tools/call" {
        return Ok(timeout(HEARTBEAT, &mut pending).await.unwrap_or_else(|_| keep_alive(pending, takes_events)));
    }
    let response = pending.await;
    if is_handshake && takes_events && response.status().is_success() {
        let shows_forms = params.capabilities.elicitation.is_some_and(|elicitation| elicitation.supports_form());
        return Ok(([(SESSION_HEADER, sessions::new_id(shows_forms))], response).into_response());
    }
    Ok(response)
}

/// Begins the response before the SDK does, so that no proxy gives up on it and the request's body is no longer charged.
fn keep_alive(pending: BoxFuture<'static, Response>, takes_events: bool) -> Response {
    let text = |text: &'static str| stream::iter([Ok(Bytes::from_static(text.as_bytes()))]);
    let pieces = stream::unfold(Some(pending), move |pending| async move {
        let mut pending = pending?;
        let Ok(response) = timeout(HEARTBEAT, &mut pending).await else {
            return Some((text(if takes_events { ":\n\n" } else { "\n" }).boxed(), Some(pending)));
        };
        let needs_framing = takes_events && !mentions(response.headers(), header::CONTENT_TYPE, EVENT_STREAM);
        let body = response.into_body().into_data_stream();
        Some((if needs_framing { text("data: ").chain(body).chain(text("\n\n")).boxed() } else { body.boxed() }, None))
    });
    let content_type = if takes_events { EVENT_STREAM } else { JSON };
    let headers = [("content-type", content_type), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(pieces.flatten())).into_response()
}

fn mentions(headers: &HeaderMap, name: header::HeaderName, media_type: &str) -> bool {
    let mut values = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    values.any(|value| value.to_ascii_lowercase().contains(media_type))
}
