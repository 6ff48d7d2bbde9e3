//! What a paused thread waits for, and who may answer it.

use std::collections::HashMap;

use osier::{Interrupt, Json, Status, ThreadState};
use serde::{Deserialize, Serialize};

use super::ModelAnswers;

/// As JSON, it is what the calling model is shown.
#[derive(Serialize)]
pub struct Question {
    pub id: String,
    pub node: String,
    #[serde(flatten)]
    pub kind: QuestionKind,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum QuestionKind {
    /// In the form of LangChain's human-in-the-loop middleware, which is also Osier's own.
    Approval {
        actions: Vec<Action>,
    },
    /// The graph stops here so that a person can look before it goes on.
    Breakpoint {
        next: Vec<String>,
    },
    Question {
        value: Json,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Action {
    pub name: String,
    #[serde(default = "Json::empty_object", alias = "arguments")]
    pub args: Json,
    pub description: Option<String>,
}

impl Question {
    /// Empty unless the thread is paused.
    pub fn all_of(state: &ThreadState) -> Vec<Self> {
        if state.status != Status::Paused {
            return Vec::new();
        }
        if !state.interrupts.is_empty() {
            return state.interrupts.iter().map(Self::asked).collect();
        }
        let next = Vec::from_iter(state.next.iter().map(ToString::to_string));
        // Each stop has an id of its own, so that an answer which is sent twice does not pass the next one too.
        let id = format!("breakpoint-{}", state.checkpoint);
        vec![Self { id, node: next.first().cloned().unwrap_or_default(), kind: QuestionKind::Breakpoint { next } }]
    }

    pub fn by_id(questions: &[Self]) -> HashMap<&str, &Self> {
        questions.iter().map(|question| (&*question.id, question)).collect()
    }

    pub fn is_breakpoint(&self) -> bool {
        matches!(self.kind, QuestionKind::Breakpoint { .. })
    }

    pub fn is_for_model(&self, allowed: ModelAnswers) -> bool {
        match allowed {
            ModelAnswers::None => false,
            ModelAnswers::Questions => match &self.kind {
                QuestionKind::Question { value } => !value.listed().iter().any(asks_for_approval),
                QuestionKind::Approval { .. } | QuestionKind::Breakpoint { .. } => false,
            },
            ModelAnswers::All => true,
        }
    }

    fn asked(Interrupt { id, node, value, .. }: &Interrupt) -> Self {
        let actions = value.get("action_requests").or_else(|| value.get("actionRequests"));
        let kind = match actions.and_then(|actions| actions.to::<Vec<Action>>().ok()) {
            Some(actions) if !actions.is_empty() => QuestionKind::Approval { actions },
            _ => QuestionKind::Question { value: value.clone() },
        };
        Self { id: id.clone(), node: node.to_string(), kind }
    }
}

/// Whether an answer to `value` would approve something, though no form can show it as a list of actions.
fn asks_for_approval(value: &Json) -> bool {
    let reason = value.get("reason").and_then(|reason| reason.string());
    // The host asks these before it repeats an unsafe call.
    matches!(reason.as_deref(), Some("unknown-outcome" | "changed-request"))
        // The last is that of LangGraph's `HumanInterrupt`.
        || ["action_requests", "actionRequests", "action_request"].iter().any(|field| value.get(field).is_some())
}
