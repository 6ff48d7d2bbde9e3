//! Folding the deltas of one step, all or nothing.

use indexmap::IndexMap;

use super::{Action, Cell, Patch, Reducer, Write};
use crate::{ByName, Failure, FailureKind, Function, Graph, Json, Name};

/// Runs a custom reducer on a key's current value and a write.
pub type Reducers<'a> = dyn Fn(&Function, Option<&Json>, &Json) -> Result<Json, Failure> + Sync + 'a;

/// One task's writes.
#[derive(Clone, Copy)]
pub struct TaskDelta<'a> {
    pub node: &'a str,
    pub writes: &'a [Write],
}

pub struct Folded {
    /// The new value of each key that was written.
    pub cells: ByName<Cell>,
    /// Each writer's writes, in the form that replays without the graph.
    pub writes: Vec<Vec<Write>>,
}

/// Why a step's deltas do not fold, and the indexes of the writers at fault.
#[derive(Debug)]
pub struct Rejected {
    pub writers: Vec<usize>,
    pub failure: Failure,
}

/// Folds `writers` in order over `base`: every key, or `only` one.
pub fn fold(
    graph: &Graph,
    writers: &[TaskDelta<'_>],
    only: Option<&str>,
    base: impl Fn(&str) -> Option<Cell>,
    reducers: &Reducers<'_>,
) -> Result<Folded, Rejected> {
    let wanted = |write: &&Write| only.is_none_or(|key| *write.key == *key);
    let winners = if writers.len() > 1 { winners(writers, wanted)? } else { IndexMap::new() };
    let mut folded = Folded { cells: ByName::default(), writes: vec![Vec::new(); writers.len()] };
    for (index, writer) in writers.iter().enumerate() {
        for write in writer.writes.iter().filter(wanted) {
            let mut write = write.clone();
            if winners.get(&write.key).is_some_and(|&winner| winner != index) {
                write.action = Action::Overruled;
            } else {
                let earlier = folded.cells.swap_remove(&write.key);
                let starts_afresh = earlier.is_none() && graph.step_keys.contains(&write.key);
                let cell = if starts_afresh { None } else { earlier.or_else(|| base(&write.key)) };
                let cell = reduce(graph, cell, &mut write, reducers)
                    .map_err(|failure| Rejected { writers: vec![index], failure })?;
                if starts_afresh && !write.sets_outright() {
                    write = Write::overwrite(write.key, write.reducer, cell.json());
                }
                folded.cells.insert(write.key.clone(), cell);
            }
            folded.writes[index].push(write);
        }
    }
    for (name, cell) in &folded.cells {
        if let Some(schema) = graph.keys.get(name).and_then(|key| key.schema.as_ref())
            && !schema.holds_per_write(cell.reducer())
            && let Err(problem) = schema.check(&cell.json())
        {
            let wrote = |index: &usize| folded.writes[*index].iter().any(|write| write.key == *name);
            let failure = FailureKind::Delta.because(format!("the delta gives `{name}` a bad value: {problem}"));
            return Err(Rejected { writers: (0..writers.len()).filter(wrote).collect(), failure });
        }
    }
    Ok(folded)
}

/// A key that both write, where `later` sets it outright and so would lose what `earlier` wrote.
pub fn find_conflict<'a>(earlier: &[Write], later: &'a [Write]) -> Option<&'a Name> {
    let mut set_outright = later.iter().filter(|write| write.sets_outright()).map(|write| &write.key);
    set_outright.find(|key| earlier.iter().any(|write| write.key == **key))
}

/// The writer that overwrites each key that has one. Two that set the same key are a conflict.
fn winners<'a>(
    writers: &[TaskDelta<'a>],
    wanted: impl Fn(&&Write) -> bool,
) -> Result<IndexMap<&'a Name, usize>, Rejected> {
    #[derive(Default)]
    struct Setters {
        overwriting: Vec<usize>,
        replacing: Vec<usize>,
    }
    let mut setters: IndexMap<&Name, Setters> = IndexMap::new();
    for (index, writer) in writers.iter().enumerate() {
        for write in writer.writes.iter().filter(&wanted) {
            if write.action == Action::Overwrite {
                setters.entry(&write.key).or_default().overwriting.push(index);
            } else if write.reducer == Reducer::Replace {
                setters.entry(&write.key).or_default().replacing.push(index);
            }
        }
    }
    let mut winners = IndexMap::new();
    for (key, Setters { overwriting, replacing }) in setters {
        let (conflicting, verb, advice) = match overwriting[..] {
            [winner] => {
                winners.insert(key, winner);
                continue;
            }
            [] => (replacing, "replace", "Give each its own key, or give the key a reducer such as `append`"),
            _ => (overwriting, "overwrite", "Let only one of them overwrite it"),
        };
        if let [first, second, ..] = conflicting[..] {
            let who = match (writers[first].node, writers[second].node) {
                (first, second) if first == second => format!("two tasks of `{first}`"),
                (first, second) => format!("`{first}` and `{second}`"),
            };
            let message = format!("conflict on `{key}`: {who} both {verb} it in one step. {advice}");
            let failure =
                Failure { node: Some(writers[first].node.to_owned()), ..FailureKind::Conflict.because(message) };
            return Err(Rejected { writers: conflicting, failure });
        }
    }
    Ok(winners)
}

/// Applies `write` to a key's value. A write to a custom reducer is turned into the patch that the reducer made.
fn reduce(graph: &Graph, cell: Option<Cell>, write: &mut Write, reducers: &Reducers<'_>) -> Result<Cell, Failure> {
    let name = write.key.clone();
    let reducer = write.reducer;
    let invalid =
        |problem: &str| FailureKind::Delta.because(format!("the write to `{name}` ({reducer}) fails: {problem}"));
    if reducer == Reducer::Custom && write.action == Action::Reduce {
        let function = graph.keys.get(&name).and_then(|key| key.custom.as_ref());
        let function = function.ok_or_else(|| invalid("the key no longer has a custom reducer"))?;
        let current = cell.as_ref().map(Cell::json);
        let new = reducers(function, current.as_ref(), &write.value).map_err(|failure| match failure.kind {
            FailureKind::Node => invalid(&failure.message),
            kind => Failure { kind, ..invalid(&failure.message) },
        })?;
        write.action = Action::Patch(Box::new(Patch::between(current.as_ref().map_or("", Json::text), new.text())));
    }
    let Some(mut cell) = cell else { return Cell::first(write).map_err(|problem| invalid(&problem)) };
    cell.apply(write).map_err(|problem| invalid(&problem))?;
    Ok(cell)
}
