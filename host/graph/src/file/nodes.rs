//! Checking a `[nodes.*]` table.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::forms::{Form, Spanned};
use super::syntax::{self, Text, listed};
use super::{Checker, GraphError};
use crate::route::Edges;
use crate::{Body, Cache, Function, Json, Limits, Node, Retry, Source};

impl Checker<'_, '_> {
    pub(super) fn node(&mut self, name: &Text, node: syntax::Node) -> Result<Node, GraphError> {
        let subgraph = self.subgraph_path(&node.run).map(|path| self.subgraph(&path, &node)).transpose()?;
        let mut reads = self.key_set(node.reads)?;
        let mut writes = self.key_set(node.writes)?;
        let cache = node.cache.as_ref().and_then(|cache| match cache.get_ref() {
            Form::Flag(on) => on.then_some(Cache { ttl: None }),
            Form::Table(cache) => Some(Cache { ttl: cache.ttl.map(|ttl| ttl.0) }),
            Form::Text(never) | Form::List(never) => match *never {},
        });
        let body = match subgraph {
            None => Body::Plugin(self.function(&node.run)?),
            Some(child) => {
                self.narrow(&mut reads, &child, &child.input);
                self.narrow(&mut writes, &child, &child.output);
                Body::Subgraph(child)
            }
        };
        let trusted = matches!(&body, Body::Plugin(function) if function.source.is_trusted());
        if matches!(body, Body::Plugin(_)) && !trusted && !(reads.stated && writes.stated) {
            let message =
                format!("node `{}` is a prebuilt component, so it must state `reads` and `writes`", name.get_ref());
            return Err(self.advise(node.run.span(), message, "list the keys that it needs; either list may be empty"));
        }
        let edges = match (node.next, node.route) {
            (Some(next), Some(_)) => return Err(self.error(next.span(), "a node has `next` or `route`, not both")),
            (Some(next), None) => self.next(listed(next))?,
            (None, Some(route)) => self.route(route)?,
            (None, None) => Edges::default(),
        };
        let limits = node.limits.map(Spanned::into_inner).map_or_else(Limits::default, |given| Limits {
            memory: given.memory.map_or(Limits::default().memory, |size| size.0),
            cpu: given.cpu.map_or(Limits::default().cpu, |time| time.0),
            timeout: given.timeout.map_or(Limits::default().timeout, |time| time.0),
        });
        let retry = node.retry.as_ref();
        Ok(Node {
            name: self.name(name, "node")?,
            body,
            reads,
            writes,
            edges,
            goto: self.destinations(node.goto.map(listed).unwrap_or_default())?,
            on_error: node.on_error.map(|handler| self.node_id(&handler)).transpose()?,
            tool: None,
            pause: node.pause,
            retry: Retry {
                attempts: retry.map_or(1, |retry| retry.attempts.get()),
                backoff: retry.and_then(|retry| retry.backoff).map_or(Duration::from_millis(200), |time| time.0),
                max_backoff: retry.and_then(|retry| retry.max_backoff).map_or(Duration::from_secs(30), |time| time.0),
            },
            cache,
            config: node.config.map_or_else(Json::empty_object, |config| config.into_inner().0.into()),
            grants: Arc::new(self.grants(
                node.allow.map(Spanned::into_inner).unwrap_or_default(),
                node.env,
                trusted,
            )?),
            limits,
            renamed_from: node.renamed_from.map(|old| old.into_inner().into()),
            join: node.join,
            run: node.run.into_inner(),
        })
    }

    pub(super) fn function(&self, run: &Text) -> Result<Function, GraphError> {
        let found = |source, name: &str| {
            Ok(Function { source, name: name.into(), span: run.span(), top_level: Arc::default(), missing: None })
        };
        if let Some(name) = run.get_ref().strip_prefix("std:") {
            return found(Source::Std, name);
        }
        let (place, name) = run.get_ref().rsplit_once('#').unwrap_or((run.get_ref(), ""));
        if let Some(reference) = place.strip_prefix("oci://") {
            return found(Source::Oci(reference.to_owned()), name);
        }
        let path = self.beside(place);
        let missing = (!self.loader.files.exists(&path)).then(|| path.clone());
        let found =
            |source, name| found(source, name).map(|function| Function { missing: missing.clone(), ..function });
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("js" | "mjs" | "ts" | "mts") => found(Source::JavaScript(path), name),
            Some("py") => found(Source::Python(path), name),
            Some("wasm") => found(Source::Component(path), name),
            _ if path.ends_with("Cargo.toml") => found(Source::Cargo(path.with_file_name("")), name),
            Some("toml") if missing.is_some() => {
                Err(self.error(run.span(), format!("`{}` does not exist", path.display())))
            }
            _ if missing.is_some() || self.loader.files.exists(&path.join("Cargo.toml")) => {
                found(Source::Cargo(path), name)
            }
            _ => {
                let help = "use a .js, .ts, .py or .wasm file, a Cargo project, a graph file, `oci://…` or `std:…`";
                Err(self.advise(run.span(), format!("`{place}` is not something that Osier can run"), help))
            }
        }
    }

    pub(super) fn beside(&self, place: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(place).components().collect()
    }
}
