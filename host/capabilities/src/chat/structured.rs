//! Replies that must be JSON: finding the value in what the model wrote, and asking again when it is wrong.

use osier_graph::Json;

use super::json::{Fields as _, JsonObject, object};

/// What a request asks the reply's content to be.
#[derive(Clone)]
pub enum ReplyFormat {
    Text,
    Json,
    Schema(Json),
}

impl ReplyFormat {
    pub fn of(fields: &JsonObject) -> Self {
        let format = fields.field("response_format");
        match format.type_name().as_str() {
            "json_schema" => format.field("json_schema").field("schema").map_or(Self::Json, Self::Schema),
            "json_object" => Self::Json,
            _ => Self::Text,
        }
    }

    /// The format in words, for an API that cannot enforce it.
    pub fn instruction(&self) -> Option<String> {
        match self {
            Self::Text => None,
            Self::Json => Some("Give your answer as JSON, and nothing else.".to_owned()),
            Self::Schema(schema) => {
                Some(format!("Give your answer as JSON that matches this JSON Schema, and nothing else: {schema}"))
            }
        }
    }

    /// The message that asks the model to try again.
    pub fn correction(&self, problem: &str) -> JsonObject {
        let instruction = self.instruction().unwrap_or_default();
        object!("role": "user", "content": format!("That reply cannot be used: {problem}\n{instruction}"))
    }
}

/// The JSON in `content`, which may follow a `<think>` block and may be in a code fence.
pub fn find_json(content: &str) -> Option<(&str, Json)> {
    // Some chat templates open the block in the prompt, so only its end is in the reply.
    let answer = content.split_once("</think>").map_or(content, |(_, answer)| answer);
    let candidates = [Some(content), Some(answer.trim()), fenced(answer)];
    candidates.into_iter().flatten().find_map(|text| Some((text, Json::parse(text).ok()?)))
}

fn fenced(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("```")?;
    let (inside, _) = rest.rsplit_once("```")?;
    let has_language = inside.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("json"));
    Some(if has_language { &inside[4..] } else { inside }.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_is_found_in_its_wrapping() {
        let cases = [
            (r#"{"a": "</think> ```"}"#, Some(r#"{"a": "</think> ```"}"#)),
            ("```json\n{\"a\": \"```\"}\n```\n", Some(r#"{"a": "```"}"#)),
            ("<think>\nIs it ```[1]```?\n</think>\n\n[2]", Some("[2]")),
            ("maybe 1</think>Here it is:\n```\n2\n```", Some("2")),
            ("<think>{\"a\": 1}", None),
            ("```json\n1\n``` or ```json\n2\n```", None),
            ("It is 12", None),
        ];
        for (content, expected) in cases {
            assert_eq!(find_json(content).map(|(text, _)| text), expected, "{content}");
        }
    }
}
