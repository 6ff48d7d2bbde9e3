//! Starting a run on new input.

use indexmap::IndexMap;
use osier_graph::schedule::{RouteEvaluator, StepPlan, TaskHash};
use osier_graph::state::{Author, EvalError, Occasion, State, Write, check_delta};
use osier_graph::{Failure, FailureKind, Json, JsonType};
use osier_store::{BudgetUsed, Cause, Status, Thread};

use super::{Draft, Entry, INPUT, Notes, Tip, new_id, within_limits};
use crate::run::Launch;
use crate::{Error, Run, Runtime, ThreadState};

const MAX_THREAD_NAME_BYTES: usize = 256;

impl Runtime {
    /// Runs the graph until it is done, pauses or fails. What is returned is on disk.
    pub async fn run(&self, run: Run) -> Result<ThreadState, Error> {
        let Run { input, thread, context, abandon, checkpoint, control } = run;
        let name = thread.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        check_name(&name)?;
        within_limits("input", &input)?;
        let context = checked_context(context)?;
        self.build().await?;

        let (graph, store) = (&self.0.graph, self.store()?);
        let (thread, mut tip, mut notes) = store.read(|reader| match reader.thread(&graph.name, &name)? {
            None if checkpoint.is_some() => {
                Err(FailureKind::Input.because(format!("thread `{name}` is new, and so has no checkpoints")))
            }
            None => Ok((
                Thread::new(&graph.name, &name),
                Tip::empty(graph.clone(), State::default(), None),
                Notes::default(),
            )),
            Some(thread) if checkpoint.as_ref().is_some_and(|label| crate::inspect::is_origin(&thread, label)) => {
                Ok((thread, Tip::empty(graph.clone(), State::default(), None), Notes::default()))
            }
            Some(thread) => {
                let (mut tips, is_current) = self.tips_at(reader, &thread, checkpoint.as_deref())?;
                let tip = tips.swap_remove(0);
                let notes = if is_current { Notes::read(reader, thread.key, &tip)? } else { Notes::carried(&tip) };
                Ok((thread, tip, notes))
            }
        })?;
        if !abandon && thread.stop.as_ref().is_some_and(|stop| stop.status == Status::Paused) {
            let problem = format!(
                "thread `{name}` is paused. Resume it, or give new input with `--abandon` to drop what it waits for"
            );
            return Err(FailureKind::Input.because(problem).into());
        }

        let reducers = self.reducers();
        let mut draft = Draft::after(&thread, &reducers);
        draft.fold_finished(&mut tip, &mut notes)?;
        let setup = draft.set_up(&mut tip, Occasion::NewInput)?;
        let writes = check_delta(graph, Author::Input, &input, &tip.state.view(), &mut new_id);
        let writes = writes.map_err(EvalError::into_failure)?;
        draft.begin(&mut tip, setup, &writes, &context, &Json::null()).map_err(|it| FailureKind::Input.because(it))?;
        let (ops, notes) = (draft.ops, Notes::default());
        self.launch(Launch { thread, tip, notes, ops, spent: BudgetUsed::default(), unanswered: Vec::new(), control })
            .await
    }
}

impl Draft<'_> {
    /// Adds a leg's first checkpoint: its input, and the tasks that `start` leads to.
    pub fn begin(
        &mut self,
        tip: &mut Tip,
        setup: Vec<Write>,
        input: &[Write],
        context: &Json,
        item: &Json,
    ) -> Result<(), Failure> {
        let written = self.write(tip, INPUT, input)?;
        let (graph, view) = (tip.graph.clone(), tip.state.view());
        let evaluator = RouteEvaluator { graph: &graph, view: &view, reducers: self.reducers, context, input: item };
        let targets = evaluator.follow(&graph.start, &[]).map_err(EvalError::into_failure)?;
        drop(view);
        let next = StepPlan::plan(&graph, 0, &[], [(TaskHash::START, &targets[..])])?;
        let context = (tip.within.is_none() && *context != tip.context).then(|| context.clone());
        self.push(tip, Entry { context, setup, writes: vec![written], ..Entry::new(Cause::Input, next) });
        Ok(())
    }
}

/// Fails unless a thread may have this name.
pub fn check_name(thread: &str) -> Result<(), Failure> {
    if thread.is_empty() || thread.len() > MAX_THREAD_NAME_BYTES || thread.contains(char::is_control) {
        let problem = format!("a thread's name is 1 to {MAX_THREAD_NAME_BYTES} bytes of visible text");
        return Err(FailureKind::Input.because(problem));
    }
    Ok(())
}

pub(crate) fn checked_context(context: Option<Json>) -> Result<Json, Failure> {
    let context = context.unwrap_or_else(Json::empty_object);
    if context.kind() != JsonType::Object {
        return Err(FailureKind::Input.because(format!("the context must be an object, not {}", context.kind())));
    }
    within_limits("context", &context).map(|()| context)
}

/// Writes that give keys these whole values, whatever their reducers.
pub(crate) fn starting_values(tip: &Tip, values: IndexMap<String, Json>) -> Result<Vec<Write>, Failure> {
    let overwrite = |(key, value)| (key, IndexMap::from([("__overwrite__", value)]));
    let delta = Json::of(&values.into_iter().map(overwrite).collect::<IndexMap<_, _>>());
    check_delta(&tip.graph, Author::Update, &delta, &tip.state.view(), &mut new_id).map_err(EvalError::into_failure)
}
