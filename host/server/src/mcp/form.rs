//! A question as a form for the client's user to fill in, and the filled form as an answer.

use osier::Json;
use osier::graph::state::Schema;
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema, JsonObject};
use serde_json::{Value, json};

use super::question::{Action, Question, QuestionKind};

pub struct Form {
    message: String,
    schema: ElicitationSchema,
    reading: Reading,
}

/// How the fields become an answer.
#[derive(Clone, Copy)]
enum Reading {
    Decisions {
        actions: usize,
    },
    GoOn,
    AllFields,
    OneField,
    /// As at a terminal: JSON if it parses, and otherwise text.
    Typed,
}

impl Form {
    pub fn new(question: &Question) -> Self {
        match &question.kind {
            QuestionKind::Approval { actions } => Self::approval(actions),
            QuestionKind::Breakpoint { next } => {
                let place =
                    if next.is_empty() { "at its end".to_owned() } else { format!("before {}", next.join(", ")) };
                let schema = single_field("continue", json!({"type": "boolean", "title": "Continue"}));
                let schema = schema.expect("a boolean fits a form");
                Self { message: format!("The graph has paused {place}. Continue?"), schema, reading: Reading::GoOn }
            }
            QuestionKind::Question { value } => Self::question(value),
        }
    }

    pub fn request(&self) -> ElicitRequestParams {
        let (message, requested_schema) = (self.message.clone(), self.schema.clone());
        ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema }
    }

    /// The answer, or why the question stays open.
    pub fn read(&self, reply: ElicitResult) -> Result<Json, String> {
        let fields = match (reply.action, self.reading) {
            (ElicitationAction::Accept, _) => reply.content.unwrap_or_else(|| json!({})),
            (ElicitationAction::Decline, Reading::Decisions { actions }) => {
                return Ok(decisions(actions, &Value::Null));
            }
            _ => return Err("The user chose not to answer.".to_owned()),
        };
        Schema::new(json!(self.schema))
            .and_then(|schema| schema.check(&Json::of(&fields)))
            .map_err(|problem| format!("The user's answer does not fit the form: {problem}."))?;
        match self.reading {
            Reading::Decisions { actions } => Ok(decisions(actions, &fields)),
            Reading::GoOn if fields["continue"] == true => Ok(Json::of(&true)),
            Reading::GoOn => Err("The user chose not to continue.".to_owned()),
            Reading::AllFields => Ok(Json::of(&fields)),
            Reading::OneField => Ok(Json::of(&fields["answer"])),
            Reading::Typed => match fields["answer"].as_str().unwrap_or_default().trim() {
                "" => Err("The user gave no answer.".to_owned()),
                typed => Ok(Json::parse(typed).unwrap_or_else(|_| Json::of(typed))),
            },
        }
    }

    /// Arguments are shown whole, since someone decides on them.
    fn approval(actions: &[Action]) -> Self {
        let mut paragraphs = Vec::new();
        let mut properties = JsonObject::new();
        for (index, Action { name, args, description }) in actions.iter().enumerate() {
            let label = if actions.len() == 1 { name.clone() } else { format!("{name} ({})", index + 1) };
            let paragraph = format!("Allow {label} with {}?\n{}", args.text(), description.as_deref().unwrap_or(""));
            paragraphs.push(paragraph.trim_end().to_owned());
            let field = json!({"type": "boolean", "title": format!("Allow {label}"), "default": false});
            properties.insert(approve_field(index, actions.len()), field);
        }
        let required = Vec::from_iter(properties.keys().cloned());
        properties.insert("reason".to_owned(), json!({"type": "string", "title": "If not, why?"}));
        let schema = form_schema(json!({"type": "object", "properties": properties, "required": required}));
        Self {
            message: paragraphs.join("\n\n"),
            schema: schema.expect("booleans and text fit a form"),
            reading: Reading::Decisions { actions: actions.len() },
        }
    }

    /// A question may say what it wants with a JSON Schema, which is used if a form can show it.
    fn question(value: &Json) -> Self {
        let mut others = value.entries().unwrap_or_default();
        let field = ["schema", "requestedSchema"].into_iter().find(|field| others.contains_key(*field));
        let stated = field.and_then(|field| {
            let stated = others[field].to::<Value>().ok()?;
            let form = match form_schema(stated.clone()) {
                Some(schema) => (schema, Reading::AllFields),
                None => (single_field("answer", stated)?, Reading::OneField),
            };
            others.shift_remove(field);
            Some(form)
        });
        let (schema, reading) = stated.unwrap_or_else(|| {
            let text =
                json!({"type": "string", "title": "Answer", "description": "Text, or JSON such as true or false"});
            (single_field("answer", text).expect("text fits a form"), Reading::Typed)
        });
        let text = |value: &Json| value.string().unwrap_or_else(|| value.text().to_owned());
        let headline = others.shift_remove("question").or_else(|| others.shift_remove("message"));
        let mut lines = Vec::from_iter(headline.as_ref().map(text));
        lines.extend(others.iter().map(|(name, value)| format!("{name}: {}", text(value))));
        Self { message: if lines.is_empty() { text(value) } else { lines.join("\n") }, schema, reading }
    }
}

/// What is left has only flat fields, with no pattern or reference, so it is cheap to check whoever wrote it.
fn form_schema(schema: Value) -> Option<ElicitationSchema> {
    let mut schema: ElicitationSchema = serde_json::from_value(schema).ok()?;
    schema.schema = None;
    Some(schema)
}

fn single_field(name: &str, schema: Value) -> Option<ElicitationSchema> {
    form_schema(json!({"type": "object", "properties": {name: schema}, "required": [name]}))
}

fn approve_field(index: usize, actions: usize) -> String {
    if actions == 1 { "approve".to_owned() } else { format!("approve_{}", index + 1) }
}

/// Anything but an explicit yes rejects.
fn decisions(actions: usize, fields: &Value) -> Json {
    let decision = |index| match fields["reason"].as_str() {
        _ if fields[approve_field(index, actions)] == true => json!({"type": "approve"}),
        Some(reason) if !reason.is_empty() => json!({"type": "reject", "message": reason}),
        _ => json!({"type": "reject"}),
    };
    Json::of(&json!({"decisions": Vec::from_iter((0..actions).map(decision))}))
}
