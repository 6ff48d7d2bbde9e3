//! Going on after a pause, a failure or a crash, or from an old checkpoint.

use indexmap::IndexMap;
use osier_graph::{Failure, Json};
use osier_store::{BudgetUsed, Cause, PendingQuestion, Reader, RunEnd, Status, TaskEvent, Thread, now_ms};

use super::owner::{check_owner, with_owner};
use super::{
    LoadedCheckpoint, NewCheckpoint, OpenStep, ThreadDraft, Threads, answer_op, check_not_parked, checked_context,
    deadline_of, find_question, no_such_question,
};
use crate::run::{PreparedRun, RunPlan, Unanswered};
use crate::{Error, Resume, Runtime};

/// The parts of a [`Resume`] that decide what is written.
struct ResumeInput {
    /// Each with the id of its question, unless there is only one.
    answers: Vec<(Option<String>, Json)>,
    /// When they were given, in milliseconds since 1970.
    given_at: i64,
    context: Option<Json>,
    checkpoint: Option<String>,
    /// The id of the queued run, if it is one.
    run: Option<String>,
}

pub(crate) async fn prepare_resume(runtime: &Runtime, request: Resume) -> Result<PreparedRun, Error> {
    let Resume { thread: name, answers, context, checkpoint, control } = request;
    let given_at = control.options.accepted_at.unwrap_or_else(now_ms);
    // Checked before the build, so that a mistyped name is reported at once.
    let threads = runtime.threads_view();
    let swaps = threads.read(&name, |reader, _| reader.swaps(&threads.graph().name))?;
    runtime.build().await?;
    threads.plugins.catch_up(&swaps).await?;
    // The whole graph may have been swapped.
    let threads = runtime.threads_view();

    let is_at_head = checkpoint.is_none();
    let input =
        ResumeInput { answers, given_at, context, checkpoint, run: control.options.run_id().map(str::to_owned) };
    let (user, is_queued) = (control.options.user.clone(), control.options.may_park);
    let read = move |threads: &Threads, reader: &Reader, name: &str, thread: Option<Thread>| {
        let thread = thread.ok_or_else(|| threads.unknown_thread(reader, name))?;
        check_owner(&thread, user.as_ref())?;
        if !is_queued {
            check_not_parked(reader, &thread)?;
        }
        plan_resume(threads, reader, thread, &input)
    };
    let plan = threads.read_and_fold(name, is_at_head, control.options.user.clone(), read).await?;
    Ok(PreparedRun { threads, plan, control })
}

fn plan_resume(threads: &Threads, reader: &Reader, thread: Thread, input: &ResumeInput) -> Result<RunPlan, Failure> {
    threads.store.get()?.check_free(&thread)?;
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers).in_run(input.run.as_deref());
    let mut chain = threads.load(reader, &thread, input.checkpoint.as_deref())?;
    let is_fork = !chain.is_current;

    let mut last_end = RunEnd::default();
    if is_fork {
        if !input.answers.is_empty() {
            last_end.pending = first_questions(reader, &thread, chain.innermost())?;
        }
        draft.fork(&mut chain.checkpoints);
        for question in &mut last_end.pending {
            question.task_id.scope = chain.innermost().header.scope;
        }
    } else if let Some(end) = &thread.end {
        last_end = end.clone();
    } else {
        last_end = RunEnd { status: Status::Running, pending: thread.asking.clone(), ..last_end };
    }
    // A fork asks anew, so the deadlines of the old branch do not hold.
    let given_at = if is_fork { i64::MIN } else { input.given_at };
    for (id, answer) in &input.answers {
        let pending = Vec::from_iter(&last_end.pending);
        let Some(index) = find_question(&pending, id.as_deref()) else {
            return Err(no_such_question(reader, thread.key, &pending, id.as_deref())?);
        };
        draft.ops.push(answer_op(&last_end.pending.remove(index), answer, given_at)?);
    }

    let mut top = chain.into_top();
    if let Some(wiring) = &last_end.wiring {
        top.graph = threads.version.wired_as(wiring);
    }
    let mut step = OpenStep::reopen(reader, thread.key, top, &mut draft)?;
    if let Some(context) = &input.context {
        let context = with_owner(checked_context(Some(context.clone()))?, &thread);
        if context.canonical() != step.checkpoint.header.context.canonical() {
            step.discard_early_work(reader, thread.key, &mut draft)?;
            let new = NewCheckpoint::before_same_step(Cause::Update, &step.checkpoint);
            draft.append(&mut step.checkpoint, NewCheckpoint { context: Some(context), ..new });
        }
    }

    // When only some questions are answered, the other tasks would just ask the same again, so they do not run.
    // After an edit or a fork they may ask something else, so they do.
    let is_overdue = |question| deadline_of(question).is_some_and(|deadline| deadline <= given_at);
    let goes_on =
        !input.answers.is_empty() || last_end.status == Status::Running || last_end.pending.iter().any(is_overdue);
    let stays_same = goes_on && !last_end.edited;
    Ok(RunPlan {
        thread,
        step,
        ops: draft.ops,
        budget_used: if last_end.status == Status::Paused || last_end.sleep.is_some() {
            last_end.spent
        } else {
            BudgetUsed::default()
        },
        // After an edit, a task may no longer sleep.
        sleep: last_end.sleep.filter(|_| !last_end.edited),
        failed_attempts: last_end.failed_attempts,
        unanswered: if is_fork {
            Unanswered::default()
        } else {
            Unanswered { questions: last_end.pending, stays_same }
        },
    })
}

/// What each task after `checkpoint` asked first. A fork's task gets the answer if it asks the same.
fn first_questions(
    reader: &Reader,
    thread: &Thread,
    checkpoint: &LoadedCheckpoint,
) -> Result<Vec<PendingQuestion>, Failure> {
    let mut first = IndexMap::new();
    for (task, event) in reader.task_outcomes(thread.key, checkpoint.header.scope, checkpoint.plan.step_index)? {
        if let TaskEvent::Asked(question) = event {
            first.entry(task).or_insert(question);
        }
    }
    Ok(first.into_values().collect())
}
