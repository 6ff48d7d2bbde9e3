//! HTTP sessions, for clients of the protocol from before 2026-07-28.
//!
//! A session's id says all that a server must know of it. So any server of a cluster can take any request, a restart
//! ends no session, and an idle one costs nothing. Each request is served by itself, and is remembered only while it
//! is in progress, so that a cancellation or an answer can find it.

use std::collections::HashMap;
use std::future::ready;
use std::io;
use std::sync::Arc;

use axum::http::HeaderValue;
use axum::http::request::Parts;
use futures::channel::mpsc;
use futures::{Stream, StreamExt, stream};
use indexmap::IndexMap;
use osier::CancellationToken;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{
    ClientCapabilities, ClientJsonRpcMessage, ClientNotification, ClientRequest, ElicitationCapability, GetExtensions,
    Implementation, InitializeRequestParams, JsonRpcMessage, ProtocolVersion, RequestId, ServerJsonRpcMessage,
    ToolListChangedNotification,
};
use rmcp::transport::streamable_http_server::session::ServerSseMessage;
use rmcp::transport::streamable_http_server::session::never::NeverTransport;
use rmcp::transport::streamable_http_server::{SessionId, SessionManager};
use uuid::Uuid;

use super::handler::Handler;
use super::report::{ignore, includes_logs};
use super::{Mcp, call};
use crate::users::Caller;

/// Begin the id of a session whose client shows forms, and of one whose client does not.
const WITH_FORMS: &str = "forms-";
const WITHOUT_FORMS: &str = "plain-";
const MAX_NOTES: usize = 4_096;

pub struct Sessions {
    mcp: Arc<Mcp>,
    in_progress: Arc<Mutex<HashMap<ExchangeKey, Exchange>>>,
    /// For the latest sessions that have set a log level or have been closed.
    notes: Mutex<IndexMap<SessionId, Note>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Note {
    WantsLogs(bool),
    Closed,
}

type ExchangeKey = (SessionId, RequestId);

/// One request in progress.
struct Exchange {
    inbox: mpsc::Sender<ClientJsonRpcMessage>,
    cancel: CancellationToken,
}

/// Ends an exchange once its response has been sent or its client has left. A stream cannot be resumed.
struct EndOnDrop {
    in_progress: Arc<Mutex<HashMap<ExchangeKey, Exchange>>>,
    key: ExchangeKey,
    cancel: CancellationToken,
}

pub fn new_id(shows_forms: bool) -> String {
    format!("{}{}", if shows_forms { WITH_FORMS } else { WITHOUT_FORMS }, Uuid::new_v4())
}

/// What a user's session is called inside the server. Another user who sends the same id is in a session of their own.
pub fn id_for_user(given: &HeaderValue, user: &str) -> HeaderValue {
    let own_id = || {
        let (kind, unique) = given.to_str().ok()?.split_at_checked(WITH_FORMS.len())?;
        let digest = osier::graph::Digest::of(format!("{} {user}", Uuid::try_parse(unique).ok()?));
        HeaderValue::try_from(format!("{kind}{}", Uuid::from_slice(&digest.0[..16]).ok()?)).ok()
    };
    own_id().unwrap_or(HeaderValue::from_static("malformed"))
}

impl Sessions {
    pub fn new(mcp: Arc<Mcp>) -> Self {
        Self { mcp, in_progress: Arc::default(), notes: Mutex::default() }
    }

    fn note(&self, session: &SessionId, note: Note) {
        let mut notes = self.notes.lock();
        notes.insert(session.clone(), note);
        if notes.len() > MAX_NOTES {
            notes.drain(..MAX_NOTES / 4);
        }
    }

    fn is_cluster(&self) -> bool {
        self.mcp.app.config.dispatcher.is_some()
    }

    fn handler(&self, key: &ExchangeKey) -> Handler {
        let wants_logs = match self.notes.lock().get(&key.0) {
            Some(Note::WantsLogs(wants_logs)) => *wants_logs,
            // The client may have asked another server for them.
            _ => self.is_cluster(),
        };
        Handler {
            wants_logs: wants_logs.into(),
            can_send_requests: !self.is_cluster(),
            call_id: self.is_cluster().then(|| call_id(key)),
            ..Handler::new(self.mcp.clone())
        }
    }

    async fn cancel(&self, user: Option<&str>, key: ExchangeKey) {
        let cancel = self.in_progress.lock().get(&key).map(|exchange| exchange.cancel.clone());
        if let Some(cancel) = cancel {
            cancel.cancel();
        } else if self.is_cluster()
            && let Err(error) = call::cancel_elsewhere(&self.mcp, user, call_id(&key)).await
        {
            tracing::warn!(detail = error.detail, "an MCP call could not be cancelled");
        }
    }
}

impl SessionManager for Sessions {
    type Error = io::Error;
    type Transport = NeverTransport;

    async fn create_session(&self) -> io::Result<(SessionId, NeverTransport)> {
        Err(handshake_is_elsewhere())
    }

    async fn initialize_session(&self, _: &SessionId, _: ClientJsonRpcMessage) -> io::Result<ServerJsonRpcMessage> {
        Err(handshake_is_elsewhere())
    }

    async fn has_session(&self, session: &SessionId) -> io::Result<bool> {
        let unique = session.strip_prefix(WITH_FORMS).or_else(|| session.strip_prefix(WITHOUT_FORMS));
        let is_well_formed = unique.is_some_and(|unique| Uuid::try_parse(unique).is_ok());
        Ok(is_well_formed && self.notes.lock().get(session) != Some(&Note::Closed))
    }

