//! Checking `tool` and `tools`, and making the edges between the two.

use std::ops::Range;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::forms::Spanned;
use super::syntax::{self, Text, listed};
use super::{Checker, GraphError};
use crate::route::Edges;
use crate::state::Schema;
use crate::tool::{MESSAGES, TASK, has_conversation};
use crate::{Body, ByName, Json, Node, NodeId, Tool};

const AGENT: &str = "std:agent";
const HANDOFF: &str = "std:handoff";

/// What a tool's node says, until the node itself has been checked.
pub(super) struct Declared {
    table: Spanned<syntax::Tool>,
    states_writes: bool,
    reads: Option<Range<usize>>,
    hands_off: bool,
}

/// A node with `tools`, and where the file lists them.
pub(super) struct Caller {
    id: NodeId,
    span: Range<usize>,
}

impl Checker<'_, '_> {
    /// Takes `tool` out of each node that has it.
    pub(super) fn declare_tools(&mut self, nodes: &mut IndexMap<Text, syntax::Node>) -> Result<(), GraphError> {
        for (name, node) in nodes {
            if node.run.get_ref() == HANDOFF {
                if node.next.is_none() && node.route.is_none() {
                    return Err(self.advise(
                        node.run.span(),
                        "`std:handoff` needs `next`",
                        "name the node that goes on",
                    ));
                }
                node.tool.get_or_insert_with(|| Spanned::new(node.run.span(), syntax::Tool::default()));
            }
            let Some(table) = node.tool.take() else { continue };
            if let Some(handler) = &node.on_error {
                let help = "its failure goes to the node that called it";
                return Err(self.advise(handler.span(), "a tool has no `on_error`", help));
            }
            if let Some((problem, help)) = unfit_as_tool(node) {
                return Err(self.advise(node.run.span(), problem, help));
            }
            if !is_function_name(name.get_ref()) {
                let help = "models take names of up to 64 letters, digits, `_` and `-`";
                return Err(self.advise(name.span(), format!("{:?} cannot name a tool", name.get_ref()), help));
            }
            let hands_off = node.next.is_some() || node.route.is_some() || node.goto.is_some();
            let reads = node.reads.as_ref().map(|reads| reads.span());
            let declared = Declared { table, states_writes: node.writes.is_some(), reads, hands_off };
            self.tools.insert(name.get_ref().clone(), declared);
        }
        Ok(())
    }

    /// Makes the declared nodes tools, and gives each caller its own, which its `config` then describes.
    pub(super) fn connect_tools(
        &mut self,
        nodes: &mut ByName<Node>,
        lists: Vec<(NodeId, syntax::Names)>,
    ) -> Result<Vec<Caller>, GraphError> {
        for (name, declared) in std::mem::take(&mut self.tools) {
            let node = &mut nodes[name.as_str()];
            if !declared.states_writes {
                node.writes.members.clear();
            }
            node.writes.stated = true;
            if node.is_subgraph() {
                if let Some(span) = declared.reads.clone().filter(|_| !node.reads.members.is_clear()) {
                    let problem = "a subgraph that is a tool has none of its parent's state, so it takes no `reads`";
                    return Err(self.advise(span, problem, "it gets only the arguments of its call"));
                }
                node.reads.members.clear();
            }
            node.tool = Some(self.tool(node, declared)?);
        }
        let mut callers = Vec::new();
        for (id, names) in lists {
            let span = names.span();
            let mut tools = Vec::new();
            let mut offers = Vec::new();
            for name in listed(names) {
                let Some((index, _, node @ Node { tool: Some(tool), .. })) = nodes.get_full(name.get_ref().as_str())
                else {
                    let known = nodes.values().filter(|node| node.tool.is_some()).map(|node| &*node.name);
                    return Err(self.unknown("tool", &name, known));
                };
                if tools.contains(&NodeId(index)) {
                    return Err(self.error(name.span(), format!("the tool `{}` is listed twice", name.get_ref())));
                }
                tools.push(NodeId(index));
                offers.push(offer(node, tool, id));
            }
            let node = &mut nodes[id.0];
            if node.is_subgraph() {
                let message = format!("`{}` is a subgraph, which cannot have `tools`", node.name);
                return Err(self.advise(span, message, "put them on an agent inside it"));
            }
            node.tools = tools;
            self.add_to_config(node, &span, [("tools", Json::of(&offers)), ("node", Json::of(&node.name))])?;
            callers.push(Caller { id, span });
        }
        Ok(callers)
    }

    /// Lets each caller that runs as a step send to its tools, and each of those return to it.
    /// A caller that is itself only called has no steps, and uses `ctx.call`.
    pub(super) fn connect_returns(
        &self,
        nodes: &mut ByName<Node>,
        callers: Vec<Caller>,
        start: &Edges,
    ) -> Result<(), GraphError> {
        let roles = roles(nodes, start);
        for (node, role) in nodes.values_mut().zip(&roles) {
            let Some(span) = node.function().filter(|_| node.run == AGENT).map(|function| function.span.clone()) else {
                continue;
            };
            // An agent that asks how its task began cannot be cached, so it is told whenever that is known.
            match role {
                Role::Step => {}
                Role::Called => self.add_to_config(node, &span, [("called", Json::of("always"))])?,
                Role::Both => self.add_to_config(node, &span, [("called", Json::of("sometimes"))])?,
            }
        }
        for Caller { id, span } in callers {
            let tools = nodes[id.0].tools.clone();
            if roles[id.0] != Role::Step {
                tools.iter().try_for_each(|tool| self.check_called_tool(&nodes[tool.0], &span))?;
            }
            if roles[id.0] == Role::Called {
                continue;
            }
            if !tools.is_empty() && !has_conversation(&self.keys) {
                let help = "declare `messages = \"messages\"`";
                return Err(self.advise(span, "a tool answers in the key `messages`", help));
            }
            for tool in &tools {
                let node = &mut nodes[tool.0];
                node.writes.members.extend(self.keys.get_index_of(MESSAGES));
                node.tool.iter_mut().for_each(|tool| tool.callers.push(id));
            }
            // It goes round again by itself when none of the model's calls could be made.
            nodes[id.0].goto.extend(tools.into_iter().chain([id]));
        }
        Ok(())
    }

