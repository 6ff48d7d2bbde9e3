//! A graph's plugins: built, compiled, and checked against what the graph file asks of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use osier_graph::{Body, Failure, FailureKind, Function, Graph, Json, Source, suggest};
use osier_plugin::Builder;
use osier_sandbox::{Plugin, Sandbox};
use parking_lot::{Mutex, RwLock};
use tokio::sync::OnceCell;

use crate::{Error, Options};

/// A sandbox reserves address space for its whole pool and bounds all guest memory, so graphs share one.
static SANDBOXES: LazyLock<Mutex<HashMap<SandboxKey, Sandbox>>> = LazyLock::new(Mutex::default);
type SandboxKey = (PathBuf, Option<PathBuf>);

pub(crate) struct Plugins {
    graph: Arc<Graph>,
    options: Options,
    tools: OnceLock<Result<(Builder, Sandbox), Failure>>,
    /// Looked up for each task, so a plugin that is put here takes effect at the next one.
    loaded: RwLock<HashMap<Source, Plugin>>,
    all_loaded: OnceCell<()>,
}

impl Plugins {
    pub fn new(graph: Arc<Graph>, options: Options) -> Self {
        Self { graph, options, tools: OnceLock::new(), loaded: RwLock::default(), all_loaded: OnceCell::new() }
    }

    pub async fn load_all(&self) -> Result<(), Error> {
        self.all_loaded.get_or_try_init(|| self.load_each(|graph| graph.functions().collect())).await.copied()
    }

    /// Loads what editing state needs, so that a thread can be mended while one of its nodes does not build.
    pub async fn load_reducers(&self) -> Result<(), Error> {
        self.load_each(|graph| graph.keys.values().filter_map(|key| key.custom.as_ref()).collect()).await
    }

    async fn load_each(&self, functions: fn(&Graph) -> Vec<&Function>) -> Result<(), Error> {
        for graph in graphs_within(&self.graph) {
            for function in functions(graph) {
                self.load(graph, function).await?;
            }
        }
        Ok(())
    }

    pub async fn load(&self, graph: &Graph, function: &Function) -> Result<Plugin, Error> {
        let at_its_line = |message, help| graph.error_at(function.span.clone(), message, help);
        let plugin = match self.get(function) {
            Ok(plugin) => plugin,
            Err(_) => {
                let (builder, sandbox) = self.tools()?;
                let load = async { sandbox.load(&builder.build(&function.source, self.graph.folder()).await?).await };
                let plugin = load.await.map_err(|failure| at_its_line(failure.message, None))?;
                self.loaded.write().insert(function.source.clone(), plugin.clone());
                plugin
            }
        };
        let Some(known) = plugin.functions() else { return Ok(plugin) };
        let names = || known.iter().map(String::as_str);
        let (message, help) = match &*function.name {
            name if names().any(|known| known == name) => return Ok(plugin),
            "" if known.len() == 1 || names().any(|name| name == "default") => return Ok(plugin),
            "" => (
                "this plugin does not have exactly one function, so name one after a `#`".to_owned(),
                suggest("", names()),
            ),
            name => (format!("this plugin has no function `{name}`"), suggest(name, names())),
        };
        Err(at_its_line(message, Some(help)).into())
    }

    pub fn get(&self, function: &Function) -> Result<Plugin, Failure> {
        let plugin = self.loaded.read().get(&function.source).cloned();
        plugin.ok_or_else(|| FailureKind::Graph.because("its plugin has not been built"))
    }

    pub fn reduce(&self, function: &Function, current: Option<&Json>, write: &Json) -> Result<Json, Failure> {
        self.tools()?.1.reduce(&self.get(function)?, &function.name, current, write)
    }

    pub fn tools(&self) -> Result<&(Builder, Sandbox), Failure> {
        let start = || {
            let cache_dir = self.options.cache_dir.clone().map_or_else(osier_plugin::cache_dir, Ok)?;
            let progress = self.options.progress.clone().unwrap_or_else(|| Arc::new(|_| {}));
            let key = (cache_dir.clone(), self.options.compiler.clone());
            let mut sandboxes = SANDBOXES.lock();
            if !sandboxes.contains_key(&key) {
                let (cache_dir, compiler) = key.clone();
                sandboxes.insert(key.clone(), Sandbox::new(osier_sandbox::Options { cache_dir, compiler })?);
            }
            Ok((Builder::new(cache_dir, progress), sandboxes[&key].clone()))
        };
        self.tools.get_or_init(start).as_ref().map_err(Clone::clone)
    }
}

/// A graph and all of its subgraphs, each once.
pub(crate) fn graphs_within(graph: &Graph) -> Vec<&Graph> {
    let (mut graphs, mut visited) = (vec![graph], 0);
    while let Some(&graph) = graphs.get(visited) {
        visited += 1;
        for node in graph.nodes.values() {
            if let Body::Subgraph(child) = &node.body
                && !graphs.iter().any(|known| known.path == child.path)
            {
                graphs.push(child);
            }
        }
    }
    graphs
}
