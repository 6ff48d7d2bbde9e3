//! The questions that wait while other tasks of their run work.
//!
//! A task that asks always ends. Whoever started it, a driver or a caller, *offers* its question for as long as it has
//! other work, and starts the task again once the question is *settled*: answered, or timed out. Either is stored in
//! the task's journal at once, and the task then loads that again. So it goes on exactly as it would after a resume.
//!
//! A run *closes* its questions before it decides to pause. An answer is thus either taken by this run, or refused
//! and left for a resume.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use indexmap::IndexMap;
use osier_graph::{Failure, Json};
use osier_store::{Lease, Op, PendingQuestion, QuestionOp, ScopeId, ScopedTaskId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::RunContext;
use crate::blocking::in_place;
use crate::thread::{TaskRecord, answer_op, deadline_of, find_question, timeout_ops};

/// The questions that a run takes over from the one before.
#[derive(Default)]
pub(crate) struct Unanswered {
    pub questions: Vec<PendingQuestion>,
    /// Whether their tasks would only ask the same again, and so need not run.
    pub stays_same: bool,
}

#[derive(Default)]
pub(super) struct OpenQuestions {
    /// False until a task has paused, so that the tasks of other runs take no lock.
    is_used: AtomicBool,
    state: Mutex<QuestionsState>,
    pub offered: Notify,
    pub settled: Notify,
}

#[derive(Default)]
struct QuestionsState {
    /// By the task that asks.
    open: IndexMap<ScopedTaskId, OpenQuestion>,
    /// The questions whose tasks have yet to start again.
    settled: IndexMap<ScopedTaskId, PendingQuestion>,
    /// The tasks that must load their record from the store when they next start.
    outdated: HashSet<ScopedTaskId>,
    has_rows: bool,
    is_closed: bool,
}

struct OpenQuestion {
    pending: PendingQuestion,
    deadline: Option<i64>,
    stays_same: bool,
    is_announced: bool,
}

/// What became of some answers.
pub(super) enum Delivery {
    Taken,
    Closed,
    /// No question fits one of them. These are open.
    Unmatched(Vec<PendingQuestion>),
}

impl OpenQuestions {
    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Acquire)
    }

    pub fn take_over(&self, lease: &Lease, Unanswered { questions, stays_same }: Unanswered) {
        if questions.is_empty() {
            return;
        }
        self.offer(lease, &questions);
        for question in self.state.lock().open.values_mut() {
            question.stays_same = stays_same;
            question.is_announced = true;
        }
    }

    /// Lets `questions` be seen and answered.
    pub fn offer<'a>(&self, lease: &Lease, questions: impl IntoIterator<Item = &'a PendingQuestion>) {
        let mut state = self.state.lock();
        let mut ops = Vec::new();
        for pending in questions {
            let open = state.open.get(&pending.task_id).map(|open| &open.pending);
            if open.or(state.settled.get(&pending.task_id)).is_some_and(|known| known.id == pending.id) {
                continue;
            }
            let deadline = deadline_of(pending);
            let question = OpenQuestion { pending: pending.clone(), deadline, stays_same: true, is_announced: false };
            ops.extend(state.open.insert(pending.task_id, question).map(OpenQuestion::close_op));
            ops.push(QuestionOp::Open(Box::new(pending.clone())).into());
        }
        if !ops.is_empty() {
            state.has_rows = true;
            self.is_used.store(true, Ordering::Release);
            lease.write(ops);
            self.offered.notify_one();
        }
    }

    /// Notes that a task has stopped on a question: its own, or one from below it.
    pub fn mark_paused(&self, task: ScopedTaskId) {
        self.is_used.store(true, Ordering::Release);
        self.state.lock().outdated.insert(task);
    }

    /// The question that `task` would ask again if it ran now.
    pub fn unchanged(&self, task: ScopedTaskId) -> Option<PendingQuestion> {
        if !self.is_used() {
            return None;
        }
        self.state.lock().open.get(&task).filter(|open| open.stays_same).map(|open| open.pending.clone())
    }

    pub fn has_settled(&self) -> bool {
        self.is_used() && !self.state.lock().settled.is_empty()
    }

    pub fn is_settled(&self, question: &PendingQuestion) -> bool {
        self.state.lock().settled.get(&question.task_id).is_some_and(|settled| settled.id == question.id)
    }

    pub async fn until_any_settled(&self, questions: &[PendingQuestion]) {
        loop {
            let changed = self.settled.notified();
            if questions.iter().any(|question| self.is_settled(question)) {
                return;
            }
            changed.await;
        }
    }

    /// Stores all of `answers` together with `also`, or none of them.
    pub fn deliver(
        &self,
        lease: &Lease,
        answers: &[(Option<String>, Json)],
        given_at: i64,
        also: Option<Op>,
    ) -> Result<Delivery, Failure> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Ok(Delivery::Closed);
        }
        let mut open = state.pending();
        let mut answered = Vec::new();
        let mut ops = Vec::from_iter(also);
        for (id, answer) in answers {
            let Some(index) = find_question(&open, id.as_deref()) else {
                return Ok(Delivery::Unmatched(open.into_iter().cloned().collect()));
            };
            let question = open.swap_remove(index);
            ops.push(answer_op(question, answer, given_at)?);
            answered.push(question.task_id);
        }
        ops.extend(answered.into_iter().filter_map(|task| state.settle(task)));
        // Queued under the lock, so that a task that finds its question settled also finds this in the store.
        lease.write(ops);
        self.settled.notify_waiters();
        Ok(Delivery::Taken)
    }

    /// Whether [`OpenQuestions::deliver`] would take `answers` if the questions were not closed.
    pub fn would_take(&self, answers: &[(Option<String>, Json)], given_at: i64) -> bool {
        let state = self.state.lock();
        let mut open = state.pending();
        answers.iter().all(|(id, answer)| {
            let question = find_question(&open, id.as_deref()).map(|index| open.swap_remove(index));
            question.is_some_and(|question| answer_op(question, answer, given_at).is_ok())
        })
    }

    /// Times out the questions whose deadline is not after `now`, and returns the next deadline.
    pub fn time_out(&self, lease: &Lease, now: i64) -> Result<Option<i64>, Failure> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Ok(None);
        }
        let mut overdue = Vec::new();
        let mut ops = Vec::new();
        for (task, question) in &state.open {
            if let Some(deadline) = question.deadline.filter(|deadline| *deadline <= now) {
                ops.extend(timeout_ops(&question.pending, deadline)?);
                overdue.push(*task);
            }
        }
        if !overdue.is_empty() {
            ops.extend(overdue.into_iter().filter_map(|task| state.settle(task)));
            lease.write(ops);
            self.settled.notify_waiters();
        }
        Ok(state.open.values().filter_map(|question| question.deadline).min())
    }

    pub fn has_open(&self) -> bool {
        self.is_used() && !self.state.lock().open.is_empty()
    }

    /// The open questions that no stream has been told of. They count as told from now on.
    pub fn take_unannounced(&self) -> Vec<PendingQuestion> {
        let mut state = self.state.lock();
        let mut new = Vec::new();
        for question in state.open.values_mut() {
            if !std::mem::replace(&mut question.is_announced, true) {
                new.push(question.pending.clone());
            }
        }
        new
    }

    /// Drops the questions of the step that has just closed, which a task no longer asked.
    pub fn forget_step(&self, lease: &Lease, scope: ScopeId, step_index: u64) {
        if self.is_used() {
            let is_in_step = |task: ScopedTaskId| task.scope == scope && task.task.step_index == step_index;
            self.withdraw(lease, |question| is_in_step(question.task_id) || is_in_step(question.planned_task()));
        }
    }

    /// Drops the questions that nothing waits for any more.
    pub fn withdraw(&self, lease: &Lease, is_dropped: impl Fn(&PendingQuestion) -> bool) {
        let mut state = self.state.lock();
        state.settled.retain(|_, question| !is_dropped(question));
        let dropped = state.open.extract_if(.., |_, question| is_dropped(&question.pending));
        lease.write(dropped.map(|(_, question)| question.close_op()));
    }

    pub fn set_closed(&self, is_closed: bool) {
        self.state.lock().is_closed = is_closed;
        if !is_closed {
            self.offered.notify_one();
        }
    }

    /// The op for the run's last commit, which has its questions in its end.
    pub fn end_op(&self) -> Option<Op> {
        (self.is_used() && self.state.lock().has_rows).then(|| QuestionOp::CloseAll.into())
    }
}