    /// A called node runs its tools as calls, which have no steps to hand off or to pause between.
    fn check_called_tool(&self, tool: &Node, span: &Range<usize>) -> Result<(), GraphError> {
        let (problem, help) = if tool.hands_off() {
            ("hands off, which the tool of a called node cannot", "a sub-agent always returns to its caller")
        } else if tool.pause.is_some() {
            ("has a `pause`, which a called node would not stop at", "use `tool.approve`")
        } else {
            return Ok(());
        };
        Err(self.advise(span.clone(), format!("`{}` {problem}", tool.name), help))
    }

    fn tool(&self, node: &Node, Declared { table, hands_off, .. }: Declared) -> Result<Tool, GraphError> {
        let span = table.span();
        let syntax::Tool { description, schema, approve } = table.into_inner();
        if node.edges.0.iter().any(|arm| arm.to.len() > 1 || arm.each.is_some()) {
            let help = "name one in `next` or in each `to`, without `each`";
            return Err(self.advise(span, "a tool hands the conversation to one node", help));
        }
        let Some(description) = description.or_else(|| self.default_description(node)) else {
            return Err(self.advise(span, "a tool needs a `description`", "say what it does, for the model"));
        };
        let schema = schema.map_or_else(|| default_schema(node), |schema| schema.into_inner().0);
        let schema = Schema::new(schema).map_err(|why| self.error(span, format!("invalid schema: {why}")))?;
        Ok(Tool { description, schema, approve, hands_off, callers: Vec::new() })
    }

    fn default_description(&self, node: &Node) -> Option<String> {
        match (&node.body, &node.edges.0[..]) {
            (Body::Subgraph(child), _) => child.description.clone(),
            (_, [only]) if node.run == HANDOFF => {
                Some(format!("Hand the conversation to {}.", self.node_names[only.to.first()?.0]))
            }
            _ => None,
        }
    }

    pub(super) fn add_to_config<const N: usize>(
        &self,
        node: &mut Node,
        span: &Range<usize>,
        settings: [(&str, Json); N],
    ) -> Result<(), GraphError> {
        let not_a_table = || self.error(span.clone(), format!("the `config` of `{}` must be a table", node.name));
        let mut config = node.config.entries().ok_or_else(not_a_table)?;
        config.extend(settings.map(|(name, value)| (name.to_owned(), value)));
        node.config = Json::of(&config);
        Ok(())
    }
}

/// How a node's tasks come about.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// An edge leads to it, or nothing does.
    Step,
    /// It is a tool, or is only in some node's `calls`.
    Called,
    Both,
}

/// Each node's role, in the order of the nodes.
fn roles(nodes: &ByName<Node>, start: &Edges) -> Vec<Role> {
    let mut roles = vec![Role::Step; nodes.len()];
    for callee in nodes.values().flat_map(|node| &node.calls) {
        roles[callee.0] = Role::Called;
    }
    let mut is_reached = vec![nodes.values().any(|node| node.goes_anywhere); nodes.len()];
    for id in start.destinations().chain(nodes.values().flat_map(Node::successors)) {
        is_reached[id.0] = true;
    }
    for (index, node) in nodes.values().enumerate() {
        if node.tool.is_some() {
            roles[index] = Role::Called;
        } else if roles[index] == Role::Called && (is_reached[index] || !node.wait_for.is_empty()) {
            roles[index] = Role::Both;
        }
    }
    roles
}

/// How a tool is described to the `caller` that lists it.
fn offer(node: &Node, tool: &Tool, caller: NodeId) -> Value {
    let mut offer = json!({"name": node.name, "description": tool.description, "schema": tool.schema.json, "approve": tool.approve});
    let may_return = !node.goto.is_empty() || node.goes_anywhere || node.edges.destinations().any(|id| id == caller);
    if !node.edges.0.is_empty() && !may_return {
        offer["always_hands_off"] = true.into();
    }
    offer
}

fn default_schema(node: &Node) -> Value {
    match &node.body {
        Body::Subgraph(child) => Tool::subgraph_schema(child),
        Body::Plugin(_) if node.run == AGENT => {
            json!({"type": "object", "properties": {TASK: Tool::task_property()}, "required": [TASK]})
        }
        Body::Plugin(_) => json!({"type": "object", "properties": {}}),
    }
}

/// Why a node would misbehave as a tool, and what to do instead.
fn unfit_as_tool(node: &syntax::Node) -> Option<(&'static str, &'static str)> {
    let setting = |name| node.config.as_ref().and_then(|config| config.get_ref().0.get(name));
    match node.run.get_ref().as_str() {
        "std:chat" if setting("prompt").is_none() || setting("to").is_none() => Some((
            "as a tool, `std:chat` needs `prompt` and `to` in its `config`, or it would use its caller's conversation",
            "for example, `config = { prompt = \"Summarise: {{input.text}}\", to = \"summary\" }`",
        )),
        "std:trim-messages" if setting("key").is_none_or(|key| key == MESSAGES) => {
            Some(("`std:trim-messages` cannot be a tool, since a tool cannot change `messages`", "reach it by an edge"))
        }
        _ => None,
    }
}

fn is_function_name(name: &str) -> bool {
    name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
