//! MCP's methods, the same on every transport.
#![expect(deprecated, reason = "MCP is retiring log messages, which today's clients still show")]

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::request::Parts;
use futures::StreamExt;
use osier::Json;
use osier::graph::suggest;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, SetLevelRequestParams, SubscriptionFilter, Tool,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::call::{Elicitation, ToolCall};
use super::numbers::ExactArguments;
use super::report::{Reporter, ignore, includes_logs};
use super::{Mcp, result};
use crate::users::Caller;

/// Serves one connection over standard input and output, or one HTTP request.
pub struct Handler {
    pub mcp: Arc<Mcp>,
    /// Of standard input. An HTTP request brings its own.
    pub caller: Option<Caller>,
    /// The context of runs, unless a request brings its own.
    pub context: Option<Json>,
    /// For clients that set a level once. Newer ones send it with each request.
    pub wants_logs: AtomicBool,
    /// Whether a client's answer to a request of the server's comes back here.
    pub can_send_requests: bool,
    /// See [`ToolCall::id`].
    pub call_id: Option<String>,
    /// Of standard input. An HTTP request brings its own.
    pub arguments: ExactArguments,
}

/// What the HTTP layer has learnt of a request. It travels in the request's extensions.
#[derive(Clone)]
pub struct HttpDetails {
    pub caller: Caller,
    pub context: Option<Json>,
    /// False for a client that takes only JSON, and so cannot be sent anything ahead of the result.
    pub takes_events: bool,
    pub arguments: ExactArguments,
}

impl Handler {
    pub fn new(mcp: Arc<Mcp>) -> Self {
        Self {
            mcp,
            caller: None,
            context: None,
            wants_logs: AtomicBool::new(false),
            can_send_requests: false,
            call_id: None,
            arguments: ExactArguments::default(),
        }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_logging().enable_tools().enable_tool_list_changed();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("osier", env!("CARGO_PKG_VERSION")))
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.mcp.tools.find(name).map(|(tool, _)| tool)
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if request.is_some_and(|request| request.cursor.is_some()) {
            return Err(ErrorData::invalid_params("the list has one page, so it takes no cursor", None));
        }
        Ok(ListToolsResult::with_all_items(self.mcp.tools.list().tools.clone()))
    }

    async fn call_tool(
        &self,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some((_, runtime)) = self.mcp.tools.find(&request.name) else {
            let list = self.mcp.tools.list();
            let advice = suggest(&request.name, list.tools.iter().map(|tool| &*tool.name));
            return Err(ErrorData::invalid_params(format!("there is no tool `{:.128}`; {advice}", request.name), None));
        };
        let http = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<HttpDetails>());
        let caller = http.map(|http| &http.caller).or(self.caller.as_ref()).cloned();
        let caller = caller.ok_or_else(|| ErrorData::internal_error("the call has no caller", None))?;
        let takes_events = http.is_none_or(|http| http.takes_events);
        let has_handshake = context.protocol_version().is_none_or(|version| version.has_initialize());
        let wants_logs = match context.meta.log_level() {
            Some(level) => includes_logs(level),
            None => has_handshake && self.wants_logs.load(Ordering::Relaxed),
        };
        let progress_token = context.meta.get_progress_token().filter(|_| takes_events);
        let shows_forms =
            context.client_capabilities().and_then(|it| it.elicitation).is_some_and(|it| it.supports_form());
        let call = ToolCall {
            mcp: self.mcp.clone(),
            caller,
            runtime,
            reporter: Reporter::new(context.peer.clone(), progress_token, wants_logs && takes_events),
            elicitation: match shows_forms {
                true if !has_handshake => Elicitation::ByRetry,
                true if self.can_send_requests => Elicitation::ByRequest(context.peer.clone()),
                _ => Elicitation::Unavailable,
            },
            context: http.and_then(|http| http.context.clone()).or_else(|| self.context.clone()),
            id: self.call_id.clone(),
        };
        let exact = http.map_or(&self.arguments, |http| &http.arguments);
        let arguments = exact.take(&context.id, &request.arguments.take().unwrap_or_default());
        let response = context.ct.run_until_cancelled(Box::pin(call.execute(request, arguments))).await;
        response.unwrap_or_else(|| Ok(result::error("the call was cancelled").into()))
    }

    async fn set_level(&self, request: SetLevelRequestParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.wants_logs.store(includes_logs(request.level), Ordering::Relaxed);
        Ok(())
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        // The SDK narrows this to what `get_info` offers.
        Some(requested.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = pin!(self.mcp.tools.changes().take_until(subscription.cancelled()));
        while changes.next().await.is_some() {
            if subscription.accepted().tools_list_changed == Some(true) {
                ignore(subscription.sink().notify_tool_list_changed().await);
            }
        }
        Ok(())
    }

    /// Only a connection over standard input and output gets here. Over HTTP, a client opens a stream for changes.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let peer = Arc::new(context.peer);
        tokio::spawn(self.mcp.tools.changes().for_each(move |()| {
            let peer = peer.clone();
            async move { ignore(peer.notify_tool_list_changed().await) }
        }));
    }
}