    async fn close_session(&self, session: &SessionId) -> io::Result<()> {
        self.note(session, Note::Closed);
        for (_, exchange) in self.in_progress.lock().iter().filter(|(key, _)| key.0 == *session) {
            exchange.cancel.cancel();
        }
        Ok(())
    }

    async fn create_stream(
        &self,
        session: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> io::Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        let JsonRpcMessage::Request(request) = &message else { return Err(io::Error::other("it is not a request")) };
        #[expect(deprecated, reason = "MCP is retiring log messages, which today's clients still show")]
        if let ClientRequest::SetLevelRequest(request) = &request.request {
            self.note(session, Note::WantsLogs(includes_logs(request.params.level)));
        }
        let key = (session.clone(), request.id.clone());
        let client = client_info(session, request.request.extensions().get());
        let cancel = CancellationToken::new();
        let (inbox, received) = mpsc::channel(1);
        let (outbox, sent) = mpsc::channel::<ServerJsonRpcMessage>(16);
        let transport = (outbox, stream::iter([message]).chain(received));
        let handler = self.handler(&key);
        let service = rmcp::service::serve_directly_with_ct::<RoleServer, _, _, _, _>(
            handler,
            transport,
            Some(client),
            cancel.clone(),
        );
        tokio::spawn(service.waiting());

        // Of two requests in progress with one id, only the first can be cancelled or be sent answers.
        self.in_progress.lock().entry(key.clone()).or_insert(Exchange { inbox, cancel: cancel.clone() });
        let end = EndOnDrop { in_progress: self.in_progress.clone(), key, cancel };
        Ok(stream::unfold((sent, Some(end)), |(mut sent, end)| async move {
            let end = end?;
            let mut message = end.cancel.run_until_cancelled(sent.next()).await??;
            if let JsonRpcMessage::Request(request) = &mut message {
                request.id = join_ids(&end.key.1, &request.id);
            }
            let is_last = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
            Some((ServerSseMessage::from_message(message), (sent, (!is_last).then_some(end))))
        }))
    }

    async fn accept_message(&self, session: &SessionId, mut message: ClientJsonRpcMessage) -> io::Result<()> {
        let id = match &mut message {
            JsonRpcMessage::Response(response) => Some(&mut response.id),
            JsonRpcMessage::Error(error) => error.id.as_mut(),
            JsonRpcMessage::Notification(notification) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notification.notification
                    && let Some(id) = cancelled.params.request_id.clone()
                {
                    let request = cancelled.extensions.get::<Parts>();
                    let caller = request.and_then(|request| request.extensions.get::<Caller>());
                    self.cancel(caller.and_then(Caller::user), (session.clone(), id)).await;
                }
                None
            }
            JsonRpcMessage::Request(_) => None,
        };
        let Some(id) = id else { return Ok(()) };
        let Some((outer, own)) = split_ids(id) else { return Ok(()) };
        *id = own;
        if let Some(exchange) = self.in_progress.lock().get_mut(&(session.clone(), outer)) {
            ignore(exchange.inbox.try_send(message));
        }
        Ok(())
    }

    async fn create_standalone_stream(
        &self,
        _: &SessionId,
    ) -> io::Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        Ok(self.mcp.tools.changes().then(|()| {
            let changed = ServerJsonRpcMessage::notification(ToolListChangedNotification::default().into());
            ready(ServerSseMessage::from_message(changed))
        }))
    }

    /// No event has an id, so there is nothing to send again.
    async fn resume(
        &self,
        session: &SessionId,
        _: String,
    ) -> io::Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.create_standalone_stream(session).await
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.cancel.cancel();
        let mut in_progress = self.in_progress.lock();
        if in_progress.get(&self.key).is_some_and(|exchange| exchange.cancel.is_cancelled()) {
            in_progress.remove(&self.key);
        }
    }
}

fn handshake_is_elsewhere() -> io::Error {
    io::Error::other("`initialize` is answered without a session")
}

/// As much of the client's `initialize` as its session's id and its request tell.
fn client_info(session: &str, request: Option<&Parts>) -> InitializeRequestParams {
    let mut capabilities = ClientCapabilities::default();
    capabilities.elicitation = session.starts_with(WITH_FORMS).then(ElicitationCapability::new);
    let named = request.and_then(|request| request.headers.get("mcp-protocol-version"));
    let version = ProtocolVersion::KNOWN_VERSIONS.iter().find(|known| named.is_some_and(|it| it == known.as_str()));
    let mut info = InitializeRequestParams::new(capabilities, Implementation::default());
    info.protocol_version = version.cloned().unwrap_or(ProtocolVersion::V_2025_03_26);
    info
}

fn call_id((session, request): &ExchangeKey) -> String {
    osier::graph::Digest::of(format!("{session} {request:?}")).to_string()
}

/// Each exchange numbers its own requests from 0, so on the wire they carry the id of the client's request too.
fn join_ids(outer: &RequestId, own: &RequestId) -> RequestId {
    RequestId::String(serde_json::json!([outer, own]).to_string().into())
}

fn split_ids(joined: &RequestId) -> Option<(RequestId, RequestId)> {
    let RequestId::String(text) = joined else { return None };
    serde_json::from_str(text).ok()
}
