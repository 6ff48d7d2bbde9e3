//! Going on after a pause, a failure or a crash, or from an old checkpoint.

use indexmap::IndexMap;
use osier_graph::{Failure, FailureKind, Json};
use osier_sandbox::Question;
use osier_store::{BudgetUsed, Cause, Op, PendingQuestion, Reader, Status, TaskEvent, Thread};

use super::{Draft, Entry, Tip, checked_context, within_limits};
use crate::request::Control;
use crate::run::Launch;
use crate::{Error, Resume, Runtime, ThreadState};

impl Runtime {
    /// Runs what is unfinished, until the thread is done, pauses or fails. Nothing recorded happens again.
    pub async fn resume(&self, resume: Resume) -> Result<ThreadState, Error> {
        let Resume { thread, answers, context, checkpoint, control } = resume;
        self.read_thread(&thread, |_, _| Ok(()))?;
        self.build().await?;
        let reducers = self.reducers();
        let launch = self.read_thread(&thread, |reader, thread| {
            self.store()?.check_free(&thread)?;
            let (mut tips, is_current) = self.tips_at(reader, &thread, checkpoint.as_deref())?;
            let mut draft = Draft::after(&thread, &reducers);
            let mut stop = thread.stop.clone().filter(|_| is_current).unwrap_or_default();
            if !is_current {
                let innermost = tips.len() - 1;
                if !answers.is_empty() {
                    stop.pending = first_questions(reader, &thread, &tips[innermost])?;
                }
                draft.fork(&mut tips);
                stop.pending.iter_mut().for_each(|question| question.address.scope = tips[innermost].scope);
            }
            for (id, answer) in &answers {
                draft.ops.push(answer_one(&mut stop.pending, id.as_deref(), answer)?);
            }
            let mut tip = tips.swap_remove(0);
            if let Some(wiring) = &stop.wiring {
                tip.graph = self.graph_wired_as(wiring);
            }
            let mut notes = draft.notes(reader, &thread, &tip)?;
            if notes.has_stale {
                draft.ops.extend(notes.forget_early(reader, thread.key, &tip)?);
            }
            draft.fit(&mut tip, &mut notes)?;
            if let Some(context) = context.clone().filter(|context| context.canonical() != tip.context.canonical()) {
                let context = Some(checked_context(Some(context))?);
                draft.ops.extend(notes.forget_early(reader, thread.key, &tip)?);
                let entry = Entry { context, ..Entry::in_place(Cause::Update, &tip) };
                draft.push(&mut tip, entry);
            }
            // A task that has no new answer would only ask the same again, unless its state has changed.
            let unanswered = if answers.is_empty() || stop.edited || !is_current { Vec::new() } else { stop.pending };
            let spent = if stop.status == Status::Paused { stop.spent } else { BudgetUsed::default() };
            Ok(Launch { thread, tip, notes, ops: draft.ops, spent, unanswered, control: Control::default() })
        })?;
        self.launch(Launch { control, ..launch }).await
    }
}

/// What each task after `tip` asked first. A fork's task gets the answer if it asks the same.
fn first_questions(reader: &Reader, thread: &Thread, tip: &Tip) -> Result<Vec<PendingQuestion>, Failure> {
    let mut first = IndexMap::new();
    for (task, note) in reader.notes_of_step(thread.key, tip.scope, tip.position.step_index)? {
        if let TaskEvent::Asked(question) = note {
            first.entry(task).or_insert(question);
        }
    }
    Ok(first.into_values().collect())
}

/// Takes the question that `answer` is for out of `pending`, and returns the journal entry for it.
fn answer_one(pending: &mut Vec<PendingQuestion>, id: Option<&str>, answer: &Json) -> Result<Op, Failure> {
    within_limits("answer", answer)?;
    let place = match id {
        Some(id) => pending.iter().position(|question| question.id == id),
        None => (pending.len() == 1).then_some(0),
    };
    let Some(place) = place else {
        let listed: Vec<_> =
            pending.iter().map(|question| format!("{} (node `{}`)", question.id, question.node)).collect();
        return Err(FailureKind::Input.because(match (id, listed.join(", ")) {
            _ if listed.is_empty() => "no question is waiting for an answer; resume without one".to_owned(),
            (Some(id), listed) => format!("no pending question has the id `{id}`. Pending: {listed}"),
            (None, listed) => format!("several questions are pending, so name one with `--interrupt`: {listed}"),
        }));
    };
    let PendingQuestion { address, question, .. } = pending.remove(place);
    let question: Question = question.to().map_err(|error| FailureKind::Store.because(error))?;
    Ok(Op::TaskEvent(address, TaskEvent::Journal(Json::of(&[question.answer(answer.clone())?]))))
}
