//! Running one node alone, to try it.

use std::sync::Arc;

use osier_graph::schedule::{PlannedTask, StepPlan, TaskHash};
use osier_graph::state::{Occasion, State, Write, delta_json};
use osier_graph::{Failure, FailureKind, Json, ToolCall};
use osier_store::{BudgetUsed, Store, Thread};

use super::{Frame, Shared, cancelled, frame, task};
use crate::request::Control;
use crate::thread::{Draft, INPUT, Notes, Tip, checked_context, starting_values};
use crate::{Call, Error, Interrupt, Runtime};

impl Runtime {
    /// Runs one task, with its grants, limits and checks, and returns its delta.
    ///
    /// Its outside calls are real. Its journal and memory go to a store that is thrown away.
    pub async fn call(&self, call: Call) -> Result<Json, Error> {
        let Call { node, state, input, context, control } = call;
        let graph = &self.0.graph;
        let id = graph.named(&node)?;
        let not_an_object = || FailureKind::Input.because(format!("the state must be an object, not {}", state.kind()));
        let values = state.entries().ok_or_else(not_an_object)?;
        match graph.node(id).function() {
            Some(function) => self.0.plugins.load(graph, function).await?,
            None => self.build().await?,
        }
        self.0.plugins.load_reducers().await?;

        let thread = Thread::new(&graph.name, "call");
        let mut tip = Tip::empty(graph.clone(), State::default(), None);
        let reducers = self.reducers();
        let draft = Draft::after(&thread, &reducers);
        draft.set_up(&mut tip, Occasion::NewInput)?;
        let writes = starting_values(&tip, values)?;
        draft.write(&mut tip, INPUT, &writes)?;
        tip.context = checked_context(context)?;
        let input = match graph.node(id).tool {
            Some(_) => {
                let arguments = input.unwrap_or_else(Json::empty_object).to_string();
                Some(Json::of(&ToolCall { caller: node.as_str().into(), id: "call".to_owned(), arguments }))
            }
            None => input,
        };
        let planned =
            PlannedTask { node: graph.node(id).name.clone(), sent: input.map(|input| (TaskHash::START, input)) };
        tip.position = StepPlan { tasks: vec![planned], ..StepPlan::default() };

        Ok(delta_json(&self.run_alone(&tip, task::Past::default(), control).await?))
    }

    /// Runs the one task that comes after `tip`, on a store that is thrown away.
    pub(super) async fn run_alone(&self, tip: &Tip, past: task::Past, control: Control) -> Result<Vec<Write>, Failure> {
        let folder = tempfile::tempdir().map_err(|error| FailureKind::Store.because(error))?;
        let (store, thread) =
            (Store::open(&folder.path().join("alone.db").into())?, Thread::new(&tip.graph.name, "alone"));
        let run = Arc::new(Shared::new(&store, &thread, tip, control.events, BudgetUsed::default(), Vec::new())?);
        let (mut scheduler, _) = frame::scheduler(tip, Notes::default(), 1)?;
        scheduler.pass_breakpoint();
        let start = scheduler.start_next(false).ok_or_else(cancelled)?;
        let node = &tip.graph.node(start.node).name;
        match task::run(&Frame::top(self.clone(), run, tip, scheduler, &control.cancel), &start, past).await {
            Ok(finished) => finished.error.map_or(Ok(finished.writes), |failure| Err(failure.at(node))),
            Err(stall) => {
                let asked = stall.pending.first().map(|pending| {
                    let question = Interrupt::from(pending).value;
                    FailureKind::Node
                        .because(format!("it paused to ask {question}; run it in a thread to answer"))
                        .at(node)
                });
                Err(stall.failure.or(asked).unwrap_or_else(cancelled))
            }
        }
    }
}
