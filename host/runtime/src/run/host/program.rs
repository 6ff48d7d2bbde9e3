//! The task of a node that runs code. The program may have taken over its instance, so the host makes the result.

use std::sync::Arc;

use osier_graph::code::ProgramResult;
use osier_graph::schedule::ReadyTask;
use osier_graph::{Failure, FailureKind, Json};
use osier_sandbox::{LiveEvent, TaskOutcome};

use super::TaskHost;
use crate::run::Frame;

/// Ends a logged line that the next one continues.
const UNFINISHED: char = '\0';

impl TaskHost {
    /// As [`TaskHost::new`], for a program that runs alone.
    pub fn showing_result(frame: Arc<Frame>, ready: &ReadyTask) -> Result<Arc<Self>, Failure> {
        let host = Arc::into_inner(Self::new(frame, ready, &[])?).expect("a new host is not shared");
        Ok(Arc::new(Self { is_result_shown: true, ..host }))
    }

    /// Keeps what the program prints, for its result. Any other event could pass for an agent's, and is dropped.
    pub(super) fn capture(&self, event: &LiveEvent) {
        let LiveEvent::Log(line) = event else { return };
        let printed = &mut self.invocation.lock().printed;
        match line.strip_suffix(UNFINISHED) {
            Some(start) => printed.push_str(start),
            None => printed.extend([line, "\n"]),
        }
    }

    /// A program's own question could pass for an approval.
    pub(super) fn check_program_may_ask(&self) -> Result<(), Failure> {
        if self.node().code.is_none() {
            return Ok(());
        }
        Err(FailureKind::Denied.because("a program cannot ask a question; give it a tool that does"))
    }

    /// Any other node may end its branch without a `goto` list.
    pub(super) fn check_program_may_choose(&self) -> Result<(), Failure> {
        let node = self.node();
        if node.code.is_none() || node.goes_anywhere || !node.goto.is_empty() {
            return Ok(());
        }
        Err(FailureKind::Denied
            .because("a program cannot choose what runs next, unless its node has `goto`")
            .under("goto"))
    }

    /// A caller that has the node in its `tools` passes the result to a model, and so gets the bounded text.
    pub fn result_for_caller(&self, result: Json) -> Json {
        let (Some(settings), Some(call)) = (&self.node().code, &self.parent_call) else { return result };
        if call.caller.upgrade().is_some_and(|caller| caller.node().tools.contains(&self.node)) {
            return Json::of(&ProgramResult::of(&result).text_for_model(settings));
        }
        result
    }

    /// Turns the end of a program, however it came about, into its result. Other nodes' outcomes stay as they are.
    pub fn program_outcome(&self, outcome: TaskOutcome) -> TaskOutcome {
        let Some(settings) = &self.node().code else { return outcome };
        let printed = std::mem::take(&mut self.invocation.lock().printed);
        let (result, kind, cacheable, child_writes) = match outcome {
            TaskOutcome::Done { delta, cacheable, child_writes } => {
                (ProgramResult::new(settings, &printed, Ok(&delta)), FailureKind::Node, cacheable, child_writes)
            }
            TaskOutcome::Failed(failure) if !matches!(failure.kind, FailureKind::Store | FailureKind::Cancelled) => {
                let child_writes = std::mem::take(&mut self.invocation.lock().child_writes);
                (ProgramResult::new(settings, &printed, Err(&failure)), failure.kind, false, child_writes)
            }
            unfinished => return unfinished,
        };
        if result.error.is_some() {
            self.invocation.lock().choices.take();
        }
        // With no caller and no `to`, nothing would read the result. The node then logs and fails as any other does.
        if self.caller().is_none() && settings.to.is_none() && !self.is_result_shown {
            result.output.lines().for_each(|line| self.send(LiveEvent::Log(line.to_owned())));
            if let Some(error) = result.error {
                return TaskOutcome::Failed(kind.because(error));
            }
        }
        TaskOutcome::Done { delta: Json::of(&result), cacheable, child_writes }
    }
}
