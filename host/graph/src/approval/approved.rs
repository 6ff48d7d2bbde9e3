//! Which calls of tools a person approved, from a question that a node asked by itself and the answer that it got.

use serde::Deserialize;

use super::{Action, Approval, Decision, EditableTools};
use crate::Json;

/// Of a question, what the person is shown of each call.
#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    action_requests: Vec<Request>,
    tool: String,
    arguments: String,
}

#[derive(Deserialize)]
struct Request {
    name: String,
    args: Json,
}

/// Whether `answer` to `question` lets the tool `name` run with `arguments`. `tools` are those that an edit may call.
pub fn is_approved(name: &str, arguments: &str, question: &Json, answer: &Json, tools: &EditableTools) -> bool {
    let Ok(asked) = question.to::<Asked>() else { return false };
    // The first call is shown in the plain fields, which some clients show alone.
    let later = asked.action_requests.iter().skip(1).map(|request| (&request.name, request.args.text()));
    let shown = [(&asked.tool, &*asked.arguments)].into_iter().chain(later);
    let Some(actions) = shown.map(|(name, args)| Action::tool_call(name, "", args)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    if asked.action_requests.first().is_some_and(|first| !is_call(&actions[0], &first.name, first.args.text())) {
        return false;
    }

    let mut approval = Approval::new(actions.clone(), Some(tools.clone()));
    approval.answer(answer);
    let mut decisions = approval.into_decisions();
    // A yes with fields that are not understood is still a yes. Whether to ask again is up to the node.
    if decisions.is_empty() && answer.get("approved").is_some_and(|approved| approved.text() == "true") {
        decisions.push(Decision::Approve);
    }
    decisions.iter().zip(&actions).any(|(decision, action)| match decision {
        Decision::Approve => is_call(action, name, arguments),
        Decision::Edit { name: edited, arguments: edited_arguments } => {
            Action::tool_call(edited, "", edited_arguments).is_some_and(|edit| is_call(&edit, name, arguments))
        }
        Decision::Reject { .. } | Decision::Respond { .. } => false,
    })
}

fn is_call(action: &Action, name: &str, arguments: &str) -> bool {
    action.name == name
        && Action::tool_call(name, "", arguments).is_some_and(|call| call.args.canonical() == action.args.canonical())
}
