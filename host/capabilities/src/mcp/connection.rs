//! One connection to a server, which many tasks share, and the calls that are open on it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use indexmap::IndexMap;
use osier_graph::{Json, McpProtocol, suggest};
use osier_sandbox::capability::TaskContext;
use osier_sandbox::limits::BODY_BYTES;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientConfig, ClientRequest, ElicitRequestParams, ElicitResult,
    Implementation, ListToolsRequest, PaginatedRequestParams, ProtocolVersion, RequestId, ServerResult, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientLifecycleMode, ClientServiceExt as _, InboundStreamOrigin, PeerRequestOptions,
    RequestContext, RequestHandle, RunningService,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ClientHandler, ErrorData, RoleClient, ServiceError};
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::error::{McpError, McpErrorKind};
use super::grant::{Address, GrantedServer};
use super::http::HttpClient;
use super::process::Process;
use super::reply_bytes::ReplyBytes;
use super::routing::{CallNumber, Routing, ServerQuestion};
use crate::network::Network;

const MAX_PAGES: usize = 1_000;
/// How long a server that has left a request unanswered gets to show that it still answers others.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Some servers send nothing on a session's own stream, not even its headers, until they have an event.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than `rmcp` waits for the replies of a connection that is closing.
const SILENCE: Duration = Duration::from_secs(5);
/// How near the next request's id may come to one that must not be used again.
const ID_MARGIN: i64 = 8;

pub struct Connection {
    client: RunningService<RoleClient, Handler>,
    process: Option<Process>,
    /// The names in its latest list of tools.
    listed: Mutex<Option<HashSet<String>>>,
    /// Set when a request ends without an answer.
    is_suspect: AtomicBool,
    /// Held during each call to a server with `parallel = false`.
    pub turn: tokio::sync::Mutex<()>,
}

/// A call that has been sent. Dropping it before its result cancels it.
pub struct OpenCall {
    pub connection: Arc<Connection>,
    number: CallNumber,
    /// The JSON-RPC id of its request.
    pub id: i64,
    /// `None` once the result has come.
    request: Option<RequestHandle<RoleClient>>,
    questions: mpsc::Receiver<ServerQuestion>,
    pub reply_bytes: ReplyBytes,
}

pub enum CallEvent {
    Result(Box<ServerResult>),
    Question(Box<ServerQuestion>),
}

/// Answers the requests that a server makes of its client.
#[derive(Default)]
struct Handler {
    routing: Mutex<Routing>,
}

impl Connection {
    pub async fn open(server: &GrantedServer, network: &Arc<Network>) -> Result<Self, McpError> {
        if server.settings.protocol == McpProtocol::Legacy {
            return Self::open_with(ClientLifecycleMode::Initialize, server, network).await;
        }
        let newest = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        match Self::open_with(newest, server, network).await {
            // Some older servers exit, or answer with nonsense, if their first request is not `initialize`.
            Err(McpError { kind: McpErrorKind::Lost | McpErrorKind::Answered, .. }) => {
                Self::open_with(ClientLifecycleMode::Initialize, server, network).await
            }
            opened => opened,
        }
    }

    async fn open_with(
        lifecycle: ClientLifecycleMode,
        server: &GrantedServer,
        network: &Arc<Network>,
    ) -> Result<Self, McpError> {
        let limit = server.settings.timeout;
        let handler = Handler::default();
        let (client, process) = match &server.address {
            Address::Program(program) => {
                let (process, output, input) = Process::start(&server.name, program, &server.secrets)?;
                let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(BODY_BYTES);
                (within(limit, Box::pin(handler.serve_with_lifecycle(transport, lifecycle))).await, Some(process))
            }
            Address::Endpoint(endpoint) => {
                let (endpoint, secrets) = (Arc::new(endpoint.clone()), Arc::new(server.secrets_of_errors()));
                let (is_listening, mut listening) = watch::channel(true);
                let transport =
                    HttpClient { network: network.clone(), endpoint, secrets, is_listening }.into_transport();
                let client = within(limit, Box::pin(handler.serve_with_lifecycle(transport, lifecycle))).await;
                if client.is_ok() {
                    // A server may send a call's questions on the session's own stream, and drops them until that is open.
                    _ = timeout(LISTEN_TIMEOUT, listening.wait_for(|is_listening| *is_listening)).await;
                }
                (client, None)
            }
        };
        let client = match (client, &process) {
            (Err(error), Some(process)) => return Err(process.explain(error).await),
            (client, _) => client?,
        };
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(Self { client, process, listed: Mutex::default(), is_suspect: false.into(), turn: Default::default() })
    }

