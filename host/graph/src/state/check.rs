//! Every check on a delta, made before anything is stored.

use std::collections::HashSet;

use super::messages::{self, Edit};
use super::roles::check_roles;
use super::write::{OVERWRITE, SEVERAL};
use super::{Action, Cell, EvalError, Reducer, View, Write, cell, compose};
use crate::message::{expand_shorthand, written_messages};
use crate::{Failure, FailureKind, Graph, Json, Key, Name, Node, StoredGrants, suggest};

/// Each write to a custom reducer costs an instance.
const MAX_CUSTOM_WRITES: usize = 10_000;

/// Who made a delta.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    Input,
    Update,
    /// `earlier` is what the task was allowed when it began, if the graph may have changed since.
    Task {
        node: &'a Node,
        seen: &'a [Seen],
        earlier: Option<&'a StoredGrants>,
    },
}

/// A read that a task made: of the last `items` items of `key`, or with `usize::MAX` of all of it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub key: Name,
    pub items: usize,
}

/// Turns a delta into writes, or says which key is wrong and why.
pub fn check_delta(
    graph: &Graph,
    author: Author<'_>,
    delta: &Json,
    view: &View<'_>,
    new_id: &mut dyn FnMut() -> String,
) -> Result<Vec<Write>, EvalError> {
    let entries = match (delta.entries(), author) {
        (Some(entries), _) => entries,
        (None, Author::Task { .. }) if delta.is_null() => return Ok(Vec::new()),
        (None, _) => {
            let problem = format!("{} must be an object of state keys, not {}", author.noun(), delta.kind());
            return Err(author.kind().because(problem).into());
        }
    };
    let mut writes = Vec::with_capacity(entries.len());
    for (name, value) in entries {
        let (name, key) = author.may_write(graph, &name)?;
        let invalid = |problem: String| author.invalid(name, key, &problem);
        let mut to_key = parse_writes(name, key.reducer, value).map_err(invalid)?;
        for write in &mut to_key {
            if let Author::Task { seen, .. } = author
                && is_resent(key, write, seen, view)?
            {
                return Err(resends_history(name, key).into());
            }
            if key.reducer == Reducer::Messages {
                write.value = messages::complete(&write.value, new_id).map_err(invalid)?;
            }
            check_schema(key, write).map_err(invalid)?;
            check_rewrite(author, key, write, view)?;
            if key.reducer == Reducer::Messages {
                check_roles(author, write, view)?;
            }
        }
        writes.append(&mut to_key);
    }
    Ok(writes)
}

/// Checks the writes that a subgraph hands up against its parent's rules.
pub fn check_writes(graph: &Graph, node: &Node, writes: &[Write]) -> Result<(), Failure> {
    let author = Author::Task { node, seen: &[], earlier: None };
    for write in writes {
        let (name, key) = author.may_write(graph, &write.key)?;
        check_schema(key, write).map_err(|problem| author.invalid(name, key, &problem))?;
    }
    Ok(())
}

/// The writes that a task's children made, perhaps before a pause in which the graph changed, as it is now.
pub fn check_child_writes(graph: &Graph, writes: &[Write]) -> Result<Vec<Write>, Failure> {
    let writes = Vec::from_iter(writes.iter().map(|write| write.clone().after_rename(graph)));
    for write in &writes {
        let misfit = |problem: &str| {
            let wrote = format!("a tool that the node called wrote `{}`", write.key);
            FailureKind::Graph.because(format!("the thread does not fit the graph: {wrote}, {problem}"))
        };
        let Some(key) = graph.keys.get(&write.key) else {
            return Err(misfit("which is no longer declared. Declare it, or give a key `renamed_from`"));
        };
        check_schema(key, write).map_err(|problem| misfit(&format!("and {problem}")))?;
    }
    Ok(writes)
}