impl QuestionsState {
    fn pending(&self) -> Vec<&PendingQuestion> {
        self.open.values().map(|question| &question.pending).collect()
    }

    fn settle(&mut self, task: ScopedTaskId) -> Option<Op> {
        let question = self.open.shift_remove(&task)?;
        self.settled.insert(task, question.pending.clone());
        self.outdated.insert(task);
        Some(question.close_op())
    }
}

impl OpenQuestion {
    fn close_op(self) -> Op {
        QuestionOp::Close(self.pending.id).into()
    }
}

impl RunContext {
    /// What a task starts from: `record`, unless it has paused or been answered since that was loaded.
    pub async fn current_record(&self, task: ScopedTaskId, record: TaskRecord) -> Result<TaskRecord, Failure> {
        if !self.questions.is_used() {
            return Ok(record);
        }
        {
            let mut state = self.questions.state.lock();
            state.settled.swap_remove(&task);
            if state.open.get(&task).is_some_and(|question| !question.stays_same) {
                self.lease.write(state.open.shift_remove(&task).map(OpenQuestion::close_op));
            }
            if !state.outdated.remove(&task) {
                return Ok(record);
            }
        }
        Box::pin(self.lease.flush()).await?;
        in_place(|| self.store.read(|reader| TaskRecord::load(reader, self.thread, task)))
    }
}
