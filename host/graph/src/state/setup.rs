//! Fitting stored state to the graph that is about to run on it.

use super::{Cell, Reducer, Schema, State, Write, messages};
use crate::{Failure, FailureKind, Graph, Json, KeyScope, Name};

/// Why the state is being set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    NewInput,
    /// A resume or an edit, through which run-scoped keys keep their values.
    SameRun,
}

/// The writes that give each key its starting value, carry renamed keys over and follow changed reducers.
///
/// Fails, naming the key, where going on would lose or misread a stored value.
pub fn setup(
    graph: &Graph,
    state: &State,
    occasion: Occasion,
    new_id: &mut dyn FnMut() -> String,
) -> Result<Vec<Write>, Failure> {
    let mut writes = Vec::new();
    for (name, cell) in state.iter().filter(|(name, _)| !graph.keys.contains_key(*name)) {
        let carried = graph.keys.iter().any(|(new, key)| stored_old_name(state, new, &key.renamed_from) == Some(name));
        if !carried && !holds_nothing(cell) {
            return Err(misfit(format!(
                "it holds a value for `{name}`, which the graph no longer declares. \
                 Declare the key again, or put `renamed_from = \"{name}\"` on the key that takes its place"
            )));
        }
        writes.push(Write::unset(name.clone(), cell.reducer()));
    }
    for (name, key) in &graph.keys {
        let renamed = stored_old_name(state, name, &key.renamed_from);
        let stored = state.get(renamed.unwrap_or(name));
        let value = match stored {
            Some(cell) if key.scope == KeyScope::Thread || occasion == Occasion::SameRun => {
                if renamed.is_none() && cell.reducer() == key.reducer {
                    continue;
                }
                cell.json()
            }
            _ => match &key.initial {
                Some(initial) => initial.clone(),
                None => {
                    writes.extend(stored.map(|_| Write::unset(name.clone(), key.reducer)));
                    continue;
                }
            },
        };
        writes.push(starting_as(name.clone(), key.reducer, value, new_id).map_err(|problem| {
            misfit(format!("the stored value of `{name}` does not suit the reducer `{}`: {problem}", key.reducer))
        })?);
    }
    Ok(writes)
}

/// Unsets each step-scoped key that is not among a step's `written`, and returns those changes.
pub fn clear_step_keys<'a>(graph: &Graph, state: &mut State, written: impl Iterator<Item = &'a Write>) -> Vec<Write> {
    let set = graph.step_keys.iter().filter_map(|key| Some(Write::unset(key.clone(), state.get(key)?.reducer())));
    let mut cleared = Vec::from_iter(set);
    if cleared.is_empty() {
        return cleared;
    }
    for write in written {
        cleared.retain(|unset| unset.key != write.key);
    }
    for unset in &cleared {
        state.apply(unset).expect("any key can be unset");
    }
    cleared
}

/// Checks each stored value against its key's schema, which may be newer than it. This reads them all.
pub fn check_stored(graph: &Graph, state: &State) -> Result<(), Failure> {
    for (name, key) in &graph.keys {
        let (Some(schema), Some(cell)) = (&key.schema, state.get(name)) else { continue };
        let value = cell.json();
        if key.reducer.start().as_ref() != Some(&value) {
            let advice = "Overwrite it with an update, or loosen the schema";
            schema.check(&value).map_err(|why| misfit(format!("of the stored value of `{name}`, {why}. {advice}")))?;
        }
    }
    Ok(())
}

/// Whether the value is its reducer's start, which is `[]`, `{}` or `0`. The size is tested first, to copy no long value.
fn holds_nothing(cell: &Cell) -> bool {
    cell.bytes() <= 2 && cell.reducer().start() == Some(cell.json())
}

fn misfit(problem: String) -> Failure {
    FailureKind::Graph.because(format!("the thread does not fit the graph: {problem}"))
}

/// A key's `old` name, if its value is still stored under that and not under the `new` one.
fn stored_old_name<'a>(state: &State, new: &str, old: &'a Option<Name>) -> Option<&'a Name> {
    old.as_ref().filter(|old| state.get(old).is_some() && state.get(new).is_none())
}

/// Checks that a key could start as `value`.
pub(crate) fn check_default(reducer: Reducer, schema: Option<&Schema>, value: &Json) -> Result<(), String> {
    if let Some(schema) = schema {
        schema.check(value)?;
    }
    starting_as("".into(), reducer, value.clone(), &mut || "id".to_owned()).map(drop)
}

fn starting_as(key: Name, reducer: Reducer, value: Json, new_id: &mut dyn FnMut() -> String) -> Result<Write, String> {
    let value = if reducer == Reducer::Messages { messages::complete(&value, new_id)? } else { value };
    let write = Write::overwrite(key, reducer, value);
    Cell::first(&write)?;
    Ok(write)
}
