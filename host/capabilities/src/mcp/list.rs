//! `mcp.tools`: the tools of a server that the graph file lets nodes see.

use std::sync::Arc;

use osier_graph::code::{Language, ToolFunction};
use osier_graph::{Failure, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};
use rmcp::model::JsonObject;
use serde::{Deserialize, Serialize};

use super::error::{McpError, McpErrorKind};
use super::grant::GrantedServer;
use super::pool::Pool;
use crate::parse::parse_request;

pub const NAME: &str = "mcp.tools";

pub struct ListTools {
    pub pool: Arc<Pool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListRequest {
    server: String,
    /// Asks for each tool as a function of a program in this language, too.
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<Language>,
}

/// A server's `annotations` are left out, since they are only its own claims.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedTool<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    input_schema: &'a JsonObject,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<&'a JsonObject>,
    approve: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<ToolFunction>,
}

impl Capability for ListTools {
    type Request = ListRequest;
    type Permit = GrantedServer;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.mcp");
    const CONNECTS: bool = true;

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<ListRequest, ReadError> {
        Ok(parse_request(NAME, request)?)
    }

    fn describe(&self, request: &ListRequest) -> CallInfo {
        let summary = format!("list the tools of mcp:{}", request.server);
        CallInfo { digest: request_digest(NAME, request), effect: Effect::Read, summary }
    }

    fn authorize(
        &self,
        ListRequest { server, .. }: &ListRequest,
        task: &TaskContext,
    ) -> Result<GrantedServer, Failure> {
        let grants = task.grants();
        GrantedServer::new(server, grants.mcp.get(server).or(grants.mcp_listed.get(server)), &grants.host_variables)
    }

    async fn perform(
        &self,
        request: ListRequest,
        server: GrantedServer,
        _: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let listed = match self.list(&request, &server).await {
            // The server may have died since its last use.
            Err(McpError { kind: McpErrorKind::Lost, .. }) => self.list(&request, &server).await,
            listed => listed,
        };
        let listed = listed.map_err(|error| server.failure("did not list its tools", &error))?;
        Ok(CallOutcome::Replied(CallReply::shared(listed, Retention::BeforeEffect)))
    }
}

impl ListTools {
    async fn list(&self, request: &ListRequest, server: &GrantedServer) -> Result<Json, McpError> {
        let connection = self.pool.connection(server).await.map_err(McpError::before_the_call)?;
        let tools = connection.list_tools(server).await?;
        let listed = tools.iter().filter(|tool| server.settings.tools.contains(&tool.name)).map(|tool| ListedTool {
            name: &tool.name,
            description: tool.description.as_deref().or(tool.title.as_deref()),
            input_schema: &tool.input_schema,
            output_schema: tool.output_schema.as_deref(),
            approve: server.settings.approve.contains(&tool.name),
            function: request.language.map(|language| {
                let description = tool.description.as_deref().unwrap_or_default();
                let schema = (*tool.input_schema).clone().into();
                ToolFunction::new(language, Some(&request.server), &tool.name, description, Some(&schema))
            }),
        });
        server.scrubbed(&Vec::from_iter(listed))
    }
}
