//! Reading the answer to an approval: LangChain's `decisions`, or a plain yes, no or reason.

use indexmap::IndexMap;

use super::{Action, Decision, EditableTools, edit};
use crate::{Json, JsonType};

/// Why an answer is not understood.
type Problem = String;
type Fields = IndexMap<String, Json>;

const YES: &[&str] = &["y", "yes", "ok", "approve", "approved"];
const NO: &[&str] = &["n", "no"];

/// A decision for each of the `waiting` actions or, from a single decision, for the first only.
pub(super) fn read(answer: &Json, waiting: &[Action], tools: Option<&EditableTools>) -> Result<Vec<Decision>, Problem> {
    let mut given = vec![answer.clone()];
    if let Some(fields) = answer.entries()
        && let Some(decisions) = fields.get("decisions")
    {
        expect_only(&fields, &["decisions"])?;
        given = decisions.items().filter(|items| items.len() == waiting.len()).ok_or_else(|| {
            format!("`decisions` must be a list of {}, one for each of the `action_requests`", waiting.len())
        })?;
    }
    given.iter().zip(waiting).map(|(item, action)| read_one(item, action, tools)).collect()
}

fn read_one(answer: &Json, action: &Action, tools: Option<&EditableTools>) -> Result<Decision, Problem> {
    if let Some(fields) = answer.entries() {
        if fields.contains_key("type") && !fields.contains_key("approved") {
            return read_typed(&fields, action, tools);
        }
        return read_plain(&fields, action, tools.is_some());
    }
    match (answer.text(), answer.string()) {
        ("true", _) => Ok(Decision::Approve),
        ("false" | "null", _) => Ok(Decision::Reject { reason: None }),
        (_, Some(text)) if is_one_of(&text, YES) => Ok(Decision::Approve),
        // Clients send what they cannot parse as text, so this is most likely an object with a typo in it.
        (_, Some(text)) if text.trim_start().starts_with('{') => Err("it is text that looks like a JSON object".into()),
        (_, Some(text)) => Ok(Decision::Reject { reason: Some(text) }),
        _ => Err("it is not a boolean, text or an object".into()),
    }
}

/// One of LangChain's decisions.
fn read_typed(fields: &Fields, action: &Action, tools: Option<&EditableTools>) -> Result<Decision, Problem> {
    let message = text(fields, "message").filter(|message| !message.is_empty());
    match (text(fields, "type").as_deref(), tools) {
        (Some("approve"), _) => expect_only(fields, &["type", "message"]).map(|()| Decision::Approve),
        (Some("reject"), _) => expect_only(fields, &["type", "message"]).map(|()| Decision::Reject { reason: message }),
        (_, None) => Err(r#"`type` must be "approve" or "reject""#.into()),
        (Some("respond"), _) => Ok(Decision::Respond { message: message.ok_or("a response needs a `message`")? }),
        (Some("edit"), Some(tools)) => read_edit(fields, action, tools),
        _ => Err(r#"`type` must be "approve", "edit" or "reject""#.into()),
    }
}

fn read_edit(fields: &Fields, action: &Action, tools: &EditableTools) -> Result<Decision, Problem> {
    let edited = fields.get("edited_action").filter(|edited| !edited.is_null()).or(fields.get("editedAction"));
    let args = edited.and_then(|edited| edited.get("args")?.entries());
    let args = args.ok_or("an edit needs an `edited_action` whose `args` is an object")?;
    let name = match edited.and_then(|edited| edited.get("name")) {
        None => action.name.clone(),
        Some(name) => {
            let known = name.string().filter(|name| tools.contains_key(name));
            known.ok_or_else(|| format!("there is no tool named {}", name.preview(200)))?
        }
    };
    let arguments = edit::with_types(args, tools.get(&name), &action.args).to_string();
    Ok(Decision::Edit { name, arguments })
}

/// `{approved, reason?, arguments?}`.
fn read_plain(fields: &Fields, action: &Action, is_editable: bool) -> Result<Decision, Problem> {
    let (approved, reason, edited) = (fields.get("approved"), text(fields, "reason"), fields.get("arguments"));
    let says_no = match approved {
        Some(approved) => approved.text() == "false" || approved.string().is_some_and(|text| is_one_of(&text, NO)),
        None => edited.is_none() && reason.is_some(),
    };
    if says_no {
        return Ok(Decision::Reject { reason });
    }
    if approved.is_none_or(|approved| approved.text() != "true") {
        return Err("`approved` must be true or false".into());
    }
    expect_only(fields, if is_editable { &["approved", "reason", "arguments"] } else { &["approved", "reason"] })?;
    let Some(edited) = edited else { return Ok(Decision::Approve) };
    let arguments = edited.string().unwrap_or_else(|| edited.to_string());
    if edit::parse(&arguments).is_none_or(|parsed| parsed.kind() != JsonType::Object) {
        return Err("`arguments` must be an object, or the JSON text of one".into());
    }
    Ok(Decision::Edit { name: action.name.clone(), arguments })
}

/// An unknown field may be a misspelt edit, and then the person has not approved what would run.
fn expect_only(fields: &Fields, known: &[&str]) -> Result<(), Problem> {
    match fields.iter().find(|(name, value)| !known.contains(&name.as_str()) && !value.is_null()) {
        Some((name, _)) => Err(format!("it has the unknown field `{name}`")),
        None => Ok(()),
    }
}

fn text(fields: &Fields, name: &str) -> Option<String> {
    fields.get(name)?.string()
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}
