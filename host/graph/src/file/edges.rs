//! Checking `start`, `next`, `route` and `wait_for`.

use super::forms::{Form, Spanned};
use super::syntax::{self, Start, Text, listed};
use super::{Checker, GraphError};
use crate::route::{Arm, END, Edges, Expression};
use crate::{ByName, KeyScope, Node, NodeId, Schedule};

impl Checker<'_, '_> {
    pub(super) fn start(&self, start: Start) -> Result<Edges, GraphError> {
        let span = start.span();
        let mut names = Vec::new();
        let mut arms = Vec::new();
        match start.into_inner() {
            Form::Text(name) => names.push(Spanned::new(span.clone(), name)),
            Form::List(entries) => {
                for entry in entries {
                    let span = entry.span();
                    match entry.into_inner() {
                        Form::Text(name) => names.push(Spanned::new(span, name)),
                        Form::Table(arm) => arms.push(Spanned::new(span, arm)),
                    }
                }
            }
        }
        match (names.is_empty(), arms.is_empty()) {
            (false, true) => self.next(names),
            (true, false) => self.route(Spanned::new(span, arms)),
            _ => Err(self.error(span, "`start` is a node, a list of nodes, or a list of route entries")),
        }
    }

    pub(super) fn next(&self, names: Vec<Text>) -> Result<Edges, GraphError> {
        Ok(Edges(vec![Arm { when: None, to: self.destinations(names)?, each: None }]))
    }

    pub(super) fn route(&self, route: Spanned<Vec<Spanned<syntax::Arm>>>) -> Result<Edges, GraphError> {
        let fallback = "end the route with an entry that has no `when`, such as `{ to = \"end\" }`";
        match route.get_ref().last() {
            None => return Err(self.advise(route.span(), "this route is empty", fallback)),
            Some(last) if last.get_ref().when.is_some() => {
                return Err(self.advise(
                    last.span(),
                    "the last entry of a route has a `when`, so none may match",
                    fallback,
                ));
            }
            Some(_) => {}
        }
        let mut arms: Vec<Arm> = Vec::new();
        for arm in route.into_inner() {
            let span = arm.span();
            let arm = arm.into_inner();
            if arms.last().is_some_and(|earlier| earlier.when.is_none()) {
                let help = "the first match wins; to run several nodes, list them in one `to`";
                return Err(self.advise(span, "the entry before this one always matches", help));
            }
            let to = self.destinations(listed(arm.to))?;
            if to.is_empty() && arm.each.is_some() {
                return Err(self.error(span, "`each` needs a node to send its items to"));
            }
            arms.push(Arm { when: self.expression(arm.when)?, to, each: self.expression(arm.each)? });
        }
        Ok(Edges(arms))
    }

    pub(super) fn destinations(&self, names: Vec<Text>) -> Result<Vec<NodeId>, GraphError> {
        let is_end = |name: &str| name == END || (name == "end" && !self.node_names.contains(name));
        names.iter().filter(|name| !is_end(name.get_ref())).map(|name| self.node_id(name)).collect()
    }

    pub(super) fn means_any_node(&self, name: &Text) -> bool {
        name.get_ref() == "*" && !self.node_names.contains("*")
    }

    /// Tells each node which others wait for it.
    pub(super) fn connect_waits(&self, nodes: &mut ByName<Node>, schedule: Schedule) -> Result<(), GraphError> {
        for index in 0..nodes.len() {
            for awaited in nodes[index].wait_for.concat() {
                let awaited_by = &mut nodes[awaited.0].awaited_by;
                if awaited_by.last() != Some(&NodeId(index)) {
                    awaited_by.push(NodeId(index));
                }
            }
        }
        let is_unpredictable = |node: &Node| node.goes_anywhere || node.defer || !node.wait_for.is_empty();
        if schedule == Schedule::Eager
            && (nodes.values().any(is_unpredictable) || self.keys.values().any(|key| key.scope == KeyScope::Step))
        {
            let message = "the `eager` schedule cannot look ahead in this graph".to_owned();
            let help = "it needs one without `defer`, `wait_for`, `goto = \"*\"` and keys whose scope is a step";
            return Err(GraphError::new(self.path, &self.text, None, message, Some(help.to_owned())));
        }
        Ok(())
    }

    pub(super) fn node_id(&self, name: &Text) -> Result<NodeId, GraphError> {
        if self.tools.contains_key(name.get_ref()) {
            let help = "list it in the `tools` of the node that calls it";
            return Err(self.advise(
                name.span(),
                format!("`{}` is a tool, so no edge leads to it", name.get_ref()),
                help,
            ));
        }
        let known = || self.node_names.iter().map(String::as_str).chain(["end"]);
        self.node_names.get_index_of(name.get_ref()).map(NodeId).ok_or_else(|| self.unknown("node", name, known()))
    }

    fn expression(&self, text: Option<Text>) -> Result<Option<Expression>, GraphError> {
        let Some(text) = text else { return Ok(None) };
        let keys: Vec<&str> = self.keys.keys().map(|key| &**key).collect();
        Expression::compile(text.get_ref(), &keys).map(Some).map_err(|why| self.error(text.span(), why))
    }
}
