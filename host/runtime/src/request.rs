//! What a caller asks for.

use std::sync::Arc;

use osier_graph::route::Target;
use osier_graph::{Json, Name};
use tokio_util::sync::CancellationToken;

use crate::{Answerer, EventSender, RunOptions, RunRecorder};

/// How a caller watches and stops a run.
#[derive(Default)]
pub(crate) struct Control {
    pub events: Option<EventSender>,
    pub cancel: CancellationToken,
    pub options: RunOptions,
    pub answerer: Option<Answerer>,
}

/// A new run, for [`Runtime::run`](crate::Runtime::run).
#[must_use]
pub struct Run {
    pub(crate) input: Json,
    pub(crate) thread: Option<String>,
    pub(crate) context: Option<Json>,
    pub(crate) abandon: bool,
    pub(crate) checkpoint: Option<String>,
    pub(crate) control: Control,
}

/// Going on with a thread, for [`Runtime::resume`](crate::Runtime::resume).
#[must_use]
pub struct Resume {
    pub(crate) thread: String,
    pub(crate) answers: Vec<(Option<String>, Json)>,
    pub(crate) context: Option<Json>,
    pub(crate) checkpoint: Option<String>,
    pub(crate) control: Control,
}

/// An edit of a thread's state, for [`Runtime::update`](crate::Runtime::update).
#[must_use]
pub struct Update {
    pub(crate) thread: String,
    /// There is at least one.
    pub(crate) edits: Vec<Edit>,
    pub(crate) recorder: Option<Arc<dyn RunRecorder>>,
    pub(crate) checkpoint: Option<String>,
    pub(crate) forks: bool,
    pub(crate) may_create: bool,
    pub(crate) user: Option<Name>,
}

/// One delta of an [`Update`].
pub(crate) struct Edit {
    pub delta: Json,
    pub as_node: Option<String>,
    pub goto: Vec<Target>,
}

/// One task outside any thread, for [`Runtime::call`](crate::Runtime::call).
#[must_use]
pub struct Call {
    pub(crate) node: String,
    pub(crate) state: Json,
    pub(crate) input: Option<Json>,
    pub(crate) context: Option<Json>,
    pub(crate) control: Control,
}

impl Run {
    pub fn new(input: impl Into<Json>) -> Self {
        Self {
            input: input.into(),
            thread: None,
            context: None,
            abandon: false,
            checkpoint: None,
            control: Control::default(),
        }
    }

    /// Goes on from this thread's state. Without one, the run gets a new thread.
    pub fn thread(self, name: impl Into<String>) -> Self {
        Self { thread: Some(name.into()), ..self }
    }

    /// An object that nodes and routes can read. It is kept for resumes.
    pub fn context(self, context: impl Into<Json>) -> Self {
        Self { context: Some(context.into()), ..self }
    }

    /// Lets the run start on a paused thread, whose questions then go unanswered.
    pub fn abandon(self, abandon: bool) -> Self {
        Self { abandon, ..self }
    }

    /// Lets `answerer` answer the run's questions while its other tasks work.
    pub fn answered_by(mut self, answerer: &Answerer) -> Self {
        self.control.answerer = Some(answerer.clone());
        self
    }

    /// Goes on from the state at this checkpoint, which forks the thread unless it is the latest.
    pub fn checkpoint(self, checkpoint: impl Into<String>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    pub fn options(mut self, options: RunOptions) -> Self {
        self.control.options = options;
        self
    }
}

impl Resume {
    pub fn new(thread: impl Into<String>) -> Self {
        Self {
            thread: thread.into(),
            answers: Vec::new(),
            context: None,
            checkpoint: None,
            control: Control::default(),
        }
    }

    /// Replaces the context that the run began with.
    pub fn context(self, context: impl Into<Json>) -> Self {
        Self { context: Some(context.into()), ..self }
    }

    pub fn options(mut self, options: RunOptions) -> Self {
        self.control.options = options;
        self
    }

