//! A task as a caller: the children that it has running, and what ties each of them to it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use osier_graph::state::Write;
use osier_graph::{Failure, FailureKind, Json, Name, NodeId, suggest};
use osier_sandbox::{CallId, ChildCall, ChildEnd, ChildFuture, Host as _, JournalEntry, sleep_until};
use osier_store::{PendingQuestion, ScopedTaskId};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::TaskHost;
use crate::TaskKey;
use crate::run::{Activity, StopReason, child, earliest};

const MAX_DEPTH: usize = 16;
/// The most calls that one task and all the tasks below it may make.
const MAX_DESCENDANTS: usize = 100_000;

/// The call that a child task runs for.
pub(in crate::run) struct ParentCall {
    /// Weak, since a caller owns its children.
    pub caller: Weak<TaskHost>,
    pub caller_name: Name,
    pub caller_id: ScopedTaskId,
    pub id: CallId,
    /// The subgraph tasks and callers that lead to the child, outermost first.
    pub origin: Vec<(Name, TaskKey)>,
    /// What the caller's earlier children wrote, which this one reads as part of the state.
    pub earlier_writes: Vec<Write>,
    /// The caller's place under `max_concurrency`, which one of its children at a time may use.
    pub lent_permit: Arc<Semaphore>,
    pub activity: Activity,
    description: String,
    depth: usize,
    descendants: Arc<AtomicUsize>,
    has_sent_unsafe_request: AtomicBool,
}

pub(super) struct Children {
    tasks: JoinSet<()>,
    /// Why some have stopped, by their place among the calls.
    stopped: Arc<Mutex<BTreeMap<usize, StopReason>>>,
    started: usize,
    lent_permit: Arc<Semaphore>,
    descendants: Arc<AtomicUsize>,
}

/// What it takes to start a child, and to start it again.
struct Child {
    place: usize,
    call: Arc<ParentCall>,
    node: NodeId,
    input: Json,
}

impl TaskHost {
    /// The node `name`, if this task may call it.
    pub(super) fn callee(&self, name: &str) -> Result<NodeId, Failure> {
        let graph = &self.frame.graph;
        let calls = &self.node().calls;
        let is_granted = |id: &NodeId| calls.contains(id) && self.could_call_when_pinned(graph.node(*id));
        let Some(id) = graph.successor_of(name).filter(is_granted) else {
            let advice = suggest(name, calls.iter().map(|&id| &*graph.node(id).name));
            return Err(FailureKind::Denied
                .because(format!("`{name:.100}` is not in the node's `calls`; {advice}"))
                .under("calls"));
        };
        self.check_not_dry_run()?;
        if self.enclosing_call().is_some_and(|call| call.depth >= MAX_DEPTH) {
            return Err(FailureKind::Limit
                .because(format!("calls are nested past the limit of {MAX_DEPTH}"))
                .under("call depth"));
        }
        Ok(id)
    }

    pub(super) fn spawn_child(self: &Arc<Self>, call: ChildCall) -> Result<ChildFuture, Failure> {
        let ChildCall { id, node, input, description, earlier_writes } = call;
        let node = self.callee(&node)?;
        let enclosing = self.enclosing_call();
        let mut children = self.children.lock();
        let children = children.get_or_insert_with(|| {
            let descendants = enclosing.map_or_else(Arc::default, |call| call.descendants.clone());
            Box::new(Children {
                tasks: JoinSet::new(),
                stopped: Arc::default(),
                started: 0,
                lent_permit: Arc::new(Semaphore::new(1)),
                descendants,
            })
        });
        if children.descendants.fetch_add(1, Ordering::Relaxed) >= MAX_DESCENDANTS {
            let limit = format!("a task and those that it calls are past the limit of {MAX_DESCENDANTS} calls");
            return Err(FailureKind::Limit.because(limit).under("child calls"));
        }
        self.run().tasks.charge(1)?;

        let inherited_writes = self.parent_call.iter().flat_map(|call| call.earlier_writes.iter().cloned());
        let earlier_writes = earlier_writes.into_iter().map(|write| write.after_rename(&self.frame.graph));
        let call = Arc::new(ParentCall {
            caller: Arc::downgrade(self),
            caller_name: self.node().name.clone(),
            caller_id: self.scoped_id(),
            id,
            origin: self.origin_within(),
            earlier_writes: inherited_writes.chain(earlier_writes).collect(),
            lent_permit: children.lent_permit.clone(),
            activity: Activity::releasing(true),
            description,
            depth: enclosing.map_or(1, |call| call.depth + 1),
            descendants: children.descendants.clone(),
            has_sent_unsafe_request: AtomicBool::new(false),
        });
        let place = children.started;
        children.started += 1;
        Ok(self.run_child(children, Child { place, call, node, input }))
    }

