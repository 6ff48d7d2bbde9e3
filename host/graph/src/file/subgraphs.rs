//! Checking a node whose `run` is another graph file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::syntax::{self, Text};
use super::{Checker, GraphError, Inherited};
use crate::{Graph, KeySet};

const MAX_NESTING: usize = 32;

impl Checker<'_, '_> {
    pub(super) fn subgraph_path(&self, run: &Text) -> Option<PathBuf> {
        let path = self.beside(run.get_ref());
        let file = if path.extension().is_some_and(|it| it == "toml") { path } else { path.join("graph.toml") };
        let is_cargo = file.ends_with("Cargo.toml")
            || (!run.get_ref().ends_with(".toml") && self.loader.files.exists(&file.with_file_name("Cargo.toml")));
        (!is_cargo && self.loader.files.exists(&file)).then_some(file)
    }

    pub(super) fn subgraph(&mut self, path: &Path, node: &syntax::Node) -> Result<Arc<Graph>, GraphError> {
        let misplaced = [
            ("allow", node.allow.as_ref().map(|it| it.span())),
            ("cache", node.cache.as_ref().map(|it| it.span())),
            ("config", node.config.as_ref().map(|it| it.span())),
            ("env", node.env.keys().next().map(|it| it.span())),
            ("goto", node.goto.as_ref().map(|it| it.span())),
            ("limits", node.limits.as_ref().map(|it| it.span())),
        ];
        if let Some((key, span)) = misplaced.into_iter().find_map(|(key, span)| Some((key, span?))) {
            return Err(self.advise(span, format!("a subgraph takes no `{key}`"), "put it on the nodes inside"));
        }
        let span = node.run.span();
        if self.loader.depth >= MAX_NESTING {
            let message = format!("subgraphs are nested past the limit of {MAX_NESTING}");
            return Err(self.advise(span, message, "a graph cannot contain itself; loop with a route"));
        }
        let child = self.loader.load(
            path,
            Inherited {
                models: self.models.clone(),
                env: self.default_grants.env.clone(),
                secret_names: self.secret_names.clone(),
            },
        )?;
        if child.budget.tasks.or(child.budget.model_calls).is_some() {
            return Err(self.advise(
                span,
                "this subgraph has a `budget`",
                "a run has one budget; set it in the top graph",
            ));
        }
        for (name, inner) in &child.keys {
            let Some(outer) = self.keys.get(name) else { continue };
            let function = |key: &crate::Key| key.custom.as_ref().map(|function| function.name.clone());
            if (outer.reducer, function(outer)) != (inner.reducer, function(inner)) {
                let message = format!(
                    "`{name}` has the reducer `{}` here, and `{}` in the subgraph",
                    outer.reducer, inner.reducer
                );
                return Err(self.advise(span, message, "a key that both declare has the same reducer in both"));
            }
        }
        Ok(child)
    }

    /// Keeps only the keys that are also in `crossing`, which is the `input` or the `output` of `child`.
    pub(super) fn narrow(&self, keys: &mut KeySet, child: &Graph, crossing: &KeySet) {
        for (index, name) in self.keys.keys().enumerate() {
            keys.members.set(index, keys.members[index] && child.has_key(crossing, name));
        }
        keys.stated = true;
    }
}
