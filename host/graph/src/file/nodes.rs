//! Checking a `[nodes.*]` table.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::forms::{Form, Spanned};
use super::syntax::{self, Text, listed};
use super::{Checker, GraphError};
use crate::code::{Language, Runner};
use crate::route::Edges;
use crate::{Body, Cache, Function, Json, Limits, Node, Retry, Source};

impl Checker<'_, '_> {
    pub(super) fn node(&mut self, name: &Text, node: syntax::Node) -> Result<Node, GraphError> {
        if self.describer.is_none() && (node.graph.is_some() || node.router.is_some()) {
            let help = "name another graph file in `run`, or choose with `route` or `goto`";
            return Err(self.advise(name.span(), "only a plugin's description can have `graph` or `router`", help));
        }
        let limits = self.limits(node.limits.as_ref().map(|limits| *limits.get_ref()));
        let subgraph = self.subgraph_path(&node.run).map(|path| self.subgraph(&path, name, &node)).transpose()?;
        let allow = node.allow.map(Spanned::into_inner).unwrap_or_default();
        let mut reads = self.key_set(node.reads)?;
        let mut writes = self.key_set(node.writes)?;
        let states_its_keys = reads.stated && writes.stated;
        let (body, grants) = if let Some(child) = subgraph {
            self.narrow(&mut reads, &child, &child.input);
            self.narrow(&mut writes, &child, &child.output);
            (Body::Subgraph(child), self.grants(allow, node.env, false)?)
        } else if let Some(nested) = node.graph {
            let grants = self.grants(allow, node.env, false)?;
            let child = self.nested_subgraph(name, *nested, &grants, limits)?;
            self.narrow(&mut reads, &child, &child.input);
            (Body::Subgraph(child), grants)
        } else {
            let function = self.function_with_trust(&node.run, node.trusted.as_ref())?;
            let grants = self.grants(allow, node.env, function.trusted)?;
            (Body::Plugin(function), grants)
        };

        let code = match &body {
            Body::Plugin(function) => Some(function),
            Body::Subgraph(child) => child.from.as_ref(),
        };
        if code.is_some_and(|code| !code.trusted) && self.describer.is_none() && !states_its_keys {
            let what = if node.trusted.is_some() { "untrusted" } else { "a prebuilt component" };
            let message = format!("node `{}` is {what}, so it must state `reads` and `writes`", name.get_ref());
            return Err(self.advise(node.run.span(), message, "list the keys that it needs; either list may be empty"));
        }
        let cache = node.cache.as_ref().and_then(|cache| match cache.get_ref() {
            Form::Flag(on) => on.then_some(Cache { ttl: None }),
            Form::Table(cache) => Some(Cache { ttl: cache.ttl.map(|ttl| ttl.0) }),
            Form::Text(never) | Form::List(never) => match *never {},
        });

        let edges = match (node.next, node.route) {
            (Some(next), Some(_)) => return Err(self.error(next.span(), "a node has `next` or `route`, not both")),
            (Some(next), None) => self.next(listed(next))?,
            (None, Some(route)) => self.route(route)?,
            (None, None) => Edges::default(),
        };
        let (anywhere, goto): (Vec<_>, Vec<_>) =
            node.goto.map(listed).unwrap_or_default().into_iter().partition(|name| self.means_any_node(name));
        let wait_for = node.wait_for.unwrap_or_default().into_iter().filter(|list| !list.is_empty());
        let wait_for = wait_for.map(|list| list.iter().map(|name| self.node_id(name)).collect());
        let retry = node.retry.as_ref();
        Ok(Node {
            name: self.name(name, "node")?,
            body,
            reads,
            writes,
            edges,
            router: node.router.map(|router| self.function(&router)).transpose()?,
            goto: self.destinations(goto)?,
            goes_anywhere: !anywhere.is_empty(),
            wait_for: wait_for.collect::<Result<_, _>>()?,
            awaited_by: Vec::new(),
            defer: node.defer,
            on_error: node.on_error.map(|handler| self.node_id(&handler)).transpose()?,
            tool: None,
            code: None,
            calls: Vec::new(),
            writes_through_calls: FixedBitSet::new(),
            tools: Vec::new(),
            pause: node.pause,
            retry: Retry {
                attempts: retry.map_or(1, |retry| retry.attempts.get()),
                backoff: retry.and_then(|retry| retry.backoff).map_or(Duration::from_millis(200), |time| time.0),
                max_backoff: retry.and_then(|retry| retry.max_backoff).map_or(Duration::from_secs(30), |time| time.0),
            },
            cache,
            config: node.config.map_or_else(Json::empty_object, |config| config.into_inner().0.into()),
            grants: Arc::new(grants),
            limits,
            renamed_from: node.renamed_from.map(|old| old.into_inner().into()),
            join: node.join,
            run: node.run.into_inner(),
        })
    }

    /// The graph's defaults, with each limit that is `given` in place of its own.
    pub(super) fn limits(&self, given: Option<syntax::Limits>) -> Limits {
        let defaults = self.default_limits;
        given.map_or(defaults, |given| Limits {
            memory: given.memory.map_or(defaults.memory, |size| size.0),
            cpu: given.cpu.map_or(defaults.cpu, |time| time.0),
            timeout: given.timeout.map_or(defaults.timeout, |time| time.0),
        })
    }

    pub(super) fn function(&self, run: &Text) -> Result<Function, GraphError> {
        if let Some(describer) = &self.describer {
            let Some(name) = run.get_ref().strip_prefix('#') else {
                let message = format!("the plugin's description names the code `{:.100}`", run.get_ref());
                return Err(self.advise(run.span(), message, "it can name only its own functions, as `#name`"));
            };
            return Ok(Function { name: name.into(), ..describer.from.clone() });
        }
        let found = |source: Source, name: &str| {
            Ok(Function {
                trusted: source.can_be_trusted(),
                source,
                name: name.into(),
                graph: None,
                span: run.span(),
                top_level: Arc::default(),
                missing: None,
            })
        };
        if let Some(name) = run.get_ref().strip_prefix("std:") {
            return match Language::of(run.get_ref()) {
                Some(language) => {
                    found(Source::Runner(Runner { language, packages: Vec::new() }), language.node_name())
                }
                None => found(Source::Std, name),
            };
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
        super::beside(self.path, place)
    }
}