fn resends_history(name: &str, key: &Key) -> Failure {
    FailureKind::Delta.because(format!(
        "the delta resends history to `{name}` ({}): it begins with all that the node read of the key, so that history \
         would be stored twice. Return only the new items, or set `allow_repeats = true` on the key",
        key.reducer
    ))
}

impl Author<'_> {
    fn kind(self) -> FailureKind {
        if matches!(self, Self::Task { .. }) { FailureKind::Delta } else { FailureKind::Input }
    }

    fn noun(self) -> &'static str {
        if matches!(self, Self::Input) { "the input" } else { "the delta" }
    }

    fn invalid(self, name: &str, key: &Key, problem: &str) -> Failure {
        self.kind().because(format!("{} has a bad write to `{name}` ({}): {problem}", self.noun(), key.reducer))
    }

    fn may_write<'g>(self, graph: &'g Graph, name: &str) -> Result<(&'g Name, &'g Key), Failure> {
        let Some((index, name, key)) = graph.keys.get_full(name) else {
            let advice = suggest(name, graph.keys.keys().map(|key| &**key));
            let shown: String = name.chars().take(100).collect();
            return Err(self.kind().because(format!("{} has the undeclared key `{shown}`; {advice}", self.noun())));
        };
        let (allowed, list) = match self {
            Self::Input => (&graph.input, "the graph's `input`"),
            Self::Task { node, .. } => (&node.writes, "the node's `writes`"),
            Self::Update => return Ok((name, key)),
        };
        let is_new = matches!(self, Self::Task { earlier: Some(earlier), .. } if !earlier.writes.contains(name));
        if is_new || !allowed.members.contains(index) {
            return Err(self.kind().because(format!("{} has the key `{name}`, which is not in {list}", self.noun())));
        }
        Ok((name, key))
    }
}

/// One write, unless the key has a custom reducer and `value` holds several.
fn parse_writes(key: &Name, reducer: Reducer, value: Json) -> Result<Vec<Write>, String> {
    let Some(several) = wrapped_in(SEVERAL, &value) else { return Ok(vec![parse_write(key, reducer, value)?]) };
    let values = several.items().ok_or(format!("`{SEVERAL}` is a list of writes"))?;
    if reducer == Reducer::Custom && values.len() > MAX_CUSTOM_WRITES {
        return Err(format!("it is past the limit of {MAX_CUSTOM_WRITES} writes to one key"));
    }
    let mut writes = values.into_iter().map(|value| parse_write(key, reducer, value)).collect::<Result<Vec<_>, _>>()?;
    if reducer == Reducer::Messages {
        // Joining the writes would take a pair apart.
        for write in &mut writes {
            write.value = Json::of(&Vec::from_iter(written_messages(&write.value).iter().map(expand_shorthand)));
        }
    }
    if reducer == Reducer::Messages && writes.iter().any(|write| write.action == Action::Overwrite) {
        // Composing these folds them, which needs the ids that they may not have yet.
        writes.drain(..writes.iter().rposition(|write| write.action == Action::Overwrite).unwrap_or(0));
        let all = Vec::from_iter(writes.iter().flat_map(|write| write.value.listed()));
        return Ok(vec![Write::overwrite(key.clone(), reducer, Json::of(&all))]);
    }
    compose(writes)
}

fn parse_write(key: &Name, reducer: Reducer, value: Json) -> Result<Write, String> {
    let write = match wrapped_in(OVERWRITE, &value) {
        Some(whole) => Write::overwrite(key.clone(), reducer, whole),
        None => Write { key: key.clone(), reducer, value, action: Action::Reduce },
    };
    cell::expect(reducer, &write.value)?;
    Ok(write)
}

/// The inner value, if `value` is an object whose only entry is `marker`.
fn wrapped_in(marker: &str, value: &Json) -> Option<Json> {
    // Most objects are ruled out by how they begin, without being parsed. The name may be written with escapes.
    let may_be_wrapped = value.text().starts_with("{\"_") || value.text().starts_with("{\"\\u");
    let mut entries = may_be_wrapped.then(|| value.entries())?.filter(|entries| entries.len() == 1)?;
    entries.swap_remove(marker)
}

