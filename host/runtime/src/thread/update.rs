//! Editing a thread's state.

use osier_graph::schedule::{RouteEvaluator, StepPlan, TaskHash};
use osier_graph::state::{Author, EvalError, Occasion, State, Write, check_delta};
use osier_graph::{Failure, Json};
use osier_store::{CatalogOp, Cause, Op, PendingQuestion, RunEnd, Stage, Status, TaskEvent, Thread};

use super::{Draft, Entry, Tip, UPDATE, new_id, within_limits};
use crate::{Error, Runtime, ThreadState, Update};

impl Runtime {
    /// Folds a delta into a thread's state, through the reducers. Nothing runs until the thread is resumed.
    pub async fn update(&self, update: Update) -> Result<ThreadState, Error> {
        let Update { thread: name, delta, as_node, ticket, checkpoint } = update;
        within_limits("delta", &delta)?;
        self.0.plugins.load_reducers().await?;
        let reducers = self.reducers();
        let (thread, tip, ops, stop) = self.read_thread(&name, |reader, thread| {
            self.store()?.check_free(&thread)?;
            let (mut tips, is_current) = self.tips_at(reader, &thread, checkpoint.as_deref())?;
            let (mut draft, innermost) = (Draft::after(&thread, &reducers), tips.len() - 1);
            draft.ops.extend(ticket.clone().map(|ticket| CatalogOp::begin(ticket, Stage::Edited, &thread).into()));
            if !is_current {
                draft.fork(&mut tips);
            }
            let wiring = thread.stop.as_ref().and_then(|stop| stop.wiring.clone()).filter(|_| is_current);
            if let Some(wiring) = wiring.as_ref().filter(|_| as_node.is_some()) {
                tips[0].graph = self.graph_wired_as(wiring);
            }
            let tip = &mut tips[innermost];
            let mut notes = draft.notes(reader, &thread, tip)?;
            draft.ops.extend(notes.forget_early(reader, thread.key, tip)?);
            let unedited = tip.clone();
            draft.fold_finished(tip, &mut notes)?;
            draft.fit(tip, &mut notes)?;
            let writes = check_delta(&tip.graph, Author::Update, &delta, &tip.state.view(), &mut new_id);
            let writes = writes.map_err(EvalError::into_failure)?;
            match &as_node {
                Some(node) => draft.edit_as(node, tip, &writes)?,
                None => {
                    let written = draft.write(tip, UPDATE, &writes)?;
                    draft.push(tip, Entry { writes: vec![written], ..Entry::in_place(Cause::Update, tip) });
                    draft.pass_down(reader, thread.key, &unedited, &notes, &writes)?;
                }
            }

            let status = if tips[0].position.tasks.is_empty() { Status::Done } else { Status::Paused };
            let mut stop = match &thread.stop {
                Some(stop) if is_current && as_node.is_none() => RunEnd { edited: true, ..stop.clone() },
                None if is_current && as_node.is_none() => crate::inspect::cut_short(),
                // The edit closed a subgraph's step, and the questions of tasks outside that subgraph still wait.
                Some(stop) if is_current && innermost > 0 => {
                    let path = tips[innermost].within.as_ref().map_or(&[][..], |within| &within.path);
                    let is_closed = |it: &PendingQuestion| {
                        it.address.scope == tips[innermost].scope
                            || (it.path.len() > path.len() && it.path.starts_with(path))
                    };
                    let pending = stop.pending.iter().filter(|question| !is_closed(question)).cloned().collect();
                    RunEnd { status, pending, wiring, edited: true, ..RunEnd::default() }
                }
                _ => RunEnd { status, wiring, ..RunEnd::default() },
            };
            stop.reduced.retain(|_| innermost > 0);
            Ok((thread, tips.swap_remove(0), draft.ops, stop))
        })?;
        self.store()?.lease(&thread)?.release(ops, Some(stop)).await?;
        self.0.tips.keep(thread.key, tip);
        self.state(&name)
    }

    /// Gives a new thread its starting values and runs nothing, so that it can be edited before its first run.
    pub async fn prepare(&self, thread: &str) -> Result<(), Error> {
        super::check_name(thread)?;
        let (thread, reducers) = (Thread::new(&self.graph().name, thread), self.reducers());
        let mut tip = Tip::empty(self.0.graph.clone(), State::default(), None);
        let mut draft = Draft::after(&thread, &reducers);
        let setup = draft.set_up(&mut tip, Occasion::NewInput)?;
        draft.push(&mut tip, Entry { setup, ..Entry::new(Cause::Input, StepPlan::default()) });
        Ok(self.store()?.lease(&thread)?.release(draft.ops, Some(RunEnd::default())).await?)
    }
}

impl Draft<'_> {
    /// Closes the next step as if `node` were its one task, beside any that had finished.
    fn edit_as(&mut self, node: &str, tip: &mut Tip, writes: &[Write]) -> Result<(), Failure> {
        let graph = tip.graph.clone();
        let id = graph.named(node)?;
        let written = self.write(tip, node, writes)?;
        let (view, input) = (tip.state.view(), Json::null());
        let evaluator = RouteEvaluator {
            graph: &graph,
            view: &view,
            reducers: self.reducers,
            context: &tip.context,
            input: &input,
        };
        let targets = evaluator.follow(&graph.node(id).edges, &[]).map_err(EvalError::into_failure)?;
        drop(view);

        let siblings = tip.carried.iter().filter(|(hash, _)| *hash != TaskHash::of(node));
        let senders =
            siblings.map(|(hash, finished)| (*hash, &finished.targets[..])).chain([(TaskHash::of(node), &targets[..])]);
        let waiting: Vec<_> = tip.position.waiting.iter().filter(|join| ***join != *node).cloned().collect();
        let next = StepPlan::plan(&graph, tip.position.step_index + 1, &waiting, senders)?;
        self.push(tip, Entry { writes: vec![written], ..Entry::new(Cause::Update, next) });
        // The thread now shows as paused here, so a breakpoint here would only stop it twice.
        self.ops.push(Op::TaskEvent(tip.address(TaskHash::START), TaskEvent::Held));
        Ok(())
    }
}
