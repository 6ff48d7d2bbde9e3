//! What a write to a `messages` key asks for.

use crate::message::{Message, MessageHeader, expand_shorthand, written_messages};
use crate::{Json, JsonType};

const REMOVE_ALL: &str = "__remove_all__";

pub(super) enum Edit {
    Put(String),
    Remove(String),
    Clear,
}

pub(super) fn edit(message: &Json) -> Result<Edit, String> {
    let header = MessageHeader::of(message)?;
    match (header.is_removal(), header.id) {
        (true, Some(id)) if id == REMOVE_ALL => Ok(Edit::Clear),
        (true, Some(id)) => Ok(Edit::Remove(id)),
        (false, Some(id)) => Ok(Edit::Put(id)),
        (true, None) => Err("a removal needs the `id` of the message to remove".to_owned()),
        (false, None) => Err("a message has no `id`".to_owned()),
    }
}

/// Makes an object of each message of a write, and gives it the `role` and `id` that it lacks.
pub(super) fn complete(value: &Json, new_id: &mut dyn FnMut() -> String) -> Result<Json, String> {
    if value.kind() != JsonType::List {
        return complete_one(value, new_id);
    }
    let completed = written_messages(value).into_iter().map(|one| complete_one(&one, new_id));
    Ok(Json::of(&completed.collect::<Result<Vec<_>, _>>()?))
}

fn complete_one(message: &Json, new_id: &mut dyn FnMut() -> String) -> Result<Json, String> {
    let message = &expand_shorthand(message);
    let header = MessageHeader::of(message)?;
    if header.is_removal() {
        return edit(message).map(|_| message.clone());
    }
    let has_id = header.id.as_ref().is_some_and(|id| !id.is_empty());
    if has_id && header.role.is_some() {
        return Ok(message.clone());
    }
    let role = header.role().ok_or("a message needs a `role`, such as \"user\" or \"assistant\"")?;
    let mut completed = Message { fields: message.entries().unwrap_or_default() };
    completed.set("role", &role);
    if !has_id {
        completed.set("id", &new_id());
    }
    Ok(completed.to_json())
}

pub(super) fn lacks_id(message: &Json) -> bool {
    MessageHeader::of(&expand_shorthand(message)).is_ok_and(|header| header.id.is_none())
}

/// Whether two messages have the same role and content, whatever their ids.
pub(super) fn say_the_same(a: &Json, b: &Json) -> bool {
    let role_and_content = |message: &Json| {
        let message = &expand_shorthand(message);
        let role = MessageHeader::of(message).ok()?.role()?;
        Some((role, message.get("content").map(|content| content.canonical())))
    };
    role_and_content(a) == role_and_content(b)
}
