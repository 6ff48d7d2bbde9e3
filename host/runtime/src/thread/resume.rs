//! Going on after a pause, a failure or a crash, or from an old checkpoint.

use indexmap::IndexMap;
use osier_graph::{Failure, FailureKind, Json};
use osier_sandbox::Question;
use osier_store::{BudgetUsed, Cause, Op, PendingQuestion, Reader, RunEnd, Status, TaskEvent, Thread};

use super::{LoadedCheckpoint, NewCheckpoint, OpenStep, ThreadDraft, Threads, check_limits, checked_context};
use crate::run::{PreparedRun, RunPlan};
use crate::{Error, Resume, Runtime};

/// The parts of a [`Resume`] that decide what is written.
struct ResumeInput {
    /// Each with the id of its question, unless there is only one.
    answers: Vec<(Option<String>, Json)>,
    context: Option<Json>,
    checkpoint: Option<String>,
}

pub(crate) async fn prepare_resume(runtime: &Runtime, request: Resume) -> Result<PreparedRun, Error> {
    let Resume { thread: name, answers, context, checkpoint, control } = request;
    // Checked before the build, so that a mistyped name is reported at once.
    let threads = runtime.threads_view();
    let swaps = threads.read(&name, |reader, _| reader.swaps(&threads.graph().name))?;
    runtime.build().await?;
    threads.plugins.catch_up(&swaps).await?;
    // The whole graph may have been swapped.
    let threads = runtime.threads_view();

    let is_at_head = checkpoint.is_none();
    let input = ResumeInput { answers, context, checkpoint };
    let read = move |threads: &Threads, reader: &Reader, name: &str, thread: Option<Thread>| {
        let thread = thread.ok_or_else(|| threads.unknown_thread(reader, name))?;
        plan_resume(threads, reader, thread, &input)
    };
    let plan = threads.read_state(name, is_at_head, read).await?;
    Ok(PreparedRun { threads, plan, control })
}

fn plan_resume(threads: &Threads, reader: &Reader, thread: Thread, input: &ResumeInput) -> Result<RunPlan, Failure> {
    threads.store.get()?.check_free(&thread)?;
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers);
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
    }
    for (id, answer) in &input.answers {
        draft.ops.push(record_answer(&mut last_end.pending, id.as_deref(), answer)?);
    }

    let mut top = chain.into_top();
    if let Some(wiring) = &last_end.wiring {
        top.graph = threads.version.wired_as(wiring);
    }
    let mut step = OpenStep::reopen(reader, thread.key, top, &mut draft)?;
    if let Some(context) = &input.context {
        let context = checked_context(Some(context.clone()))?;
        if context.canonical() != step.checkpoint.header.context.canonical() {
            step.discard_early_work(reader, thread.key, &mut draft)?;
            let new = NewCheckpoint::before_same_step(Cause::Update, &step.checkpoint);
            draft.append(&mut step.checkpoint, NewCheckpoint { context: Some(context), ..new });
        }
    }

    // When only some questions are answered, the other tasks would just ask the same again, so they do not run.
    // After an edit or a fork they may ask something else, so they do.
    let skips_unanswered = !input.answers.is_empty() && !last_end.edited && !is_fork;
    Ok(RunPlan {
        thread,
        step,
        ops: draft.ops,
        budget_used: if last_end.status == Status::Paused { last_end.spent } else { BudgetUsed::default() },
        unanswered: if skips_unanswered { last_end.pending } else { Vec::new() },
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

/// Takes the question that `answer` is for out of `pending`, and returns the op that adds it to that task's journal.
fn record_answer(pending: &mut Vec<PendingQuestion>, id: Option<&str>, answer: &Json) -> Result<Op, Failure> {
    check_limits("answer", answer)?;
    let index = match id {
        Some(id) => pending.iter().position(|question| question.id == id),
        None if pending.len() == 1 => Some(0),
        None => None,
    };
    let index = index.ok_or_else(|| no_such_question(pending, id))?;
    let PendingQuestion { task_id, question, .. } = pending.remove(index);
    let question: Question = question.to().map_err(|error| FailureKind::Store.because(error))?;
    Ok(Op::TaskEvent(task_id, TaskEvent::Journal(Json::of(&[question.answer(answer.clone())?]))))
}

fn no_such_question(pending: &[PendingQuestion], id: Option<&str>) -> Failure {
    if pending.is_empty() {
        return FailureKind::Input.because("no question is waiting for an answer; resume without one");
    }
    let listed: Vec<_> = pending.iter().map(|question| format!("{} (node `{}`)", question.id, question.node)).collect();
    let listed = listed.join(", ");
    FailureKind::Input.because(match id {
        Some(id) => format!("no pending question has the id `{id}`. Pending: {listed}"),
        None => format!("several questions are pending, so name one with `--interrupt`: {listed}"),
    })
}
