//! `std.approval`: the host's rules for approvals, lent to the ready-made nodes. It reaches nothing.
//!
//! The node asks the questions itself. It sends the answers so far, and gets the next question or the decisions.

use osier_graph::approval::{self, Action, Approval, Decision, EditableTools};
use osier_graph::{Failure, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};
use serde::{Deserialize, Serialize};

use crate::parse::parse_request;

pub const NAME: &str = "std.approval";

pub struct ApprovalRules;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    #[serde(default)]
    actions: Vec<Action>,
    /// Calls of tools, which come after `actions`.
    #[serde(default)]
    calls: Vec<Call>,
    tools: Option<EditableTools>,
    answers: Vec<Json>,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    description: String,
    arguments: String,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Question(Json),
    /// `None` for a call that nobody was asked about, since its arguments are not an object.
    Decisions(Vec<Option<Decided>>),
}

#[derive(Serialize)]
struct Decided {
    #[serde(flatten)]
    decision: Decision,
    /// What a model is told of a rejection.
    #[serde(skip_serializing_if = "Option::is_none")]
    declined: Option<String>,
}

impl Request {
    fn reply(self) -> Reply {
        let calls = self.calls.iter().map(|call| Action::tool_call(&call.name, &call.description, &call.arguments));
        let actions = Vec::from_iter(self.actions.into_iter().map(Some).chain(calls));
        let is_asked = Vec::from_iter(actions.iter().map(Option::is_some));
        let mut approval = Approval::new(actions.into_iter().flatten().collect(), self.tools);
        for answer in &self.answers {
            approval.answer(answer);
        }
        if let Some(question) = approval.question() {
            return Reply::Question(question);
        }
        let mut decisions = approval.into_decisions().into_iter().map(|decision| match &decision {
            Decision::Reject { reason } => Decided { declined: Some(approval::declined(reason.as_deref())), decision },
            _ => Decided { decision, declined: None },
        });
        Reply::Decisions(is_asked.into_iter().map(|is_asked| if is_asked { decisions.next() } else { None }).collect())
    }
}

impl Capability for ApprovalRules {
    type Request = Json;
    type Permit = ();

    const GRANT: GrantCheck = GrantCheck::Unrestricted;

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<Json, ReadError> {
        Ok(request.clone())
    }

    fn describe(&self, request: &Json) -> CallInfo {
        CallInfo { digest: request_digest(NAME, request), effect: Effect::Wait, summary: "approval".to_owned() }
    }

    fn authorize(&self, _: &Json, _: &TaskContext) -> Result<(), Failure> {
        Ok(())
    }

    async fn perform(&self, request: Json, (): (), _: &CallContext) -> Result<CallOutcome, Failure> {
        let reply = parse_request::<Request>(NAME, &request)?.reply();
        Ok(CallOutcome::Replied(CallReply::new(Json::of(&reply), Retention::Never)))
    }
}
