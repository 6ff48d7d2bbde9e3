//! Asking a person for approval, in the form of LangChain's human-in-the-loop middleware.
//!
//! Whoever can pause drives an [`Approval`]: it asks each [`Approval::question`], and hands back the answer.

mod answer;
mod approved;
mod edit;

pub use approved::is_approved;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Json;

/// Something that waits for a person's decision.
#[derive(Clone, Debug, Deserialize)]
pub struct Action {
    pub name: String,
    pub args: Json,
    pub description: String,
    /// The fields that ask about this action alone, for a client that gives plain answers.
    pub plain: IndexMap<String, Json>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Reject {
        reason: Option<String>,
    },
    /// The tool `name` runs instead, with `arguments`: the JSON text of an object, not yet checked against its schema.
    Edit {
        name: String,
        arguments: String,
    },
    /// The person answers in the tool's place.
    Respond {
        message: String,
    },
}

/// The tools that an edit may call, each with the JSON Schema of its arguments.
pub type EditableTools = IndexMap<String, Value>;

/// Some actions, and the decisions made on them so far.
#[derive(Debug)]
pub struct Approval {
    actions: Vec<Action>,
    tools: Option<EditableTools>,
    decisions: Vec<Decision>,
    /// Why the last answer was not understood.
    problem: Option<String>,
}

impl Action {
    /// A call of a tool, or `None` if `arguments` is not the JSON text of an object.
    pub fn tool_call(tool: &str, description: &str, arguments: &str) -> Option<Self> {
        // Some models write nothing at all for a tool that takes no arguments.
        let args = if arguments.trim().is_empty() { IndexMap::new() } else { edit::parse(arguments)?.entries()? };
        // `arguments` is as the caller wrote it, since that text is what the tool will get.
        let plain = [("question", format!("Allow {tool}?")), ("tool", tool.into()), ("arguments", arguments.into())];
        let plain = plain.into_iter().map(|(field, text)| (field.to_owned(), Json::of(&text))).collect();
        Some(Self { name: tool.to_owned(), args: Json::of(&args), description: description.to_owned(), plain })
    }
}

/// What a caller is told of a call that was rejected.
pub fn declined(reason: Option<&str>) -> String {
    match reason.filter(|reason| !reason.is_empty()) {
        Some(reason) => format!("A person declined this call, saying: {reason}"),
        None => "A person declined this call.".to_owned(),
    }
}

impl Approval {
    /// Without `tools`, an action can only be approved or rejected.
    pub fn new(actions: Vec<Action>, tools: Option<EditableTools>) -> Self {
        Self { actions, tools, decisions: Vec::new(), problem: None }
    }

    /// What to ask next, or `None` once each action has a decision.
    pub fn question(&self) -> Option<Json> {
        #[derive(Serialize)]
        struct Request<'a> {
            name: &'a str,
            args: &'a Json,
            description: String,
        }

        let waiting = self.waiting();
        let mut question = waiting.first()?.plain.clone();
        let allowed: &[&str] =
            if self.tools.is_some() { &["approve", "edit", "reject"] } else { &["approve", "reject"] };
        let (mut requests, mut configs, mut js_configs) = (Vec::new(), Vec::new(), Vec::new());
        for Action { name, args, description, .. } in waiting {
            requests.push(Request { name, args, description: description.clone() });
            configs.push(json!({"action_name": name, "allowed_decisions": allowed}));
            // LangGraph's JS SDK copies this list over `review_configs`, so its items need both spellings.
            js_configs.push(json!({
                "action_name": name, "allowed_decisions": allowed, "actionName": name, "allowedDecisions": allowed,
            }));
        }
        if let Some(problem) = &self.problem {
            question.insert("problem".to_owned(), Json::of(problem));
            // Chat UIs show an action's description, and no field that LangChain does not have.
            requests[0].description += &format!("\n{problem}");
        }
        let requests = Json::of(&requests);
        question.extend([
            ("action_requests".to_owned(), requests.clone()),
            ("review_configs".to_owned(), Json::of(&configs)),
            ("actionRequests".to_owned(), requests),
            ("reviewConfigs".to_owned(), Json::of(&js_configs)),
        ]);
        Some(Json::of(&question))
    }

    /// Takes the answer to [`Self::question`]. It decides all the waiting actions, or the first, or, if it is not
    /// understood, none: the next question then has a `problem` that says why.
    pub fn answer(&mut self, answer: &Json) {
        if self.waiting().is_empty() {
            return;
        }
        match answer::read(answer, self.waiting(), self.tools.as_ref()) {
            Ok(decisions) => {
                self.decisions.extend(decisions);
                self.problem = None;
            }
            Err(why) => {
                let edit = if self.tools.is_some() { r#", {"approved": true, "arguments": {...}}"# } else { "" };
                let forms =
                    format!(r#"true, false{edit}, {{"approved": false, "reason": "..."}} or {{"decisions": [...]}}"#);
                self.problem = Some(format!("The answer was not understood: {why}. Answer {forms}."));
            }
        }
    }

    /// The decisions so far, in the order of the actions.
    pub fn into_decisions(self) -> Vec<Decision> {
        self.decisions
    }

    fn waiting(&self) -> &[Action] {
        &self.actions[self.decisions.len()..]
    }
}
