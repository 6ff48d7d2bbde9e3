//! A graph's plugins: built, compiled, and checked against what the graph file asks of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use osier_graph::{Blob, Code, Digest, Failure, FailureKind, Function, Graph, Json, Name, Source, suggest};
use osier_plugin::Builder;
use osier_sandbox::{Plugin, Sandbox};
use osier_store::{Store, StoredCode, Swaps};
use parking_lot::{Mutex, RwLock};

use crate::{Error, Options};

/// A sandbox reserves address space for its whole pool and bounds all guest memory, so graphs share one.
static SANDBOXES: LazyLock<Mutex<HashMap<SandboxKey, Sandbox>>> = LazyLock::new(Mutex::default);
type SandboxKey = (PathBuf, Option<PathBuf>);

pub(crate) struct Plugins {
    graph: Arc<Graph>,
    pub options: Options,
    tools: OnceLock<Result<(Builder, Sandbox), Failure>>,
    /// Looked up for each task, so a plugin that is put here takes effect at the next one.
    serving: RwLock<Serving>,
}

#[derive(Clone, Default)]
struct Serving {
    by_source: foldhash::HashMap<Source, Plugin>,
    origins: HashMap<Source, Digest>,
    /// By node, after the subgraphs around it.
    swapped: HashMap<String, Plugin>,
    /// What `swapped` was loaded from.
    swaps: Swaps,
}

impl Serving {
    fn named_by(&self, function: &Function) -> Result<&Plugin, Failure> {
        self.by_source.get(&function.source).ok_or_else(|| FailureKind::Graph.because("its plugin has not been built"))
    }

    /// The `swapped` plugin or else the function's own, unless it is revoked.
    fn unrevoked(&self, swapped: Option<&Plugin>, function: &Function) -> Result<Plugin, Failure> {
        let plugin = swapped.map_or_else(|| self.named_by(function), Ok)?;
        if self.swaps.revoked.contains(&plugin.digest()) {
            return Err(
                FailureKind::Denied.because(format!("its plugin {} is revoked; change or swap it", plugin.digest()))
            );
        }
        Ok(plugin.clone())
    }
}

impl Plugins {
    pub fn new(graph: Arc<Graph>, options: Options) -> Self {
        Self { graph, options, tools: OnceLock::new(), serving: RwLock::default() }
    }

    pub async fn load_all(&self) -> Result<(), Error> {
        self.graph.check_files()?;
        self.load_each(|graph| graph.functions().collect()).await
    }

    /// Loads what editing state needs, so that a thread can be mended while one of its nodes does not build.
    pub async fn load_reducers(&self) -> Result<(), Error> {
        self.load_each(|graph| graph.keys.values().filter_map(|key| key.custom.as_ref()).collect()).await
    }

    async fn load_each(&self, functions: fn(&Graph) -> Vec<&Function>) -> Result<(), Error> {
        for graph in self.graph.with_subgraphs() {
            for function in functions(graph) {
                self.load(graph, function).await?;
            }
        }
        Ok(())
    }

    pub async fn load(&self, graph: &Graph, function: &Function) -> Result<(), Error> {
        let at_its_line = |message, help| graph.error_at(function.span.clone(), message, help);
        if self.get(function).is_err() {
            let (builder, sandbox) = self.tools()?;
            let refused = |failure: Failure| at_its_line(failure.message, None);
            let code = builder.build(&function.source, self.graph.folder()).await.map_err(refused)?;
            let (origin, plugin) =
                (builder.origin(&function.source, &code), sandbox.load(&code).await.map_err(refused)?);
            let serving = &mut *self.serving.write();
            serving.origins.insert(function.source.clone(), origin);
            serving.by_source.insert(function.source.clone(), plugin);
        }
        let checked = check_function(&self.get(function)?, &function.name);
        Ok(checked.map_err(|(problem, advice)| at_its_line(problem, Some(advice)))?)
    }

    /// Loads code that the store keeps, from the cache if that still has it.
    pub async fn load_stored(&self, store: &Store, code: &StoredCode) -> Result<Plugin, Failure> {
        let (builder, sandbox) = self.tools()?;
        let blob = |digest| -> Result<Blob, Failure> {
            builder.cached(digest).map_or_else(|| builder.adopt(&store.read(|reader| reader.file(digest))?), Ok)
        };
        sandbox.load(&Code { component: blob(code.component)?, script: code.script.map(blob).transpose()? }).await
    }

    /// The plugin that the graph file names.
    pub fn get(&self, function: &Function) -> Result<Plugin, Failure> {
        self.serving.read().named_by(function).cloned()
    }

    /// See [`Builder::origin`].
    pub fn origin(&self, function: &Function) -> Option<Digest> {
        self.serving.read().origins.get(&function.source).copied()
    }

    /// The plugin that a new task of `node` runs on.
    pub fn serving(&self, path: &[Name], node: &str, function: &Function) -> Result<Plugin, Failure> {
        let serving = self.serving.read();
        let place = || Vec::from_iter(path.iter().map(|name| &**name).chain([node])).join("/");
        let swapped = if serving.swapped.is_empty() { None } else { serving.swapped.get(&place()) };
        serving.unrevoked(swapped, function)
    }

    pub fn is_revoked(&self, digest: Digest) -> bool {
        self.serving.read().swaps.revoked.contains(&digest)
    }

    pub fn has_swaps(&self, swaps: &Swaps) -> bool {
        self.serving.read().swaps == *swaps
    }

    pub fn set_swaps(&self, swapped: HashMap<String, Plugin>, swaps: Swaps) {
        let serving = &mut *self.serving.write();
        (serving.swapped, serving.swaps) = (swapped, swaps);
    }

    pub fn take_from(&self, other: &Self) {
        *self.serving.write() = other.serving.read().clone();
    }

    pub fn reduce(&self, function: &Function, current: Option<&Json>, write: &Json) -> Result<Json, Failure> {
        let plugin = self.serving.read().unrevoked(None, function)?;
        self.tools()?.1.reduce(&plugin, &function.name, current, write)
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

/// Fails, with the problem and some advice, if the plugin says that it has no such function.
pub(crate) fn check_function(plugin: &Plugin, function: &str) -> Result<(), (String, String)> {
    let Some(known) = plugin.functions() else { return Ok(()) };
    let names = || known.iter().map(String::as_str);
    let problem = match function {
        _ if names().any(|known| known == function) => return Ok(()),
        "" if known.len() == 1 || names().any(|name| name == "default") => return Ok(()),
        "" => "this plugin does not have exactly one function, so name one after a `#`".to_owned(),
        _ => format!("this plugin has no function `{function}`"),
    };
    let none = "it has none: JavaScript needs `export`, Python a `def` at the top level, and Rust `export!`";
    Err((problem, if known.is_empty() { none.to_owned() } else { suggest(function, names()) }))
}
