//! What a paused task asks.

use std::time::{Duration, SystemTime};

use osier::{Interrupt, Json};
use serde::Deserialize;

use super::{node_path, whole};
use crate::terminal::inert;

/// The fields of LangChain's human-in-the-loop form, in its Python and JS spellings.
const APPROVAL_FIELDS: [&str; 4] = ["action_requests", "review_configs", "actionRequests", "reviewConfigs"];

const DECISIONS: [(&str, &str); 3] = [
    ("approve", r#"{"type": "approve"}"#),
    ("edit", r#"{"type": "edit", "edited_action": {"name": "...", "args": {...}}}"#),
    ("reject", r#"{"type": "reject", "message": "..."}"#),
];

#[derive(Deserialize)]
struct Approval {
    #[serde(rename = "action_requests")]
    actions: Vec<Action>,
    #[serde(rename = "review_configs")]
    configs: Vec<ReviewConfig>,
}

#[derive(Deserialize)]
struct Action {
    name: String,
    args: Json,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct ReviewConfig {
    allowed_decisions: Vec<String>,
}

/// A question is shown whole, since someone decides on it.
pub fn question(Interrupt { id, node, path, value, deadline, .. }: &Interrupt) -> String {
    let approval = value.to::<Approval>().ok().filter(|approval| !approval.actions.is_empty());
    let lines = match value.entries() {
        Some(mut entries) => {
            entries.retain(|name, _| approval.is_none() || !APPROVAL_FIELDS.contains(&name.as_str()));
            let mut lines: Vec<_> =
                entries.iter().map(|(name, it)| format!("{}: {}", inert(name), whole(it))).collect();
            if let Some(approval) = approval {
                lines.extend(approval.lines(value));
            }
            lines
        }
        None => vec![whole(value)],
    };
    let until = deadline.map_or_else(String::new, |deadline| {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(deadline.max(0) as u64);
        format!(", until {}", humantime::format_rfc3339_seconds(time))
    });
    format!("{} asks ({id}){until}:\n  {}", node_path(path, node), lines.join("\n").replace('\n', "\n  "))
}

impl Approval {
    /// The actions and how to decide on them, unless the other fields of `question` have said it all.
    fn lines(&self, question: &Json) -> Vec<String> {
        if let [only] = &self.actions[..]
            && only.is_shown_by(question)
        {
            return Vec::new();
        }
        let mut lines = vec!["waiting for a decision:".to_owned()];
        for (number, Action { name, args, description }) in (1..).zip(&self.actions) {
            lines.push(format!("  {number}. {} {}", inert(name), inert(args)));
            lines.extend(description.lines().map(|line| format!("     {}", inert(line))));
        }
        lines.push(r#"to decide on all, answer {"decisions": [...]} with one of these for each:"#.to_owned());
        let is_allowed = |kind: &str| self.configs.iter().any(|it| it.allowed_decisions.iter().any(|it| it == kind));
        lines.extend(DECISIONS.iter().filter(|(kind, _)| is_allowed(kind)).map(|(_, form)| format!("  {form}")));
        lines
    }
}

impl Action {
    /// The ready-made nodes also ask about their first action in plain fields.
    fn is_shown_by(&self, question: &Json) -> bool {
        let text = |name| question.get(name)?.string();
        let shown = match text("arguments") {
            Some(arguments) if text("tool").as_ref() == Some(&self.name) => Json::parse(&arguments).ok(),
            _ if text("question").as_ref() == Some(&self.description) => {
                Some(question.get("state").unwrap_or_else(Json::empty_object))
            }
            _ => None,
        };
        shown.is_some_and(|shown| shown.canonical() == self.args.canonical())
    }
}
