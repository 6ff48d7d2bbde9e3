//! A server's request for input, as the question of a pause, and a person's answer as the reply to it.

use osier_graph::Json;
use osier_graph::state::Schema;
use osier_sandbox::capability::{Questions, Unanswered};
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction, JsonObject};
use serde_json::{Value, json};

use super::error::{McpError, McpErrorKind};
use super::grant::GrantedServer;

const FORMS: &str =
    r#"Answer with an object that fits `schema`, or with {"action": "decline"} or {"action": "cancel"}"#;

/// What the person sees. It leaves out the ids in `params`, so that it is the same if the tool is called again.
pub fn question(server: &GrantedServer, tool: &str, params: &ElicitRequestParams) -> Result<Json, McpError> {
    let (message, field, value) = match params {
        ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } => {
            (message, "schema", json!(requested_schema))
        }
        ElicitRequestParams::UrlElicitationParams { message, url, .. } => (message, "url", json!(url)),
        _ => return Err(McpErrorKind::Answered.because("it asked for input in a way that Osier does not know")),
    };
    server.scrubbed(
        &json!({"reason": "elicitation", "server": server.name, "tool": tool, "message": message, field: value}),
    )
}

/// Asks until an answer is understood. After one that is not, the question has a `problem` that says why.
pub fn ask(questions: Questions<'_>, question: &Json) -> Result<ElicitResult, Unanswered> {
    let schema = question.get("schema").and_then(|schema| schema.to::<JsonObject>().ok());
    let mut asked = question.clone();
    loop {
        let answer = questions.ask(asked)?;
        let why = match read_answer(&answer, schema.as_ref()) {
            Ok(result) => return Ok(result),
            Err(why) => why,
        };
        let forms = if schema.is_some() { FORMS } else { "Answer true once the page has been visited, or false" };
        let mut fields = question.entries().unwrap_or_default();
        fields.insert("problem".to_owned(), Json::of(&format!("The answer was not understood: {why}. {forms}.")));
        asked = Json::of(&fields);
    }
}

/// `schema` is that of a form. A request to visit a URL has none.
fn read_answer(answer: &Json, schema: Option<&JsonObject>) -> Result<ElicitResult, String> {
    let no_fields = JsonObject::new();
    let fields = schema.and_then(|schema| schema.get("properties")?.as_object()).unwrap_or(&no_fields);
    let mut content = match answer.to().map_err(|error| error.to_string())? {
        Value::Null => return Ok(ElicitResult::new(ElicitationAction::Cancel)),
        Value::Bool(false) => return Ok(ElicitResult::new(ElicitationAction::Decline)),
        Value::Bool(true) => JsonObject::new(),
        Value::Object(mut given) => match action_of(&given, fields) {
            None => given,
            Some(ElicitationAction::Accept) => match given.remove("content") {
                None | Some(Value::Null) => JsonObject::new(),
                Some(Value::Object(content)) => content,
                Some(_) => return Err("`content` is not an object".to_owned()),
            },
            Some(refusal) => return Ok(ElicitResult::new(refusal)),
        },
        _ => return Err("it is not an object, true or false".to_owned()),
    };
    // A misspelt field would otherwise be dropped, and its default sent in its place.
    if let Some(unknown) = content.keys().find(|name| !fields.contains_key(*name)) {
        return Err(format!("it has the unknown field `{unknown:.100}`"));
    }
    let accepted = ElicitResult::new(ElicitationAction::Accept);
    let Some(schema) = schema else { return Ok(accepted) };
    for (name, field) in fields {
        if let Some(default) = field.get("default") {
            content.entry(name).or_insert_with(|| default.clone());
        }
    }
    // `rmcp` keeps only the keywords of a flat form, so there is no pattern or reference to make this slow.
    let mut schema = schema.clone();
    schema.remove("$schema");
    if let Ok(schema) = Schema::new(schema.into()) {
        schema.check(&Json::of(&content))?;
    }
    Ok(accepted.with_content(content.into()))
}

/// The action of an answer in MCP's own form, `{action, content?}`, as opposed to the form's fields alone.
fn action_of(given: &JsonObject, fields: &JsonObject) -> Option<ElicitationAction> {
    let is_a_field = fields.contains_key("action") && !given.get("content").is_some_and(Value::is_object);
    if is_a_field || given.keys().any(|name| name != "action" && name != "content") {
        return None;
    }
    serde_json::from_value(given.get("action")?.clone()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(answer: Value, schema: &Value) -> Value {
        read_answer(&answer.into(), schema.as_object()).map_or_else(Value::from, |result| json!(result))
    }

    #[test]
    fn an_answer_is_the_fields_or_an_action() {
        let fields = json!({"name": {"type": "string"}, "age": {"type": "integer", "default": 30}});
        let form = json!({"type": "object", "properties": fields, "required": ["name"]});
        let accepted = json!({"action": "accept", "content": {"name": "Ada", "age": 30}});
        let cases = [
            (json!({"name": "Ada"}), accepted.clone()),
            (json!({"action": "accept", "content": {"name": "Ada"}}), accepted),
            (json!(false), json!({"action": "decline"})),
            (json!({"action": "decline"}), json!({"action": "decline"})),
            (json!(null), json!({"action": "cancel"})),
            (json!("Ada"), json!("it is not an object, true or false")),
            (json!({"name": "Ada", "aeg": 3}), json!("it has the unknown field `aeg`")),
            (json!({"action": "accept", "content": 1}), json!("`content` is not an object")),
            (json!(true), json!(r#"the schema rejects it: "name" is a required property"#)),
        ];
        for (answer, expected) in cases {
            assert_eq!(read(answer.clone(), &form), expected, "{answer}");
        }
        assert_eq!(read(json!(true), &Value::Null), json!({"action": "accept"}));
    }

    #[test]
    fn a_form_may_have_a_field_named_action() {
        let form = json!({"type": "object", "properties": {"action": {"type": "string"}}});
        let accepted = json!({"action": "accept", "content": {"action": "cancel"}});
        assert_eq!(read(json!({"action": "cancel"}), &form), accepted);
        assert_eq!(read(accepted.clone(), &form), accepted);
    }
}
