//! What a task chooses to run next, with `goto` and `send`.

use osier_graph::route::{MAX_FAN_OUT, Target, too_wide};
use osier_graph::{Failure, FailureKind, Graph, Json, Node, ToolCall, suggest};

/// The most that one task may send to fan-out tasks, all inputs together.
const MAX_SENT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Choices {
    /// `None` until the task has chosen, if only to end.
    targets: Option<Vec<Target>>,
    sent_bytes: usize,
}

impl Choices {
    pub fn add(&mut self, target: Option<Target>) -> Result<(), Failure> {
        let targets = self.targets.get_or_insert_default();
        let bytes = target.as_ref().and_then(|target| target.input.as_ref()).map_or(0, |input| input.text().len());
        if targets.len() >= MAX_FAN_OUT {
            return Err(too_wide(targets.len() + 1));
        }
        if self.sent_bytes + bytes > MAX_SENT_BYTES {
            return Err(FailureKind::Limit.because("the inputs that the task sends are past the limit of 64 MiB"));
        }
        self.sent_bytes += bytes;
        targets.extend(target);
        Ok(())
    }

    pub fn take(&mut self) -> Option<Vec<Target>> {
        self.targets.take()
    }
}

/// Where `chooser` leads by choosing `name`, which for `"end"` is nowhere.
pub(super) fn target(
    graph: &Graph,
    chooser: &Node,
    name: &str,
    input: Option<Json>,
) -> Result<Option<Target>, Failure> {
    let allowed = || chooser.goto.iter().map(|&id| graph.node(id));
    match allowed().find(|node| *node.name == *name) {
        Some(Node { name, tool: Some(_), .. }) => {
            let call = ToolCall::sent_by(chooser, input.as_ref())?;
            Ok(Some(Target { node: name.clone(), input: Some(Json::of(&call)) }))
        }
        Some(node) => Ok(Some(Target { node: node.name.clone(), input })),
        None if name == "end" => Ok(None),
        None => {
            let advice = suggest(name, allowed().map(|node| &*node.name));
            Err(FailureKind::Denied.because(format!("`{name:.100}` is not in the node's `goto` list; {advice}")))
        }
    }
}
