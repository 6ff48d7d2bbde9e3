//! What a message is, and what a write to a `messages` key asks for.

use serde::Deserialize;

use crate::{Json, JsonType};

const REMOVE_ALL: &str = "__remove_all__";

pub(super) enum Edit {
    Put(String),
    Remove(String),
    Clear,
}

/// The fields that the host looks at.
#[derive(Deserialize)]
pub(super) struct Header {
    pub id: Option<String>,
    role: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Header {
    pub fn of(message: &Json) -> Result<Self, String> {
        if message.kind() != JsonType::Object {
            return Err(format!("expected a message such as {{\"role\", \"content\"}}, got {}", message.kind()));
        }
        message.to().map_err(|_| "a message's `id`, `role` and `type` are strings, each given once".to_owned())
    }

    /// The chat APIs' role, which LangChain's `type` also gives.
    pub fn role(&self) -> Option<&str> {
        self.role.as_deref().or_else(|| match self.kind.as_deref()? {
            "human" => Some("user"),
            "ai" => Some("assistant"),
            kind @ ("tool" | "system") => Some(kind),
            _ => None,
        })
    }

    fn removes(&self) -> bool {
        self.kind.as_deref() == Some("remove")
    }
}

pub(super) fn edit(message: &Json) -> Result<Edit, String> {
    let header = Header::of(message)?;
    match (header.removes(), header.id) {
        (true, Some(id)) if id == REMOVE_ALL => Ok(Edit::Clear),
        (true, Some(id)) => Ok(Edit::Remove(id)),
        (false, Some(id)) => Ok(Edit::Put(id)),
        (true, None) => Err("a removal needs the `id` of the message to remove".to_owned()),
        (false, None) => Err("a message has no `id`".to_owned()),
    }
}

/// Gives each message of a write the `role` and `id` that it lacks.
pub(super) fn complete(value: &Json, new_id: &mut dyn FnMut() -> String) -> Result<Json, String> {
    match value.items() {
        Some(all) => Ok(Json::of(&all.iter().map(|one| complete_one(one, new_id)).collect::<Result<Vec<_>, _>>()?)),
        None => complete_one(value, new_id),
    }
}

fn complete_one(message: &Json, new_id: &mut dyn FnMut() -> String) -> Result<Json, String> {
    let header = Header::of(message)?;
    if header.removes() {
        return edit(message).map(|_| message.clone());
    }
    let role = header.role().ok_or("a message needs a `role`, such as \"user\" or \"assistant\"")?;
    let has_id = header.id.as_ref().is_some_and(|id| !id.is_empty());
    if has_id && header.role.is_some() {
        return Ok(message.clone());
    }
    let mut fields = message.entries().unwrap_or_default();
    fields.insert("role".to_owned(), Json::of(role));
    if !has_id {
        fields.insert("id".to_owned(), Json::of(&new_id()));
    }
    Ok(Json::of(&fields))
}

/// Whether two messages say the same thing, whatever their ids.
pub(super) fn say_the_same(a: &Json, b: &Json) -> bool {
    let gist = |message: &Json| {
        let role = Header::of(message).ok()?.role()?.to_owned();
        Some((role, message.get("content").map(|content| content.canonical())))
    };
    gist(a) == gist(b)
}
