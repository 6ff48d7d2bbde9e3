//! Holding a node that starts its tools with `send` to their `approve`.

use osier_graph::approval::{EditableTools, is_approved};
use osier_graph::route::Target;
use osier_graph::{Failure, FailureKind, ToolCall};

use super::TaskHost;

impl TaskHost {
    /// Refuses a call of a tool that needs approval, unless this task has asked about that very call and had a yes.
    pub(super) fn check_approved(&self, target: &Target) -> Result<(), Failure> {
        let graph = &self.frame.graph;
        let needs_approval =
            graph.nodes.get(&target.node).and_then(|node| node.tool.as_ref()).is_some_and(|it| it.approve);
        if !needs_approval {
            return Ok(());
        }
        let call = ToolCall::sent_by(self.node(), target.input.as_ref())?;
        let tools = self.node().tools.iter().map(|&id| graph.node(id));
        let tools: EditableTools =
            tools.filter_map(|node| Some((node.name.to_string(), node.tool.as_ref()?.schema.json.clone()))).collect();
        let answers = &self.invocation.lock().answers;
        if answers.iter().any(|(question, answer)| is_approved(&target.node, &call.arguments, question, answer, &tools))
        {
            return Ok(());
        }
        Err(FailureKind::Denied.because(format!(
            "the tool `{}` needs approval, and nobody has approved this call; use `ctx.call`, which asks",
            target.node
        )))
    }
}
