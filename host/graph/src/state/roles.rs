//! Whom an untrusted node may speak for in a `messages` key.
//!
//! A model obeys the system and the user, and some APIs take a role that they do not know for the user's. So only
//! `assistant` and `tool` are free, and every other role needs `allow.roles`.

use super::{Author, EvalError, View, Write};
use crate::message::MessageHeader;
use crate::message::MessageRole;
use crate::{FailureKind, Grants, Json};

/// Checks the messages of a write, which have their `role` and `id` by now.
pub(super) fn check_roles(author: Author<'_>, write: &Write, view: &View<'_>) -> Result<(), EvalError> {
    let Author::Task { node, earlier, .. } = author else { return Ok(()) };
    let current = (!node.is_trusted()).then_some(&node.grants.roles);
    let lists = [current, earlier.and_then(|grants| grants.roles.as_ref())];
    let covers_all = |list: &&Vec<String>| list.iter().any(|role| role == Grants::ALL_ROLES);
    let lists = Vec::from_iter(lists.into_iter().flatten().filter(|list| !covers_all(list)));
    if lists.is_empty() {
        return Ok(());
    }
    let missing_grant = |message: &Json| {
        needed_grants(message).into_iter().find(|role| lists.iter().any(|granted| !granted.contains(role)))
    };
    let denied = |what: &str, role: String| {
        let (key, role) = (&write.key, Json::of(&role).preview(60));
        let problem = format!("the delta {what} a {role} message in `{key}`, which needs `allow.roles = [{role}]`");
        Err(FailureKind::Denied.because(problem).under("allow.roles").into())
    };
    for message in write.value.listed() {
        let Ok(header) = MessageHeader::of(&message) else { continue };
        if header.is_removal() {
            continue;
        }
        let stored = view(&write.key)?.zip(header.id).and_then(|(cell, id)| cell.named(&id));
        if stored.as_ref().is_some_and(|stored| stored.canonical() == message.canonical()) {
            continue;
        }
        if let Some(role) = missing_grant(&message) {
            return denied("writes", role);
        }
        if let Some(role) = stored.as_ref().and_then(missing_grant) {
            return denied("replaces", role);
        }
    }
    Ok(())
}

/// The entry of `allow.roles` that covers the role `name`, unless it needs none.
pub(crate) fn grant_for(name: &str) -> Option<&str> {
    match MessageRole::named(name) {
        MessageRole::Assistant | MessageRole::Tool => None,
        MessageRole::System | MessageRole::Developer => Some("system"),
        MessageRole::User => Some("user"),
        MessageRole::Other(_) => Some(name),
    }
}

/// The host goes by `role`, and a library may go by `type`, with values such as `human` or `SystemMessageChunk`.
fn needed_grants(message: &Json) -> Vec<String> {
    let Ok(header) = MessageHeader::of(message) else { return Vec::new() };
    let kind = header.kind.unwrap_or_default().to_lowercase();
    let by_type = ["system", "developer", "user", "human"].into_iter().find(|name| kind.contains(name));
    header.role.as_deref().into_iter().chain(by_type).filter_map(grant_for).map(str::to_owned).collect()
}