    fn run_child(self: &Arc<Self>, children: &mut Children, child: Child) -> ChildFuture {
        let span = crate::run::telemetry::task_span(&self.frame.graph.node(child.node).name);
        let running = child::run(self.frame.clone(), child.call.clone(), child.node, child.input.clone());
        let (sender, receiver) = oneshot::channel();
        let stopped = children.stopped.clone();
        let (place, call) = (child.place, child.call.clone());
        let task = async move {
            let outcome = running.await.map_err(|mut reason| {
                let first_due = call.activity.take_first_due();
                reason.wakes_at = reason.wakes_at.and_then(|due| earliest(Some(due), first_due));
                let waits_for = (reason.questions.clone(), reason.wakes_at.filter(|_| reason.failure.is_none()));
                stopped.lock().insert(place, reason);
                waits_for
            });
            // The receiver is gone if the run was cancelled.
            _ = sender.send(outcome);
        };
        children.tasks.spawn(osier_sandbox::cpu::share(&self.run().tenant, task.instrument(span)));
        let caller = self.clone();
        Box::pin(async {
            match receiver.await {
                Ok(Ok(returned)) => ChildEnd::Returned(returned),
                Ok(Err((questions, Some(until)))) => {
                    ChildEnd::Asleep(until, Box::pin(caller.restart_when_ready(child, questions, Some(until))))
                }
                Ok(Err((questions, None))) if !questions.is_empty() => {
                    ChildEnd::Paused(Box::pin(caller.restart_when_ready(child, questions, None)))
                }
                _ => ChildEnd::Stopped,
            }
        })
    }

    /// Starts a child again once one of its questions is settled, or its sleep is over.
    async fn restart_when_ready(
        self: Arc<Self>,
        child: Child,
        questions: Vec<PendingQuestion>,
        wakes_at: Option<i64>,
    ) -> Result<ChildFuture, Failure> {
        let run = self.run();
        run.questions.offer(&run.lease, &questions);
        tokio::select! {
            () = run.questions.until_any_settled(&questions) => {}
            () = sleep_until(wakes_at.unwrap_or_default()), if wakes_at.is_some() => {}
        }
        run.tasks.charge(1)?;
        let mut children = self.children.lock();
        let children = children.as_mut().expect("it has called a child");
        children.stopped.lock().remove(&child.place);
        Ok(self.run_child(children, child))
    }

    /// Waits for the children of the latest invocation. Gives why some neither returned nor failed, if any did not.
    pub async fn join_children(&self) -> Option<StopReason> {
        let (tasks, stopped) =
            self.children.lock().as_mut().map(|it| (std::mem::take(&mut it.tasks), it.stopped.clone()))?;
        Box::pin(tasks.join_all()).await;
        let stopped = std::mem::take(&mut *stopped.lock());
        // Those that sleep are called again each time that their caller wakes, and are counted once.
        let asleep = stopped.values().filter(|reason| reason.wakes_at.is_some()).count();
        self.children.lock().as_ref()?.descendants.fetch_sub(asleep, Ordering::Relaxed);
        let mut reasons = stopped.into_values();
        let mut reason = reasons.next()?;
        reasons.for_each(|later| reason.merge(later));
        for question in &mut reason.questions {
            question.called_from = Some(self.scoped_id());
        }
        Some(reason)
    }

    /// Notes in the journal of each caller above this task that its call has had an effect. A caller that is
    /// resumed and makes a different call then pauses, as it would for a different request of its own.
    pub(super) fn report_unsafe_request(&self) {
        if let Some(call) = self.enclosing_call()
            && !call.has_sent_unsafe_request.swap(true, Ordering::Relaxed)
            && let Some(caller) = call.caller.upgrade()
        {
            caller.record(vec![JournalEntry::child_sent_request(call.id, &call.description)]);
        }
    }

    /// The task of a step's plan that this one runs for, if it runs for a call.
    pub fn outermost_caller(&self) -> Option<ScopedTaskId> {
        let call = self.enclosing_call()?;
        Some(call.caller.upgrade().and_then(|caller| caller.outermost_caller()).unwrap_or(call.caller_id))
    }

    /// The call that this task runs for, directly or as part of a subgraph.
    fn enclosing_call(&self) -> Option<&Arc<ParentCall>> {
        self.parent_call.as_ref().or_else(|| self.frame.enclosing_call())
    }
}
