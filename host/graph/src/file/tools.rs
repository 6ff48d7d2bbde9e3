//! Checking `tool` and `tools`, and making the edges between the two.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::forms::Spanned;
use super::syntax::{self, Text, listed};
use super::{Checker, GraphError};
use crate::state::{Reducer, Schema};
use crate::tool::MESSAGES;
use crate::{ByName, Json, Node, NodeId, Tool};

/// A tool, and how it is described to the nodes that list it.
pub(super) struct Declared {
    tool: Tool,
    offer: Value,
}

impl Checker<'_, '_> {
    /// Takes `tool` out of each node that has it.
    pub(super) fn declare_tools(&mut self, nodes: &mut IndexMap<Text, syntax::Node>) -> Result<(), GraphError> {
        for (name, node) in nodes {
            let Some(tool) = node.tool.take() else { continue };
            let span = tool.span();
            let syntax::Tool { description, schema, approve } = tool.into_inner();
            if node.next.is_some() || node.route.is_some() || node.goto.is_some() || node.on_error.is_some() {
                return Err(self.advise(
                    span,
                    "a tool has no edges of its own",
                    "it returns to the node that called it",
                ));
            }
            if let Some((problem, help)) = unfit_as_tool(node) {
                return Err(self.advise(node.run.span(), problem, help));
            }
            if self.keys.get(MESSAGES).is_none_or(|key| key.reducer != Reducer::Messages) {
                return Err(self.advise(
                    span,
                    "a tool answers in the key `messages`",
                    "declare `messages = \"messages\"`",
                ));
            }
            if !is_function_name(name.get_ref()) {
                let help = "models take names of up to 64 letters, digits, `_` and `-`";
                return Err(self.advise(name.span(), format!("{:?} cannot name a tool", name.get_ref()), help));
            }
            let json = schema.map_or(json!({"type": "object", "properties": {}}), |schema| schema.into_inner().0);
            let offer = json!({"name": name.get_ref(), "description": description, "schema": json, "approve": approve});
            let schema = Schema::new(json).map_err(|why| self.error(span, format!("invalid schema: {why}")))?;
            self.tools.insert(name.get_ref().clone(), Declared { tool: Tool { schema }, offer });
        }
        Ok(())
    }

    /// Lets each caller send to its tools and each tool return, and describes the tools in the caller's `config`.
    pub(super) fn connect_tools(
        &mut self,
        nodes: &mut ByName<Node>,
        callers: Vec<(NodeId, syntax::Names)>,
    ) -> Result<(), GraphError> {
        for (caller, names) in callers {
            let span = names.span();
            let mut offers = Vec::new();
            for name in listed(names) {
                let id = self.node_names.get_index_of(name.get_ref());
                let (Some(declared), Some(id)) = (self.tools.get(name.get_ref()), id) else {
                    return Err(self.unknown("tool", &name, self.tools.keys().map(String::as_str)));
                };
                if offers.contains(&declared.offer) {
                    return Err(self.error(name.span(), format!("the tool `{}` is listed twice", name.get_ref())));
                }
                self.expect_plugin(&nodes[id], &name)?;
                offers.push(declared.offer.clone());
                nodes[id].goto.push(caller);
                nodes[caller.0].goto.push(NodeId(id));
            }
            let node = &mut nodes[caller.0];
            self.expect_plugin(node, &Spanned::new(span.clone(), node.name.to_string()))?;
            let mut config =
                node.config.entries().ok_or_else(|| self.error(span, "with `tools`, `config` is a table"))?;
            config.extend([("tools".to_owned(), Json::of(&offers)), ("node".to_owned(), Json::of(&node.name))]);
            node.config = Json::of(&config);
            // To go round again when none of the model's calls could be made.
            node.goto.push(caller);
        }
        for (name, Declared { tool, .. }) in std::mem::take(&mut self.tools) {
            let node = &mut nodes[name.as_str()];
            if !node.writes.stated {
                node.writes.members.clear();
            }
            node.writes.members.extend(self.keys.get_index_of(MESSAGES));
            (node.writes.stated, node.tool) = (true, Some(tool));
        }
        Ok(())
    }

    fn expect_plugin(&self, node: &Node, name: &Text) -> Result<(), GraphError> {
        let message = || format!("`{}` is a subgraph, which can neither be a tool nor call one", node.name);
        node.function().map(drop).ok_or_else(|| self.error(name.span(), message()))
    }
}

/// Why a node would misbehave as a tool, and what to do instead.
///
/// A tool's result goes to its caller as text. It has no conversation of its own, and what it sends is dropped.
fn unfit_as_tool(node: &syntax::Node) -> Option<(&'static str, &'static str)> {
    let setting = |name| node.config.as_ref().and_then(|config| config.get_ref().0.get(name));
    match node.run.get_ref().as_str() {
        "std:agent" => Some((
            "`std:agent` cannot be a tool, since it would share its caller's conversation",
            "use `std:chat` with `prompt` and `to` as the tool, or reach this agent by an edge",
        )),
        "std:chat" if setting("prompt").is_none() || setting("to").is_none() => Some((
            "as a tool, `std:chat` needs `prompt` and `to` in its `config`, or it would use its caller's conversation",
            "for example, `config = { prompt = \"Summarise: {{input.text}}\", to = \"summary\" }`",
        )),
        "std:trim-messages" if setting("key").is_none_or(|key| key == MESSAGES) => {
            Some(("`std:trim-messages` cannot be a tool, since a tool cannot change `messages`", "reach it by an edge"))
        }
        _ if node.tools.is_some() => {
            Some(("a tool cannot have `tools` of its own", "list them on the node that calls this one"))
        }
        _ => None,
    }
}

fn is_function_name(name: &str) -> bool {
    name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
