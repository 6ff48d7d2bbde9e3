//! Checking `std:python` and `std:javascript` nodes, and giving them their defaults.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::forms::{Form, Spanned};
use super::syntax::{self, Names, Text, listed};
use super::{Checker, GraphError};
use crate::code::{CodeSettings, Language, Reach, ToolFunction, arguments_schema, describe_tool};
use crate::state::Reducer;
use crate::tool::MESSAGES;
use crate::{Body, ByName, Json, Node, NodeId, Source};

const DEFAULT_MAX_OUTPUT: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Config {
    from: Option<String>,
    to: Option<String>,
    packages: Vec<String>,
    max_output: Option<NonZeroUsize>,
}

/// What the graph file says of such a node, until all nodes have been checked.
pub(super) struct CodeNode {
    id: NodeId,
    span: Range<usize>,
    language: Language,
    config: Config,
    description: Option<String>,
    /// The names in its own `env`.
    variables: HashSet<String>,
}

impl Checker<'_, '_> {
    /// Fills in what these nodes need not state: their keys and, for one that is in some node's `tools`, `tool`.
    pub(super) fn declare_code_nodes(
        &self,
        nodes: &mut IndexMap<Text, syntax::Node>,
    ) -> Result<Vec<CodeNode>, GraphError> {
        let mut found = Vec::new();
        for index in 0..nodes.len() {
            let Some(language) = Language::of(nodes[index].run.get_ref()).filter(|_| self.describer.is_none()) else {
                continue;
            };
            let mut lists = nodes.values().filter_map(|node| node.tools.as_ref());
            let is_offered = lists.any(|tools| has_name(tools, &self.node_names[index]));
            let node = &mut nodes[index];
            let span = node.run.span();
            if let Some(tools) = &node.tools {
                return Err(self.advise(tools.span(), "a node that runs code has no `tools`", "list them in `calls`"));
            }
            let config = self.code_config(language, node)?;
            let key_span = node.config.as_ref().map_or(span.clone(), |config| config.span());
            node.reads = Some(with_name(node.reads.take(), config.from.as_ref(), &key_span));
            node.writes = Some(with_name(node.writes.take(), config.to.as_ref(), &key_span));
            let mut description = None;
            if is_offered || node.tool.is_some() {
                let table_span = node.tool.as_ref().map_or(span.clone(), |table| table.span());
                let mut table = node.tool.take().map(Spanned::into_inner).unwrap_or_default();
                if let Some(schema) = &table.schema {
                    let message = format!("`{}` takes `{{code}}`, so it has no `tool.schema`", language.node_name());
                    return Err(self.error(schema.span(), message));
                }
                description = table.description.clone();
                table.description = Some(describe_tool(language, description.clone(), &Reach::default()));
                table.schema = Some(Spanned::new(span.clone(), super::values::Data(arguments_schema())));
                node.tool = Some(Spanned::new(table_span, table));
            }
            let variables = node.env.keys().map(|name| name.get_ref().clone()).collect();
            found.push(CodeNode { id: NodeId(index), span, language, config, description, variables });
        }
        Ok(found)
    }

    fn code_config(&self, language: Language, node: &syntax::Node) -> Result<Config, GraphError> {
        let Some(given) = &node.config else { return Ok(Config::default()) };
        let invalid = |problem: String| {
            let help = "its settings are `from`, `to`, `max_output` and, for Python, `packages`";
            self.advise(given.span(), format!("the `config` of `{}` {problem}", language.node_name()), help)
        };
        let config = Config::deserialize(&given.get_ref().0).map_err(|why| invalid(format!("is invalid: {why}")))?;
        if config.to.as_deref() == Some(MESSAGES) {
            return Err(invalid("cannot have `to = \"messages\"`, since a program's result is no message".to_owned()));
        }
        if let Some((to, key)) = config.to.as_deref().and_then(|to| self.keys.get_key_value(to))
            && matches!(key.reducer, Reducer::Sum | Reducer::Min | Reducer::Max | Reducer::Messages)
        {
            return Err(invalid(format!("has `to = \"{to}\"`, but a `{}` key cannot take a result", key.reducer)));
        }
        if language != Language::Python && !config.packages.is_empty() {
            return Err(invalid("cannot have `packages`".to_owned()));
        }
        let is_requirement = |text: &str| text.starts_with(char::is_alphanumeric) && !text.contains(char::is_control);
        if let Some(text) = config.packages.iter().find(|text| !is_requirement(text)) {
            return Err(invalid(format!("has the package {text:?}, which is not one such as \"tabulate==0.9.0\"")));
        }
        Ok(config)
    }

    /// Takes from these nodes all that is not their own, and tells them and their callers of their functions.
    pub(super) fn connect_code_nodes(&self, nodes: &mut ByName<Node>, found: Vec<CodeNode>) -> Result<(), GraphError> {
        let mut descriptions = Vec::new();
        for code in &found {
            let servers: Vec<String> =
                nodes[code.id.0].config.get("mcp").and_then(|names| names.to().ok()).unwrap_or_default();
            let signatures = self.add_functions(nodes, code, &servers)?;
            let node = &mut nodes[code.id.0];
            self.confine(node, code);
            self.add_writes(node, code)?;
            let reads = self.keys.keys().enumerate().filter(|(index, _)| node.reads.members.contains(*index));
            let reach = Reach {
                packages: code.config.packages.clone(),
                files: node.grants.files.clone(),
                reads: reads.map(|(_, key)| key.to_string()).collect(),
                signatures,
                has_mcp_servers: !servers.is_empty(),
            };
            descriptions.push((describe_tool(code.language, code.description.clone(), &reach), servers));
        }
        for (code, (description, servers)) in found.iter().zip(descriptions) {
            self.offer_again(nodes, code, &description, &servers)?;
            if let Some(tool) = &mut nodes[code.id.0].tool {
                tool.description = description;
            }
        }
        Ok(())
    }