    /// Whether new requests should be sent on it.
    pub async fn is_usable(&self) -> bool {
        if self.client.is_transport_closed() {
            return false;
        }
        // Not every version of the protocol has `ping`.
        !self.is_suspect.swap(false, Relaxed) || within(PROBE_TIMEOUT, self.client.list_tools(None)).await.is_ok()
    }

    /// All of the server's tools, once it is clear that it has those which the graph file names.
    pub async fn list_tools(&self, server: &GrantedServer) -> Result<Vec<Tool>, McpError> {
        let tools = match within(server.settings.timeout, self.read_pages()).await {
            Ok(tools) => tools,
            Err(error) => return Err(self.note_failure(error).await),
        };
        let names = tools.keys().cloned().collect();
        let checked = check_names(server, &names);
        *self.listed.lock() = Some(names);
        checked.map(|()| tools.into_values().collect())
    }

    /// Lists the tools if a call depends on a list that this connection has not yet seen.
    pub async fn prepare_to_call(&self, server: &GrantedServer) -> Result<(), McpError> {
        let is_ready = match &*self.listed.lock() {
            Some(names) => check_names(server, names).is_ok(),
            None => check_names(server, &HashSet::new()).is_ok() && !self.sends_arguments_as_headers(),
        };
        if is_ready { Ok(()) } else { self.list_tools(server).await.map(drop) }
    }

    /// Uses up ids until the next cannot be `earlier`, which another connection may have given to the same call.
    pub async fn avoid_id(&self, earlier: i64, limit: Duration) -> Result<(), McpError> {
        loop {
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::default());
            let request = self.client.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
            let id = number_of(&request.id);
            within(limit, request.await_response()).await?;
            if !(1..=ID_MARGIN).contains(&earlier.saturating_sub(id)) {
                return Ok(());
            }
        }
    }

    pub async fn send(
        self: &Arc<Self>,
        params: CallToolRequestParams,
        task: &TaskContext,
    ) -> Result<OpenCall, McpError> {
        let (number, questions) = self.routing().open();
        let reply_bytes = ReplyBytes::default();
        reply_bytes.count_against(task);
        let mut request = CallToolRequest::new(params);
        request.extensions.insert(reply_bytes.clone());
        let request = ClientRequest::CallToolRequest(request);
        let mut call = OpenCall { connection: self.clone(), number, id: 0, request: None, questions, reply_bytes };
        // This only queues the request, so it fails only if the connection had already closed.
        let request = self.client.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let request = request.map_err(|error| McpError::from(error).before_the_call())?;
        self.routing().sent(number, request.id.clone());
        call.id = number_of(&request.id);
        call.request = Some(request);
        Ok(call)
    }

    async fn read_pages(&self) -> Result<IndexMap<String, Tool>, McpError> {
        let mut tools = IndexMap::new();
        let mut cursor = None;
        let mut bytes = 0;
        for _ in 0..MAX_PAGES {
            let page = self.client.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await?;
            bytes += Json::of(&page).text().len();
            if bytes > BODY_BYTES {
                return Err(McpErrorKind::Answered.because("its list is past the size limit of 16 MiB"));
            }
            for tool in page.tools {
                tools.entry(tool.name.to_string()).or_insert(tool);
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(McpErrorKind::Answered.because(format_args!("its list goes on past the limit of {MAX_PAGES} pages")))
    }

    /// From 2026-07-28, a tool's schema can say that some of its arguments go in HTTP headers too.
    fn sends_arguments_as_headers(&self) -> bool {
        self.process.is_none()
            && self.client.peer_info().is_some_and(|info| info.protocol_version >= ProtocolVersion::STANDARD_HEADERS)
    }

    async fn note_failure(&self, error: McpError) -> McpError {
        if error.kind == McpErrorKind::Answered {
            return error;
        }
        self.is_suspect.store(true, Relaxed);
        match &self.process {
            Some(process) => process.explain(error).await,
            None => error,
        }
    }

    fn routing(&self) -> parking_lot::MutexGuard<'_, Routing> {
        self.client.service().routing.lock()
    }
}

