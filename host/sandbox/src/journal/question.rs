//! Why a task paused, and how its answer becomes an entry.

use indexmap::IndexMap;
use osier_graph::{Failure, FailureKind, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::entry::{CallId, Decision, JournalEntry, Record};

const CHOICES: &str = r#""retry", "fail" or {"response": {"status": ..., "body": ...}}"#;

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
    },
}

impl Question {
    pub(super) fn of_node(call: CallId, value: Json) -> Self {
        Self { value, call, asker: Asker::Node }
    }

    /// Asks about a request that was sent and never answered.
    pub(crate) fn unknown(call: CallId, request: &str) -> Self {
        let message = format!("{request} was sent, and its outcome is unknown. Answer {CHOICES}.");
        let value = json!({"reason": "unknown-outcome", "request": request, "message": message});
        Self { value: value.into(), call, asker: Asker::Host { instead_of: None } }
    }

    /// Asks about a new request from a task that has not repeated the one it `sent` before.
    pub(crate) fn diverged(call: CallId, request: &str, unmatched: CallId, sent: &str) -> Self {
        let message = format!(
            "This task already sent {sent}, and now makes a request that differs from it: {request}. \
             Answer {CHOICES}; \"retry\" sends the new one."
        );
        let value = json!({"reason": "changed-request", "request": request, "sent": sent, "message": message});
        Self { value: value.into(), call, asker: Asker::Host { instead_of: Some(unmatched) } }
    }

    /// What the person sees.
    pub fn value(&self) -> &Json {
        &self.value
    }

    /// The same whenever a task comes to the same occurrence of the same question.
    pub fn id(&self) -> u64 {
        u64::from_be_bytes(*self.call.digest(&[]).0.first_chunk().expect("a digest has 32 bytes"))
    }

    /// The entry to append to the task's journal before it runs again.
    pub fn answer(&self, value: Json) -> Result<JournalEntry, Failure> {
        let call = self.call;
        Ok(JournalEntry(match self.asker {
            Asker::Node => Record::Answer { call, value },
            Asker::Host { instead_of } => Record::Decision { call, decision: decide(&value)?, instead_of },
        }))
    }
}

fn decide(answer: &Json) -> Result<Decision, Failure> {
    match answer.to() {
        Ok(Decision::Response(response)) => Ok(Decision::Response(complete(&response))),
        Ok(decision) => Ok(decision),
        Err(_) => Err(FailureKind::Input
            .because(format_args!("this pause takes {CHOICES} as its answer, not {}", answer.preview(60)))),
    }
}

/// Fills in what a person left out of a response. A value of any other shape is the body of a 200.
fn complete(response: &Json) -> Json {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Given {
        status: Option<u16>,
        headers: IndexMap<String, String>,
        body: Option<Json>,
    }
    let given = response.entries().and_then(|_| response.to().ok());
    let given = given.unwrap_or_else(|| Given { body: Some(response.clone()), ..Given::default() });
    let body = given.body.map(|body| body.string().unwrap_or_else(|| body.to_string()));
    json!({"status": given.status.unwrap_or(200), "headers": given.headers, "body": body.unwrap_or_default()}).into()
}