/// Whether a write to a list begins with the items that its task read, as in `[...state.log, item]`.
fn is_resent(key: &Key, write: &Write, seen: &[Seen], view: &View<'_>) -> Result<bool, EvalError> {
    let appends = matches!(key.reducer, Reducer::Append | Reducer::Messages) && write.action == Action::Reduce;
    if !appends || key.allow_repeats {
        return Ok(false);
    }
    let reads = seen.iter().filter(|seen| seen.key == write.key);
    let Some(read) = reads.map(|seen| seen.items).max() else { return Ok(false) };
    let Some(items) = write.value.items() else { return Ok(false) };
    let Some(cell) = view(&write.key)? else { return Ok(false) };
    let read = read.min(cell.count().unwrap_or(0));
    if items.len() < 2 || read == 0 || read > items.len() {
        return Ok(false);
    }
    let history = cell.tail(read).unwrap_or_default();
    let mut pairs = items.iter().zip(&history);
    Ok(if key.reducer == Reducer::Append {
        pairs.all(|(new, old)| new == old || new.canonical() == old.canonical())
    } else {
        items[..read].iter().any(messages::lacks_id) && pairs.all(|(new, old)| messages::say_the_same(new, old))
    })
}

/// Other schemas are checked as writes fold, since they need the value.
fn check_schema(key: &Key, write: &Write) -> Result<(), String> {
    match &key.schema {
        Some(schema) if schema.holds_per_write(key.reducer) => schema.check(&Cell::first(write)?.json()),
        _ => Ok(()),
    }
}

/// An untrusted node may add to a key, and needs `allow.rewrite` to change what is already there.
fn check_rewrite(author: Author<'_>, key: &Key, write: &Write, view: &View<'_>) -> Result<(), EvalError> {
    let restricted = match author {
        Author::Task { node, earlier, .. } => {
            let lacks_key = |granted: &Vec<String>| !granted.iter().any(|key| **key == *write.key);
            let lacked_it_when_pinned = earlier.and_then(|grants| grants.rewrite.as_ref()).is_some_and(lacks_key);
            lacked_it_when_pinned || (!node.is_trusted() && lacks_key(&node.grants.rewrite))
        }
        Author::Input | Author::Update => false,
    };
    let denied = |what: &str| {
        let key = &write.key;
        Err(FailureKind::Denied
            .because(format!("the delta {what} `{key}`, which needs `allow.rewrite = [\"{key}\"]`"))
            .under("allow.rewrite"))
    };
    if write.action == Action::Overwrite {
        return if restricted { Ok(denied("overwrites")?) } else { Ok(()) };
    }
    if key.reducer != Reducer::Messages {
        return Ok(());
    }
    let stored = |id: &str| Ok::<_, EvalError>(view(&write.key)?.and_then(|cell| cell.named(id)));
    let mut added = HashSet::new();
    for message in write.value.listed() {
        match messages::edit(&message).map_err(|problem| author.invalid(&write.key, key, &problem))? {
            Edit::Remove(_) | Edit::Clear if restricted => denied("removes messages from")?,
            Edit::Put(id) if restricted && stored(&id)?.is_some_and(|old| old.canonical() != message.canonical()) => {
                denied("replaces a stored message of")?;
            }
            Edit::Remove(id) if !added.contains(&id) && stored(&id)?.is_none() => {
                let problem = format!("there is no message with the id {} to remove", Json::of(&id).preview(60));
                return Err(author.invalid(&write.key, key, &problem).into());
            }
            Edit::Put(id) => drop(added.insert(id)),
            Edit::Remove(_) | Edit::Clear => {}
        }
    }
    Ok(())
}
