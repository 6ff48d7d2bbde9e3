//! Starting a run on new input.

use indexmap::IndexMap;
use osier_graph::state::{Author, EvalError, Occasion, Write, check_delta};
use osier_graph::{Failure, FailureKind, Json, Name};
use osier_sandbox::cpu;
use osier_store::{BudgetUsed, Reader, Status, Thread};

use super::owner::{check_owner, new_thread, with_owner};
use super::{
    LoadedCheckpoint, OpenStep, ThreadDraft, Threads, check_limits, check_name, check_not_parked, checked_context,
    new_message_id,
};
use crate::inspect::is_origin;
use crate::run::{LARGE_BYTES, PreparedRun, RunPlan, Unanswered};
use crate::{Error, Run, Runtime};

pub(crate) async fn prepare_run(runtime: &Runtime, request: Run) -> Result<PreparedRun, Error> {
    let Run { input, thread, context, abandon, checkpoint, control } = request;
    let name = thread.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
    check_name(&name)?;
    check_limits("input", &input)?;
    let context = checked_context(context)?;
    runtime.build().await?;

    let threads = runtime.threads_view();
    let is_at_head = checkpoint.is_none();
    let (user, is_queued) = (control.options.user.clone(), control.options.may_park);
    let read = move |threads: &Threads, reader: &Reader, name: &str, thread: Option<Thread>| {
        let swaps = reader.swaps(&threads.graph().name)?;
        let (thread, step) = load_starting_point(threads, reader, name, thread, checkpoint.as_deref(), user.as_ref())?;
        if !is_queued {
            check_not_parked(reader, &thread)?;
        }
        Ok((thread, step, swaps))
    };
    let (thread, mut step, swaps) = threads.read_state(name, is_at_head, read).await?;
    check_owner(&thread, control.options.user.as_ref())?;
    let context = with_owner(context, &thread);
    threads.plugins.catch_up(&swaps).await?;
    // Another process may have swapped the whole graph.
    let threads = runtime.threads_view();
    step.checkpoint.graph = threads.graph().clone();
    if !abandon && thread.end.as_ref().is_some_and(|end| end.status == Status::Paused) {
        let name = &thread.name;
        let problem = format!(
            "thread `{name}` is paused. Resume it, or give new input with `--abandon` to drop what it waits for"
        );
        return Err(FailureKind::Input.because(problem).into());
    }
    if !abandon && thread.end.as_ref().is_some_and(|end| end.sleep.is_some()) {
        let name = &thread.name;
        let problem =
            format!("thread `{name}` is asleep. Resume it, or give new input with `--abandon` to drop the sleep");
        return Err(FailureKind::Input.because(problem).into());
    }
    // Reducers, schemas and the routes from the start all see the input.
    let is_large = input.text().len() + context.text().len() >= LARGE_BYTES;
    let planning = cpu::share(&threads.plugins.tenant(thread.user.clone()), async move {
        let plan = plan_input(&threads, thread, step, &input, &context, control.options.run_id())?;
        Ok(PreparedRun { threads, plan, control })
    });
    if is_large { planning.in_pool().await } else { planning.await }
}

/// The thread, which is made if it is new, and the step that the new input replaces.
fn load_starting_point(
    threads: &Threads,
    reader: &Reader,
    name: &str,
    thread: Option<Thread>,
    label: Option<&str>,
    user: Option<&Name>,
) -> Result<(Thread, OpenStep), Failure> {
    let empty = || OpenStep::new(LoadedCheckpoint::empty(threads.graph().clone()));
    let Some(thread) = thread else {
        if label.is_some() {
            return Err(FailureKind::Input.because(format!("thread `{name}` is new, and so has no checkpoints")));
        }
        return Ok((new_thread(reader, &threads.graph().name, name, user)?, empty()));
    };
    if label.is_some_and(|label| is_origin(&thread, label)) {
        return Ok((thread, empty()));
    }
    let chain = threads.load(reader, &thread, label)?;
    let step = if chain.is_current {
        OpenStep::load(reader, thread.key, chain.into_top())?
    } else {
        OpenStep::new(chain.into_top())
    };
    Ok((thread, step))
}

fn plan_input(
    threads: &Threads,
    thread: Thread,
    mut replaced: OpenStep,
    input: &Json,
    context: &Json,
    run: Option<&str>,
) -> Result<RunPlan, Failure> {
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers).in_run(run);
    replaced.fold_finished(&mut draft)?;
    let mut current = replaced.checkpoint;
    let setup = draft.set_up(&mut current, Occasion::NewInput)?;
    let writes = checked_writes(&current, Author::Input, input)?;
    draft.begin(&mut current, setup, &writes, context, &Json::null()).map_err(|it| FailureKind::Input.because(it))?;
    Ok(RunPlan {
        thread,
        step: OpenStep::new(current),
        ops: draft.ops,
        budget_used: BudgetUsed::default(),
        sleep: None,
        failed_attempts: Vec::new(),
        unanswered: Unanswered::default(),
    })
}

/// Writes that give keys these whole values, whatever their reducers.
pub(crate) fn starting_values(
    current: &LoadedCheckpoint,
    values: IndexMap<String, Json>,
) -> Result<Vec<Write>, Failure> {
    let overwrite = |(key, value)| (key, IndexMap::from([("__overwrite__", value)]));
    let delta = Json::of(&values.into_iter().map(overwrite).collect::<IndexMap<_, _>>());
    checked_writes(current, Author::Update, &delta)
}

/// A caller's delta, checked against the graph and the current state.
pub(crate) fn checked_writes(
    current: &LoadedCheckpoint,
    author: Author<'_>,
    delta: &Json,
) -> Result<Vec<Write>, Failure> {
    check_delta(&current.graph, author, delta, &current.state.view(), &mut new_message_id)
        .map_err(EvalError::into_failure)
}
