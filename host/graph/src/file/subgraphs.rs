//! Checking a node whose `run` is another graph file, or that a description gives a `graph`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::syntax::{self, Text};
use super::{Checker, GraphError, Inherited};
use crate::{Grants, Graph, KeyScope, KeySet, Limits};

const MAX_NESTING: usize = 32;

impl Checker<'_, '_> {
    pub(super) fn subgraph_path(&self, run: &Text) -> Option<PathBuf> {
        if self.describer.is_some() {
            return None;
        }
        let path = self.beside(run.get_ref());
        let file = if path.extension().is_some_and(|it| it == "toml") { path } else { path.join("graph.toml") };
        let is_cargo = file.ends_with("Cargo.toml")
            || (!run.get_ref().ends_with(".toml") && self.loader.files.exists(&file.with_file_name("Cargo.toml")));
        (!is_cargo && self.loader.files.exists(&file)).then_some(file)
    }

    pub(super) fn subgraph(&mut self, path: &Path, name: &Text, node: &syntax::Node) -> Result<Arc<Graph>, GraphError> {
        let misplaced = [
            ("allow", node.allow.as_ref().map(|it| it.span())),
            ("cache", node.cache.as_ref().map(|it| it.span())),
            ("config", node.config.as_ref().map(|it| it.span())),
            ("env", node.env.keys().next().map(|it| it.span())),
            ("goto", node.goto.as_ref().map(|it| it.span())),
            ("limits", node.limits.as_ref().map(|it| it.span())),
            ("trusted", node.trusted.as_ref().map(|it| it.span())),
        ];
        if let Some((key, span)) = misplaced.into_iter().find_map(|(key, span)| Some((key, span?))) {
            return Err(self.advise(span, format!("a subgraph takes no `{key}`"), "put it on the nodes inside"));
        }
        let span = node.run.span();
        self.check_nesting(&node.run)?;
        let child = self.loader.load(path, self.inherited())?;
        if child.budget.tasks.or(child.budget.model_calls).is_some() {
            return Err(self.advise(
                span,
                "this subgraph has a `budget`",
                "a run has one budget; set it in the top graph",
            ));
        }
        // A tool shares no state with its parent, so their keys need not agree.
        if self.tools.contains_key(name.get_ref()) {
            return Ok(child);
        }
        for (name, inner) in &child.keys {
            let Some(outer) = self.keys.get(name) else { continue };
            if (outer.scope == KeyScope::Step) != (inner.scope == KeyScope::Step) {
                let message = format!("`{name}` has `scope = \"step\"` in only one of this graph and the subgraph");
                return Err(self.advise(span, message, "give it that scope in both, or in neither"));
            }
            if !outer.has_reducer_of(inner) {
                let message = format!(
                    "`{name}` has the reducer `{}` here, and `{}` in the subgraph",
                    outer.reducer, inner.reducer
                );
                return Err(self.advise(span, message, "a key that both declare has the same reducer in both"));
            }
        }
        Ok(child)
    }

    /// A subgraph within a description. Its nodes have the `grants` and `limits` of the node `name` by default.
    pub(super) fn nested_subgraph(
        &mut self,
        name: &Text,
        file: syntax::File,
        grants: &Grants,
        limits: Limits,
    ) -> Result<Arc<Graph>, GraphError> {
        self.check_nesting(name)?;
        let inherited = self.inherited();
        self.loader.depth += 1;
        let checker = Checker {
            describer: self.describer.clone(),
            default_grants: grants.clone(),
            default_limits: limits,
            max_steps: self.max_steps,
            granted_files: self.granted_files.clone(),
            ..Checker::new(self.loader, self.path, self.text.clone(), &inherited)
        };
        let child = checker.graph(Box::new(syntax::File { name: Some(name.get_ref().clone()), ..file }))?;
        self.loader.depth -= 1;
        Ok(child)
    }

    fn check_nesting(&self, at: &Text) -> Result<(), GraphError> {
        if self.loader.depth >= MAX_NESTING {
            let message = format!("subgraphs are nested past the limit of {MAX_NESTING}");
            return Err(self.advise(at.span(), message, "a graph cannot contain itself; loop with a route"));
        }
        Ok(())
    }

    fn inherited(&self) -> Inherited {
        Inherited {
            memory_index: self.memory_index.clone(),
            models: self.models.clone(),
            mcp: self.mcp.clone(),
            env: self.default_grants.env.clone(),
            secret_names: self.secret_names.clone(),
        }
    }

    /// Keeps only the keys that are also in `crossing`, which is the `input` or the `output` of `child`.
    pub(super) fn narrow(&self, keys: &mut KeySet, child: &Graph, crossing: &KeySet) {
        for (index, name) in self.keys.keys().enumerate() {
            keys.members.set(index, keys.members[index] && child.has_key(crossing, name));
        }
        keys.stated = true;
    }
}
