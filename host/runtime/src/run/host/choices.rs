//! What a task chooses to run next, with `goto` and `send`.

use osier_graph::route::{END, Exit, MAX_FAN_OUT, PARENT, Target, too_wide};
use osier_graph::{Failure, FailureKind, Graph, Json, Node, NodeId, ToolCall, suggest};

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
            return Err(FailureKind::Limit
                .because("the inputs that the task sends are past the limit of 64 MiB")
                .under("fan-out memory"));
        }
        self.sent_bytes += bytes;
        targets.extend(target);
        Ok(())
    }

    pub fn take(&mut self) -> Option<Vec<Target>> {
        self.targets.take()
    }
}

/// Where `chooser` leads by choosing `name`, which for the end is nowhere.
pub(in crate::run) fn target(
    graph: &Graph,
    chooser: &Node,
    name: &str,
    input: Option<Json>,
) -> Result<Option<Target>, Failure> {
    let is_allowed =
        |id: &NodeId| chooser.goto.contains(id) || (chooser.goes_anywhere && graph.node(*id).tool.is_none());
    match graph.node_id(name).filter(is_allowed).map(|id| graph.node(id)) {
        Some(Node { name, tool: Some(_), .. }) => {
            let call = ToolCall::sent_by(chooser, input.as_ref())?;
            Ok(Some(Target::new(name.clone(), Some(Json::of(&call)))))
        }
        Some(node) => Ok(Some(Target::new(node.name.clone(), input))),
        None if name == END || name == "end" => Ok(None),
        None if name == PARENT => exit(graph, input).map(Some),
        None if chooser.goes_anywhere => {
            let advice = suggest(name, graph.nodes.keys().map(|name| &**name));
            Err(FailureKind::Node.because(format!("there is no node `{name:.100}` to go to; {advice}")))
        }
        None => {
            let advice = suggest(name, chooser.goto.iter().map(|&id| &*graph.node(id).name));
            Err(FailureKind::Denied
                .because(format!("`{name:.100}` is not in the node's `goto` list; {advice}"))
                .under("goto"))
        }
    }
}

fn exit(graph: &Graph, input: Option<Json>) -> Result<Target, Failure> {
    if !graph.is_nested {
        return Err(FailureKind::Node.because("there is no parent graph to go to"));
    }
    let input = input.unwrap_or_else(Json::empty_object);
    input
        .to::<Exit>()
        .map_err(|why| FailureKind::Node.because(format!("the input to `{PARENT}` is invalid: {why}")))?;
    Ok(Target::new(PARENT.into(), Some(input)))
}
