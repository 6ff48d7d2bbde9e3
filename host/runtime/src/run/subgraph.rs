//! A task that is a graph: it runs in a frame of its own, and hands its deltas up as one.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use osier_graph::schedule::TaskResult;
use osier_graph::state::{Occasion, Reducer, State, Write, check_writes, compose};
use osier_graph::{Failure, FailureKind, Graph, Name};
use osier_store::{Cause, Checkpoint, Lineage, Op, SubgraphOrigin, TaskEvent, TaskWrites};

use super::host::TaskHost;
use super::{Stall, driver, frame};
use crate::thread::{Draft, Notes, Tip, forget_subgraph, inherit, starting_values};

/// Boxed, since graphs nest. `entered` says that the store may already hold some of the task's steps.
pub(super) fn attempt<'a>(
    host: &'a TaskHost,
    child: &'a Arc<Graph>,
    entered: bool,
) -> BoxFuture<'a, Result<TaskResult, Stall>> {
    async move {
        let (outer, node) = (&host.frame, host.node());
        let inherited =
            outer.unblocked(|| inherit(&outer.graph, node, |key| outer.read(host.id.step_index, key))).await?;
        let mut handed_up = Vec::new();
        let mut observe = |writes: &[TaskWrites]| {
            let crossing = writes.iter().flat_map(|written| &written.delta).filter_map(|write| {
                let key = child.key_successor_of(&write.key)?;
                let crosses = outer.graph.keys.contains_key(key) && child.has_key(&child.output, key);
                crosses.then(|| Write { key: key.clone(), ..write.clone() })
            });
            handed_up.extend(crossing);
        };

        if entered {
            outer.run.lease.flush().await?;
        }
        let (mut tip, notes) = enter(host, child, inherited, entered, &mut observe)?;
        let (scheduler, notes) = frame::scheduler(&tip, notes, child.max_steps)?;
        let frame = outer.inner(host.id.step_index, &tip, scheduler, host.input().clone());
        driver::drive(&frame, &mut tip, notes, &mut observe).await?;

        let accepted = hand_up(host, handed_up).await;
        if accepted.as_ref().is_err_and(|stall| stall.failure.is_some()) {
            let run = &outer.run;
            run.lease.flush().await?;
            run.lease.write(run.store.read(|reader| forget_subgraph(reader, run.thread, outer.address(host.id)))?);
        }
        accepted
    }
    .boxed()
}

async fn hand_up(host: &TaskHost, writes: Vec<Write>) -> Result<TaskResult, Stall> {
    let writes = compose(writes).map_err(|why| FailureKind::Delta.because(why))?;
    check_writes(&host.frame.graph, host.node(), &writes)?;
    host.frame.unblocked(|| host.evaluator(|evaluator| evaluator.accept(host.node(), writes.clone(), None))).await
}

/// Gives inherited keys the names that they had when `lineage` was written, for `fit` to carry over afterwards.
fn restore_old_names(tip: &mut Tip, lineage: &Lineage) {
    let mut state = State::default();
    for (name, cell) in tip.state.iter() {
        let is_used =
            |old: &&Name| lineage.checkpoints.iter().flat_map(Checkpoint::all_writes).any(|write| write.key == **old);
        let old = tip.graph.keys.get(name).and_then(|key| key.renamed_from.as_ref()).filter(is_used);
        state.set(old.unwrap_or(name).clone(), cell.clone());
    }
    tip.state = state;
}

/// Finds where the subgraph stands, on the parent's state as it is now, or else starts it.
fn enter(
    host: &TaskHost,
    child: &Arc<Graph>,
    inherited: State,
    entered: bool,
    observe: &mut dyn FnMut(&[TaskWrites]),
) -> Result<(Tip, Notes), Failure> {
    let (outer, run) = (&host.frame, &host.frame.run);
    let within = SubgraphOrigin {
        task: outer.address(host.id),
        path: [&outer.path[..], std::slice::from_ref(&host.node().name)].concat(),
    };
    let mut tip = Tip::empty(child.clone(), inherited, Some(within));
    let reducers = outer.runtime.reducers();
    let mut draft = Draft::new(&reducers, || run.lease.next_id());
    let mut notes = Notes::default();
    if entered {
        let writes: Vec<TaskWrites>;
        (tip, notes, writes, draft.ops) = run.store.read(|reader| {
            let (mut tip, mut notes) = (tip.clone(), Notes::default());
            let Some(head) = reader.latest(run.thread, tip.scope, None)? else {
                // It began early and was forgotten, but its journals were kept.
                reader
                    .notes(run.thread, tip.scope, 0)?
                    .into_iter()
                    .for_each(|(task, note)| notes.add(&tip, task, note));
                return Ok((tip, notes, Vec::new(), Vec::new()));
            };
            let lineage = reader.lineage(run.thread, head)?;
            let steps = lineage.checkpoints.iter().filter(|it| it.cause != Cause::Input);
            let writes = steps.flat_map(|it| &it.writes).cloned().collect();
            restore_old_names(&mut tip, &lineage);
            tip = tip.replay(reader, run.thread, lineage)?;
            notes = Notes::read(reader, run.thread, &tip)?;
            let ops = if notes.has_stale { notes.forget_early(reader, run.thread, &tip)? } else { Vec::new() };
            Ok((tip, notes, writes, ops))
        })?;
        observe(&writes);
    }
    if tip.head.is_some() {
        draft.fit(&mut tip, &mut notes)?;
        let written =
            draft.ops.iter().filter_map(|op| if let Op::Checkpoint(it) = op { Some(&it.writes) } else { None });
        written.for_each(|writes| observe(writes));
    } else {
        begin(host, &mut draft, &mut tip)?;
    }
    run.lease.write(draft.ops);
    Ok((tip, notes))
}

fn begin(host: &TaskHost, draft: &mut Draft<'_>, tip: &mut Tip) -> Result<(), Failure> {
    let (outer, child) = (&host.frame, tip.graph.clone());
    let early = (!outer.is_current(host.id.step_index)).then_some(TaskEvent::Early(outer.graph.digest));
    draft
        .ops
        .extend(early.into_iter().chain([TaskEvent::Entered]).map(|note| Op::TaskEvent(outer.address(host.id), note)));

    // A custom reducer's changes are stored as patches, which need the very value that they were made on.
    let custom = tip.state.iter().filter(|(_, cell)| cell.reducer() == Reducer::Custom);
    let mut setup: Vec<_> =
        custom.map(|(key, cell)| Write::overwrite(key.clone(), Reducer::Custom, cell.json())).collect();
    setup.extend(draft.set_up(tip, Occasion::SameRun)?);
    let item = host.item.as_ref().filter(|input| !outer.graph.is_error_report(host.node(), input));
    let mut item = item.and_then(osier_graph::Json::entries).unwrap_or_default();
    item.retain(|key, _| child.has_key(&child.input, key));
    let bad_item =
        |failure: Failure| FailureKind::Delta.because(format!("its fan-out item does not suit it: {failure}"));
    let input = starting_values(tip, item).map_err(bad_item)?;
    draft.begin(tip, setup, &input, &outer.run.context, host.input())
}