impl OpenCall {
    /// Waits for the result, or for the server to ask something. There is no event after the result or an error.
    pub async fn next_event(&mut self, limit: Duration) -> Result<CallEvent, McpError> {
        let next = async {
            let Some(request) = &mut self.request else { return Err(ServiceError::TransportClosed) };
            let result = tokio::select! {
                biased;
                result = &mut request.rx => result,
                Some(question) = self.questions.recv() => return Ok(CallEvent::Question(Box::new(question))),
            };
            self.request = None;
            result.unwrap_or(Err(ServiceError::TransportClosed)).map(|result| CallEvent::Result(Box::new(result)))
        };
        match within(limit, next).await {
            Ok(event) => Ok(event),
            Err(error) => Err(self.connection.note_failure(error).await),
        }
    }

    /// Whether the server is still at work on it.
    pub fn is_open(&self) -> bool {
        !self.connection.client.is_transport_closed() && self.request.as_ref().is_some_and(|it| it.rx.is_empty())
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.reply_bytes.stop_counting();
        self.connection.routing().close(self.number);
        if let Some(request) = self.request.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.connection.is_suspect.store(true, Relaxed);
            runtime.spawn(timeout(PROBE_TIMEOUT, request.cancel(None)));
        }
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let capabilities = serde_json::from_value(json!({"elicitation": {"form": {}, "url": {}}}));
        let osier = Implementation::new("osier", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(capabilities.expect("these are valid capabilities"), osier)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let origin = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(request)) => Some(request.clone()),
            _ => None,
        };
        let ended = context.ct.child_token();
        let _ends_with_this = ended.clone().drop_guard();
        let (reply, answer) = oneshot::channel();
        self.routing.lock().route(ServerQuestion { params, reply, ended }, origin);
        // A question that the host drops gets no reply, since the tool might take any reply as its cue to go on.
        tokio::select! {
            Ok(answer) = answer => answer,
            () = context.ct.cancelled() => {
                tokio::time::sleep(SILENCE).await;
                Err(ErrorData::internal_error("the question was cancelled", None))
            }
        }
    }
}

/// A misspelt name in `approve` would let the real tool run with no approval, so nothing runs until it is mended.
fn check_names(server: &GrantedServer, listed: &HashSet<String>) -> Result<(), McpError> {
    for (key, tools) in [("tools", &server.settings.tools), ("approve", &server.settings.approve)] {
        if let Some(name) = tools.names().iter().find(|name| !listed.contains(*name)) {
            let mut known = Vec::from_iter(listed.iter().map(String::as_str));
            known.sort_unstable();
            let problem = format!("its `{key}` in the graph file has `{name}`, which it does not offer");
            return Err(McpErrorKind::Answered.because(format_args!("{problem}; {}", suggest(name, known))));
        }
    }
    Ok(())
}

/// `rmcp` numbers its requests.
fn number_of(id: &RequestId) -> i64 {
    if let RequestId::Number(number) = id { *number } else { 0 }
}

pub async fn within<T, E: Into<McpError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, McpError> {
    timeout(limit, work).await.map_err(|_| McpError::timed_out(limit))?.map_err(Into::into)
}