    /// Leaves the node no variable but its own. Its plugin's top level sees nothing, so all such nodes share one image.
    fn confine(&self, node: &mut Node, code: &CodeNode) {
        let grants = Arc::make_mut(&mut node.grants);
        grants.env.retain(|name, _| code.variables.contains(name));
        grants.environment = Arc::new(self.environment(grants));
        if let Body::Plugin(function) = &mut node.body {
            function.top_level = Arc::default();
            if let Source::Runner(runner) = &mut function.source {
                runner.packages.clone_from(&code.config.packages);
            }
        }
        node.code = Some(CodeSettings {
            to: code.config.to.as_deref().map(Into::into),
            max_output: code.config.max_output.map_or(DEFAULT_MAX_OUTPUT, NonZeroUsize::get),
        });
    }

    /// Puts in the node's `config` the keys that a program's value writes. A value that has one must be JSON.
    fn add_writes(&self, node: &mut Node, code: &CodeNode) -> Result<(), GraphError> {
        let writes = self.keys.keys().enumerate().filter(|(index, _)| node.writes.members.contains(*index));
        let is_from_value = |key: &&str| *key != MESSAGES && Some(*key) != code.config.to.as_deref();
        let writes = Vec::from_iter(writes.map(|(_, key)| &**key).filter(is_from_value));
        if writes.is_empty() {
            return Ok(());
        }
        self.add_to_config(node, &code.span, [("writes", Json::of(&writes))])
    }

    /// Puts the program's functions in the node's `config`, and returns their signatures.
    fn add_functions(
        &self,
        nodes: &mut ByName<Node>,
        code: &CodeNode,
        servers: &[String],
    ) -> Result<Vec<String>, GraphError> {
        let mut functions = IndexMap::new();
        for callee in nodes[code.id.0].calls.iter().map(|id| &nodes[id.0]) {
            let (description, schema) =
                callee.tool.as_ref().map(|tool| (&*tool.description, &tool.schema.json)).unzip();
            let function =
                ToolFunction::new(code.language, None, &callee.name, description.unwrap_or_default(), schema);
            functions.insert(callee.name.to_string(), function);
        }
        let signatures = functions.values_mut().map(|function| std::mem::take(&mut function.signature)).collect();
        let servers: IndexMap<_, _> = servers.iter().map(|name| (name, code.language.global_name(name))).collect();
        let mut taken = HashSet::new();
        if let Some(name) = functions.values().map(|it| &it.name).chain(servers.values()).find(|it| !taken.insert(*it))
        {
            let message = format!("two of this node's `calls` would both be `{name}` in a program");
            return Err(self.advise(code.span.clone(), message, "rename one of them"));
        }
        let node = &mut nodes[code.id.0];
        if !taken.is_empty() {
            let settings = [("functions", Json::of(&functions)), ("servers", Json::of(&servers))];
            self.add_to_config(node, &code.span, settings)?;
        }
        Ok(signatures)
    }

    /// Puts the tool's whole description in the `config` of each node that lists it. One that has it in `tools` may
    /// also list the tools of its MCP `servers`, to describe those.
    fn offer_again(
        &self,
        nodes: &mut ByName<Node>,
        code: &CodeNode,
        description: &str,
        servers: &[String],
    ) -> Result<(), GraphError> {
        let name = nodes[code.id.0].name.clone();
        let mut grants = nodes[code.id.0].grants.mcp.clone();
        grants.retain(|server, _| servers.contains(server));
        for caller in nodes.values_mut().filter(|node| node.calls.contains(&code.id)) {
            let lists_servers = !servers.is_empty() && caller.tools.contains(&code.id);
            if lists_servers {
                Arc::make_mut(&mut caller.grants).mcp_listed.extend(grants.clone());
            }
            let Some(Ok(mut offers)) = caller.config.get("tools").map(|offers| offers.to::<Vec<Value>>()) else {
                continue;
            };
            for offer in offers.iter_mut().filter(|it| it["name"] == *name && it["description"].is_string()) {
                offer["description"] = description.into();
                if lists_servers {
                    offer["program"] = json!({"language": code.language, "servers": servers});
                }
            }
            self.add_to_config(caller, &code.span, [("tools", Json::of(&offers))])?;
        }
        Ok(())
    }
}

fn has_name(names: &Names, wanted: &str) -> bool {
    match names.get_ref() {
        Form::Text(name) => name == wanted,
        Form::List(names) => names.iter().any(|name| name.get_ref() == wanted),
        Form::Table(never) | Form::Flag(never) => match *never {},
    }
}

/// A stated list, which has `extra` too.
fn with_name(names: Option<Names>, extra: Option<&String>, span: &Range<usize>) -> Names {
    let is_new = |name: &&String| !names.as_ref().is_some_and(|names| has_name(names, name));
    let extra = extra.filter(is_new).map(|name| Text::new(span.clone(), name.clone()));
    let all = names.map(listed).into_iter().flatten().chain(extra);
    Spanned::new(span.clone(), Form::List(all.collect()))
}
