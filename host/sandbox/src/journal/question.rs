//! Why a task paused, and how its answer becomes an entry.

use std::time::Duration;

use indexmap::IndexMap;
use osier_graph::{Failure, FailureKind, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Journal;
use super::clock::real_time;
use super::entry::{CallId, JournalEntry, JournalRecord, PauseDecision};
use super::replay::CallState;

/// What a paused task waits to be told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    value: Json,
    call: CallId,
    asker: Asker,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deadline: Option<Deadline>,
}

/// When a question times out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    /// Milliseconds since 1970.
    pub at: i64,
    /// Whether the task then gets an answer of its own choosing. Otherwise it gets an error.
    pub has_default: bool,
}

/// What has become of a question that has a timeout.
pub(crate) enum TimedAnswer {
    Given(Json),
    TimedOut,
    /// With the entries that fix its deadline, if it is asked for the first time.
    Awaited(Question, Vec<JournalEntry>),
}

impl Journal {
    /// As [`Journal::answer`], for a question that times out `timeout` after it is first asked.
    pub(crate) fn answer_within(&mut self, question: Json, timeout: Duration, has_default: bool) -> TimedAnswer {
        let question = match self.answer(question) {
            Ok(answer) => return TimedAnswer::Given(answer),
            Err(question) => question,
        };
        let call = question.call;
        let (at, entries) = match self.state(call) {
            Some(CallState::TimedOut { .. }) => return TimedAnswer::TimedOut,
            Some(&CallState::Asked { deadline }) => (deadline, Vec::new()),
            _ => {
                let at = (Duration::from_nanos(real_time()) + timeout).as_millis() as i64;
                (at, self.append(JournalRecord::Deadline { call, at }))
            }
        };
        TimedAnswer::Awaited(Question { deadline: Some(Deadline { at, has_default }), ..question }, entries)
    }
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
        Self { value, call, asker: Asker::Node, deadline: None }
    }

    /// Asks about a request that was sent and never answered.
    pub(crate) fn unknown(call: CallId, request: &str, reply_form: ReplyForm) -> Self {
        let choices = reply_form.choices();
        let message = format!("{request} was sent, and its outcome is unknown. Answer {choices}.");
        let value = json!({"reason": "unknown-outcome", "request": request, "message": message});
        Self { value: value.into(), call, asker: Asker::Host { instead_of: None, reply_form }, deadline: None }
    }

    /// Asks about a new request from a task that has not repeated the one it `sent` before.
    pub(crate) fn diverged(call: CallId, request: &str, reply_form: ReplyForm, unmatched: CallId, sent: &str) -> Self {
        let choices = reply_form.choices();
        let message = format!(
            "This task already sent {sent}, and now makes a request that differs from it: {request}. \
             Answer {choices}; \"retry\" sends the new one."
        );
        let value = json!({"reason": "changed-request", "request": request, "sent": sent, "message": message});
        Self {
            value: value.into(),
            call,
            asker: Asker::Host { instead_of: Some(unmatched), reply_form },
            deadline: None,
        }
    }

    /// What the person sees.
    pub fn value(&self) -> &Json {
        &self.value
    }

    /// The same whenever a task comes to the same occurrence of the same question.
    pub fn id(&self) -> u64 {
        self.call.number()
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.deadline
    }

    /// The entry to append in place of an answer, once the deadline has passed.
    pub fn time_out(&self) -> JournalEntry {
        let has_default = self.deadline.is_some_and(|deadline| deadline.has_default);
        JournalEntry(JournalRecord::TimedOut { call: self.call, has_default })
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
