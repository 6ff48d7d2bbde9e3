//! `mcp`: one call of a server's tool. This file has what is checked and asked before anything is sent.

use std::sync::Arc;

use osier_graph::approval::{Action, Approval, Decision, EditableTools, declined};
use osier_graph::{Failure, FailureKind, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Questions, ReplyForm, Retention,
    Review, TaskContext, Unanswered, request_digest,
};
use osier_sandbox::text::clip;
use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::json;

use super::elicitation;
use super::exchange::{CallPermit, Exchange, Progress, Stop};
use super::grant::GrantedServer;
use super::parked::ParkedCalls;
use super::pool::Pool;
use crate::parse::{bad_request, parse_request};

pub const NAME: &str = "mcp";

pub struct CallTool {
    pub pool: Arc<Pool>,
    pub parked: Arc<ParkedCalls>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    server: String,
    pub tool: String,
    pub arguments: Option<JsonObject>,
    #[serde(skip)]
    pub is_safe: bool,
    /// Whether it stopped at a question, and its server no longer waits for the answer.
    #[serde(skip)]
    pub was_cut_off: bool,
}

impl CallRequest {
    /// Names the call in a question about its outcome.
    pub fn description(&self) -> String {
        let description = format!("mcp:{} {} {}", self.server, clip(&self.tool, 200), self.arguments().preview(200));
        let note = r#" (cut off at its question; "retry" runs it again from its start, with the answer)"#;
        if self.was_cut_off { description + note } else { description }
    }

    fn arguments(&self) -> Json {
        self.arguments.as_ref().map_or_else(Json::empty_object, Json::of)
    }
}

impl Capability for CallTool {
    type Request = CallRequest;
    type Permit = CallPermit;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.mcp");
    const CONNECTS: bool = true;

    fn parse(&self, request: &Json, task: &TaskContext) -> Result<CallRequest, ReadError> {
        check_integers(request).map_err(|why| bad_request(NAME, &why))?;
        let mut request: CallRequest = parse_request(NAME, request)?;
        request.is_safe = task.grants().mcp.get(&request.server).is_some_and(|it| it.safe.contains(&request.tool));
        Ok(request)
    }

    fn describe(&self, request: &CallRequest) -> CallInfo {
        let CallRequest { server, tool, .. } = request;
        let arguments = request.arguments();
        let summary = format!("mcp:{server} {}", clip(tool, 200));
        let effect = if request.is_safe {
            Effect::AwaitedRead
        } else {
            Effect::Unsafe { description: request.description(), reply_form: ReplyForm::Json }
        };
        CallInfo { digest: request_digest(NAME, (server, tool, arguments.canonical())), effect, summary }
    }

    fn authorize(&self, request: &CallRequest, task: &TaskContext) -> Result<CallPermit, Failure> {
        let CallRequest { server: name, tool, .. } = request;
        let grants = task.grants();
        let server = GrantedServer::new(name, grants.mcp.get(name), &grants.host_variables)?;
        if !server.settings.tools.contains(tool) {
            let tool = clip(tool, 200);
            let denial = format!("the tool `{tool}` is not granted; add it to `tools` in `[mcp.{name}]`");
            return Err(FailureKind::Denied.because(denial).under("allow.mcp"));
        }
        let may_repeat = request.is_safe || server.settings.idempotent.contains(tool);
        Ok(CallPermit { server, may_repeat, is_parked: false, progress: Progress::default(), answers: Vec::new() })
    }

    fn review(
        &self,
        request: &mut CallRequest,
        permit: &mut CallPermit,
        questions: Questions<'_>,
    ) -> Result<Review, Unanswered> {
        let mut review = Review::Unchanged;
        if permit.server.settings.approve.contains(&request.tool) {
            review = ask_for_approval(request, questions)?;
        }
        let progress = questions.progress().and_then(|progress| progress.to::<Progress>().ok());
        let Some(progress) = progress.filter(|_| !matches!(review, Review::Replied(_))) else { return Ok(review) };
        for question in &progress.asked {
            permit.answers.push(elicitation::ask(questions, question)?);
        }
        permit.progress = progress;
        if !matches!(permit.progress.stop, Some(Stop::Open)) {
            return Ok(review);
        }
        permit.is_parked = self.parked.is_waiting(&questions.idempotency_key());
        if permit.is_parked || permit.may_repeat {
            return Ok(review);
        }
        if let Some(reply) = permit.reply_if_declined() {
            return Ok(Review::Replied(reply));
        }
        request.was_cut_off = true;
        Ok(Review::Edited)
    }

    /// A parked call goes on where it stopped, so nothing is repeated.
    fn is_idempotent(&self, permit: &CallPermit) -> bool {
        permit.may_repeat || permit.is_parked
    }

    async fn perform(
        &self,
        request: CallRequest,
        permit: CallPermit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let exchange =
            Exchange { pool: &self.pool, parked: &self.parked, request, permit, call, unused_answers: Vec::new() };
        Ok(Box::pin(exchange.run()).await)
    }
}

fn ask_for_approval(request: &mut CallRequest, questions: Questions<'_>) -> Result<Review, Unanswered> {
    let refused =
        |message: String| Review::Replied(CallReply::failed(FailureKind::Denied.because(message), Retention::Always));
    let description = format!("A tool of the MCP server `{}`.", request.server);
    let Some(action) = Action::tool_call(&request.tool, &description, request.arguments().text()) else {
        return Ok(refused("the call's arguments cannot be shown for approval".to_owned()));
    };
    // With no schema, an edited argument is given the type of the one that it replaces.
    let mut approval = Approval::new(vec![action], Some(EditableTools::from([(request.tool.clone(), json!({}))])));
    while let Some(question) = approval.question() {
        approval.answer(&questions.ask(question)?);
    }
    Ok(match approval.into_decisions().remove(0) {
        Decision::Approve => Review::Unchanged,
        Decision::Reject { reason } => refused(declined(reason.as_deref())),
        Decision::Respond { message } => {
            let result = json!({"content": [{"type": "text", "text": message}]});
            Review::Replied(CallReply::new(result.into(), Retention::Always))
        }
        Decision::Edit { arguments, .. } => match edited_arguments(&arguments) {
            Ok(arguments) => {
                request.arguments = Some(arguments);
                Review::Edited
            }
            Err(error) => refused(format!("the edited arguments cannot be sent: {error}")),
        },
    })
}

fn edited_arguments(text: &str) -> Result<JsonObject, String> {
    let arguments = Json::parse(text).map_err(|error| error.to_string())?;
    check_integers(&arguments)?;
    arguments.to().map_err(|error| error.to_string())
}

/// `rmcp` would round a long integer, and the tool would then act on another amount or id.
fn check_integers(json: &Json) -> Result<(), String> {
    match json.long_integer() {
        Some(digits) => Err(format!("the integer {} does not fit in 64 bits; pass it as text", clip(digits, 60))),
        None => Ok(()),
    }
}
