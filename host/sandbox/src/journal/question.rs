//! Why a task paused, and how its answer becomes an entry.

use indexmap::IndexMap;
use osier_graph::{Failure, FailureKind, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::entry::{CallId, JournalEntry, JournalRecord, PauseDecision};

/// What a paused task waits to be told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    value: Json,
    call: CallId,
    asker: Asker,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Asker {
    Node,
    /// The host, about an unsafe request.
    Host {
        instead_of: Option<CallId>,
        #[serde(default)]
        reply_form: ReplyForm,
    },
}

/// How a `response` that a person gives for an unsafe call becomes that call's reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyForm {
    /// It is completed to `{status, headers, body}`. Store format 1 has only this form.
    #[default]
    Http,
    /// It is the reply, unchanged.
    Json,
}

impl ReplyForm {
    fn choices(self) -> &'static str {
        match self {
            Self::Http => r#""retry", "fail" or {"response": {"status": ..., "body": ...}}"#,
            Self::Json => r#""retry", "fail" or {"response": ...}"#,
        }
    }
}

impl Question {
    pub(super) fn of_node(call: CallId, value: Json) -> Self {
        Self { value, call, asker: Asker::Node }
    }

    /// Asks about a request that was sent and never answered.
    pub(crate) fn unknown(call: CallId, request: &str, reply_form: ReplyForm) -> Self {
        let choices = reply_form.choices();
        let message = format!("{request} was sent, and its outcome is unknown. Answer {choices}.");
        let value = json!({"reason": "unknown-outcome", "request": request, "message": message});
        Self { value: value.into(), call, asker: Asker::Host { instead_of: None, reply_form } }
    }

    /// Asks about a new request from a task that has not repeated the one it `sent` before.
    pub(crate) fn diverged(call: CallId, request: &str, reply_form: ReplyForm, unmatched: CallId, sent: &str) -> Self {
        let choices = reply_form.choices();
        let message = format!(
            "This task already sent {sent}, and now makes a request that differs from it: {request}. \
             Answer {choices}; \"retry\" sends the new one."
        );
        let value = json!({"reason": "changed-request", "request": request, "sent": sent, "message": message});
        Self { value: value.into(), call, asker: Asker::Host { instead_of: Some(unmatched), reply_form } }
    }

    /// What the person sees.
    pub fn value(&self) -> &Json {
        &self.value
    }

    /// The same whenever a task comes to the same occurrence of the same question.
    pub fn id(&self) -> u64 {
        self.call.number()
    }

    /// The entry to append to the task's journal before it runs again.
    pub fn answer(&self, value: Json) -> Result<JournalEntry, Failure> {
        let call = self.call;
        Ok(JournalEntry(match self.asker {
            Asker::Node => JournalRecord::Answer { call, value },
            Asker::Host { instead_of, reply_form } => {
                JournalRecord::Decision { call, decision: decide(&value, reply_form)?, instead_of }
            }
        }))
    }
}

fn decide(answer: &Json, reply_form: ReplyForm) -> Result<PauseDecision, Failure> {
    let choices = reply_form.choices();
    match answer.to() {
        Ok(PauseDecision::Response(response)) if reply_form == ReplyForm::Http => {
            Ok(PauseDecision::Response(complete_http_response(&response)))
        }
        Ok(decision) => Ok(decision),
        Err(_) => Err(FailureKind::Input
            .because(format_args!("this pause takes {choices} as its answer, not {}", answer.preview(60)))),
    }
}

/// Fills in what a person left out of a response. A value of any other shape is the body of a 200.
fn complete_http_response(response: &Json) -> Json {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct PartialResponse {
        status: Option<u16>,
        headers: IndexMap<String, String>,
        body: Option<Json>,
        body_base64: Option<String>,
    }
    let given = response.entries().and_then(|_| response.to().ok());
    let given = given.unwrap_or_else(|| PartialResponse { body: Some(response.clone()), ..PartialResponse::default() });
    let status = given.status.unwrap_or(200);
    if let Some(bytes) = given.body_base64 {
        return json!({"status": status, "headers": given.headers, "body": null, "body_base64": bytes}).into();
    }
    let body = given.body.map(|body| body.string().unwrap_or_else(|| body.to_string()));
    json!({"status": status, "headers": given.headers, "body": body.unwrap_or_default()}).into()
}