    /// As [`Run::answered_by`].
    pub fn answered_by(mut self, answerer: &Answerer) -> Self {
        self.control.answerer = Some(answerer.clone());
        self
    }

    /// Answers the one question that is pending.
    pub fn answer(mut self, answer: impl Into<Json>) -> Self {
        self.answers.push((None, answer.into()));
        self
    }

    /// Answers one of several questions, by its id. May be given for each.
    pub fn answer_to(mut self, interrupt: impl Into<String>, answer: impl Into<Json>) -> Self {
        self.answers.push((Some(interrupt.into()), answer.into()));
        self
    }

    /// Goes on from this checkpoint, which forks the thread unless it is the latest.
    pub fn checkpoint(self, checkpoint: impl Into<String>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }
}

impl Update {
    pub fn new(thread: impl Into<String>, delta: impl Into<Json>) -> Self {
        let empty = Self {
            thread: thread.into(),
            edits: Vec::new(),
            recorder: None,
            checkpoint: None,
            forks: false,
            may_create: false,
            user: None,
        };
        empty.and(delta)
    }

    /// Adds the delta of another task of the same step. Each must be made [`as_node`](Self::as_node).
    pub fn and(mut self, delta: impl Into<Json>) -> Self {
        self.edits.push(Edit { delta: delta.into(), as_node: None, goto: Vec::new() });
        self
    }

    /// Makes the edit as the first part of an accepted run, whose record then says so.
    pub fn recorder(self, recorder: Arc<dyn RunRecorder>) -> Self {
        Self { recorder: Some(recorder), ..self }
    }

    /// Makes the edit as if this node had returned it, so that the node's edges say what runs next.
    ///
    /// As `__start__` the graph starts again, and as `__end__` nothing is left to run.
    pub fn as_node(mut self, node: impl Into<String>) -> Self {
        self.latest_edit().as_node = Some(node.into());
        self
    }

    /// Has `node` run next, beside what would anyway. With an `input` it gets a fan-out task.
    ///
    /// An edit that is made as no node, and goes only to `__end__`, leaves nothing to run.
    pub fn goto(mut self, node: &str, input: Option<Json>) -> Self {
        self.latest_edit().goto.push(Target::new(node.into(), input));
        self
    }

    /// Edits the state at this checkpoint, which forks the thread unless it is the latest.
    pub fn checkpoint(self, checkpoint: impl Into<String>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    /// Forks the thread even at its latest checkpoint, so that the tasks after that run anew.
    pub fn fork(self) -> Self {
        Self { forks: true, ..self }
    }

    /// Makes the thread if it has no state yet. With a `user` it becomes theirs, and another's is refused.
    pub fn or_create(self, user: Option<&str>) -> Self {
        Self { may_create: true, user: user.map(Name::from), ..self }
    }

    fn latest_edit(&mut self) -> &mut Edit {
        self.edits.last_mut().expect("an update has an edit")
    }
}

impl Call {
    /// Each key of `state` is that key's whole value; the others have their starting values.
    pub fn new(node: impl Into<String>, state: impl Into<Json>) -> Self {
        Self { node: node.into(), state: state.into(), input: None, context: None, control: Control::default() }
    }

    /// What the node sees as its fan-out item.
    pub fn input(self, input: impl Into<Json>) -> Self {
        Self { input: Some(input.into()), ..self }
    }

    pub fn context(self, context: impl Into<Json>) -> Self {
        Self { context: Some(context.into()), ..self }
    }
}

macro_rules! controlled {
    ($($request:ty),*) => {$(
        impl $request {
            /// Streams what happens to the reader that [`events`](crate::events) made with this sender.
            pub fn events(mut self, events: EventSender) -> Self {
                self.control.events = Some(events);
                self
            }

            /// Stops the tasks once `cancel` is cancelled. What had finished is kept.
            pub fn cancel_on(mut self, cancel: CancellationToken) -> Self {
                self.control.cancel = cancel;
                self
            }
        }
    )*};
}

controlled!(Run, Resume, Call);
