//! A subgraph as a tool: what it is given of a call, and what its caller gets back.
//!
//! Arguments are input keys and the result is the output, except for `messages`. A model should not have to write
//! those or read them, so it gives a `task` and gets the text of the last one.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{MESSAGES, TASK, Tool, has_conversation};
use crate::{Graph, Json};

impl Tool {
    /// The schema of a subgraph whose node states none.
    pub(crate) fn subgraph_schema(child: &Graph) -> Value {
        let takes_task = takes_task(child);
        let mut properties = Map::new();
        if takes_task {
            properties.insert(TASK.to_owned(), Self::task_property());
        }
        // Without `input` every key is one, and most of a conversation's are its own business.
        if child.input.stated || !takes_task {
            for name in child.key_names(&child.input).filter(|name| !takes_task || ***name != *MESSAGES) {
                let schema = child.keys[name].schema.as_ref().map_or(json!({}), |schema| schema.json.clone());
                properties.insert(name.to_string(), schema);
            }
        }
        let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
        if takes_task {
            schema["required"] = json!([TASK]);
        }
        schema
    }

    /// The subgraph's input. If it has a conversation, the arguments that name no input key are its first message.
    pub fn subgraph_input(&self, child: &Graph, arguments: Json) -> Json {
        let entries = arguments.entries().filter(|entries| takes_task(child) && !entries.contains_key(MESSAGES));
        let Some(entries) = entries else { return arguments };
        let (mut input, rest): (IndexMap<_, _>, IndexMap<_, _>) =
            entries.into_iter().partition(|(name, _)| child.has_key(&child.input, name));
        if !rest.is_empty() {
            let task = rest.get(TASK).filter(|_| rest.len() == 1).and_then(Json::string);
            let content = task.unwrap_or_else(|| Json::of(&rest).to_string());
            input.insert(MESSAGES.to_owned(), json!([{"role": "user", "content": content}]).into());
        }
        Json::of(&input)
    }

    /// The subgraph's output, with the text of its last message in place of `messages`. That text alone if it is all.
    pub fn subgraph_result(&self, child: &Graph, output: Json) -> Json {
        let Some(mut entries) = output.entries().filter(|_| has_conversation(&child.keys)) else { return output };
        let Some(messages) = entries.get_mut(MESSAGES) else { return output };
        *messages = Json::of(&messages.listed().last().map(text_of).unwrap_or_default());
        if child.key_names(&child.output).count() == 1 { entries[MESSAGES].clone() } else { Json::of(&entries) }
    }
}

fn takes_task(child: &Graph) -> bool {
    has_conversation(&child.keys) && child.has_key(&child.input, MESSAGES) && !child.has_key(&child.input, TASK)
}

fn text_of(message: &Json) -> String {
    let parts = message.get("content").map(|content| content.listed()).unwrap_or_default();
    let texts = parts.iter().filter_map(|part| part.string().or_else(|| part.get("text")?.string()));
    Vec::from_iter(texts).join("\n")
}
