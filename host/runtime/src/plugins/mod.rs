//! Which plugin each node of a graph runs on.
//!
//! A graph has one [`PluginRegistry`], whatever its version. Every task looks its plugin up there as it starts, so a
//! reload, a swap or a revocation reaches all runs at their next task, also those inside a subgraph or on an older
//! version of the graph. New code is built, compiled and checked before the registry points at it, so a bad change
//! leaves the old code serving.

mod loader;
mod swaps;
mod withheld;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use loader::PluginLoader;
use loader::{BuiltPlugin, check_function};
use osier_graph::{ByName, Digest, Failure, FailureKind, Function, Graph, Json, Name, Source, Tenant};
use osier_sandbox::Plugin;
use osier_store::Swaps;
use parking_lot::RwLock;
pub use swaps::{Version, WHOLE_GRAPH};
use tokio::sync::{Mutex, OnceCell};
pub use withheld::WithheldFiles;

use crate::Error;
use crate::engine::LazyStore;
use crate::graph_version::GraphVersion;

pub(crate) struct PluginRegistry {
    graph_name: String,
    pub loader: Arc<PluginLoader>,
    store: Arc<LazyStore>,
    serving: RwLock<Serving>,
    /// The number of the latest version, which every step reads without taking a lock.
    latest_number: AtomicU64,
    is_built: OnceCell<()>,
    /// Held from the start of a build until it is published, so that an older build never replaces a newer one.
    building: Mutex<()>,
    /// Held while the stored swaps are read or changed and then published, for the same reason. It is separate from
    /// `building` so that a revocation does not wait for a slow build.
    publishing: Mutex<()>,
}

/// All that tasks look up. It is changed in one step, so no task sees half of a reload.
struct Serving {
    latest: Arc<GraphVersion>,
    /// The graph as its files have it. `latest` differs from it only while the whole graph is swapped.
    from_files: Arc<Graph>,
    /// A function that the graph no longer names keeps its last build, for the runs on older versions.
    builds: Builds,
    /// The active uploads, by node path.
    uploads: HashMap<String, ActiveUpload>,
    /// The stored swaps that `uploads` was loaded from.
    swaps: Swaps,
}

/// By source and then by function name.
type Builds = foldhash::HashMap<Source, ByName<BuiltPlugin>>;

struct ActiveUpload {
    plugin: Plugin,
    /// The origin of the build that it replaced. It serves only while the node's own build has that origin.
    replaces: Digest,
}

/// Which functions of a graph to build.
type FunctionFilter<'a> = &'a (dyn Fn(&Graph, &Function) -> bool + Sync);

impl PluginRegistry {
    pub fn new(graph: Arc<Graph>, loader: Arc<PluginLoader>, store: Arc<LazyStore>) -> Self {
        Self {
            graph_name: graph.name.clone(),
            loader,
            store,
            serving: RwLock::new(Serving {
                from_files: graph.clone(),
                latest: Arc::new(GraphVersion::new(0, graph)),
                builds: Builds::default(),
                uploads: HashMap::new(),
                swaps: Swaps::default(),
            }),
            latest_number: AtomicU64::new(0),
            is_built: OnceCell::new(),
            building: Mutex::new(()),
            publishing: Mutex::new(()),
        }
    }

    pub fn tenant(&self, user: Option<Name>) -> Tenant {
        Tenant { graph: self.graph_name.as_str().into(), user }
    }

    pub fn latest(&self) -> Arc<GraphVersion> {
        self.serving.read().latest.clone()
    }

    pub fn latest_number(&self) -> u64 {
        self.latest_number.load(Ordering::Acquire)
    }

    /// Builds every plugin of the graph, unless that has been done.
    pub async fn build_all(&self) -> Result<(), Error> {
        let build = async || {
            self.check(&self.latest().graph)?;
            self.build_missing(&|_, _| true).await
        };
        self.is_built.get_or_try_init(build).await.copied()
    }

    /// Builds only what editing state needs, so that a thread can be mended while one of its nodes does not build.
    pub async fn build_reducers(&self) -> Result<(), Error> {
        let is_reducer = |graph: &Graph, function: &Function| {
            // A described graph's plugin has its routers too.
            function.graph.is_some()
                || graph.keys.values().flat_map(|key| &key.custom).any(|reducer| std::ptr::eq(reducer, function))
        };
        self.build_missing(&is_reducer).await
    }

    /// Builds the wanted functions that have no build yet.
    pub async fn build_missing(&self, is_wanted: FunctionFilter<'_>) -> Result<(), Error> {
        if self.is_built.initialized() {
            return Ok(());
        }
        let _building = self.building.lock().await;
        let is_missing = |graph: &Graph, function: &Function| {
            is_wanted(graph, function) && self.serving.read().build_of(function).is_err()
        };
        let builds = self.build(&self.latest().graph, &is_missing).await?;
        if !builds.is_empty() {
            let _publishing = self.publishing.lock().await;
            self.publish(builds, None, None).await?;
        }
        Ok(())
    }

    /// Builds every plugin of `graph` afresh and, if it differs from the latest version, makes it the next one.
    pub async fn reload(&self, graph: Arc<Graph>) -> Result<(), Error> {
        if graph.name != self.graph_name {
            let name = &self.graph_name;
            let problem =
                format!("the graph `{name}` cannot change its name while it runs, since its threads go by it");
            return Err(FailureKind::Graph.because(problem).into());
        }
        self.check(&graph)?;
        let _building = self.building.lock().await;
        let builds = self.build(&graph, &|_, _| true).await?;
        let _publishing = self.publishing.lock().await;
        let replaced = self.serving.read().from_files.clone();
        self.publish(builds, Some(graph.clone()), None).await?;
        self.loader.mcp.close_replaced(&replaced, &graph);
        Ok(())
    }

    /// The plugin that a new task of `node` runs on. `path` is the subgraph nodes around it.
    pub fn for_task(&self, path: &[Name], node: &str, function: &Function) -> Result<Plugin, Failure> {
        let serving = self.serving.read();
        let build = serving.build_of(function)?;
        if !serving.uploads.is_empty()
            && let Some(upload) = serving.uploads.get(&node_path(path, node))
            && upload.replaces == build.origin
        {
            return serving.unless_revoked(&upload.plugin);
        }
        serving.own_plugin(function, build)
    }

    /// The plugin that the graph file names, whatever has been swapped in for it.
    pub fn build_of(&self, function: &Function) -> Result<BuiltPlugin, Failure> {
        self.serving.read().build_of(function).cloned()
    }

    pub fn is_revoked(&self, digest: Digest) -> bool {
        self.serving.read().swaps.revoked.contains(&digest)
    }

    /// Calls custom reducers, in the form that the graph's rules take them.
    pub fn reducers(&self) -> impl Fn(&Function, Option<&Json>, &Json) -> Result<Json, Failure> + Sync {
        |function, current, write| {
            let plugin = {
                let serving = self.serving.read();
                serving.own_plugin(function, serving.build_of(function)?)?
            };
            self.loader.sandbox()?.reduce(&plugin, &function.name, current, write)
        }
    }

    /// Checks what a graph file cannot show alone: that its files exist, and that its capabilities are registered.
    fn check(&self, top: &Graph) -> Result<(), Error> {
        top.check_files()?;
        for graph in top.with_subgraphs() {
            for node in graph.nodes.values().filter(|node| !node.grants.capabilities.is_empty()) {
                let checked = self.loader.sandbox()?.capabilities().check_grants(&node.grants);
                checked.map_err(|failure| failure.at(&node.name))?;
            }
        }
        Ok(())
    }

    /// Builds and checks the wanted functions of `top` and its subgraphs. Each source is built once.
    async fn build(&self, top: &Graph, is_wanted: FunctionFilter<'_>) -> Result<Builds, Error> {
        let mut builds = Builds::default();
        for graph in top.with_subgraphs() {
            for function in graph.functions() {
                if !is_wanted(graph, function) {
                    continue;
                }
                let error_at_line = |message, help| graph.error_at(function.span.clone(), message, help);
                let of_source = builds.entry(function.source.clone()).or_default();
                let built = match of_source.first() {
                    Some((_, built)) => built.clone(),
                    None => {
                        // These failures are not the source's, so they do not point at its line.
                        self.loader.builder()?;
                        self.loader.sandbox()?;
                        let built = self.loader.build(&function.source, &function.top_level, top).await;
                        built.map_err(|failure| error_at_line(failure.message, None))?
                    }
                };
                let plugin = self.loader.sandbox()?.in_environment(&built.plugin, &function.top_level).await;
                let plugin = plugin.map_err(|failure| error_at_line(failure.message, None))?;
                check_function(&plugin, function)
                    .map_err(|missing| error_at_line(missing.problem, Some(missing.advice)))?;
                of_source.entry(function.build_name().clone()).or_insert(BuiltPlugin { plugin, ..built });
            }
        }
        Ok(builds)
    }

    /// Starts serving `builds` and the `reloaded` graph, together with the swaps that the store now has.
    ///
    /// The caller holds `publishing`. `upload` is a plugin that it has already loaded.
    async fn publish(
        &self,
        builds: Builds,
        reloaded: Option<Arc<Graph>>,
        upload: Option<&Plugin>,
    ) -> Result<(), Failure> {
        let swaps = self.stored_swaps()?;
        // A revocation must hold even if an upload then fails to load.
        self.serving.write().swaps.revoked.clone_from(&swaps.revoked);
        let from_files = reloaded.unwrap_or_else(|| self.serving.read().from_files.clone());
        let uploads = self.load_active_uploads(&from_files, &swaps, &builds, upload).await?;
        let graph = self.graph_to_serve(&from_files, &uploads, &builds).await?;
        let mut serving = self.serving.write();
        for (source, functions) in builds {
            serving.builds.entry(source).or_default().extend(functions);
        }
        serving.uploads = uploads;
        serving.swaps = swaps;
        serving.from_files = from_files;
        if graph.differs_from(&serving.latest.graph) {
            let version = GraphVersion::new(serving.latest.number + 1, graph);
            self.latest_number.store(version.number, Ordering::Release);
            serving.latest = Arc::new(version);
        }
        Ok(())
    }
}

impl Serving {
    fn build_of(&self, function: &Function) -> Result<&BuiltPlugin, Failure> {
        let build = self.builds.get(&function.source).and_then(|functions| functions.get(function.build_name()));
        build.ok_or_else(|| FailureKind::Graph.because("its plugin has not been built"))
    }

    /// The plugin of `build`, unless `function` is of a described graph that has been swapped whole.
    fn own_plugin(&self, function: &Function, build: &BuiltPlugin) -> Result<Plugin, Failure> {
        match function.graph.as_ref().and_then(|_| self.uploads.get(WHOLE_GRAPH)) {
            Some(upload) if upload.replaces == build.origin => self.unless_revoked(&upload.plugin),
            _ => self.unless_revoked(&build.plugin),
        }
    }

    fn unless_revoked(&self, plugin: &Plugin) -> Result<Plugin, Failure> {
        let digest = plugin.digest();
        if self.swaps.revoked.contains(&digest) {
            return Err(FailureKind::Denied.because(format!("its plugin {digest} is revoked; change or swap it")));
        }
        Ok(plugin.clone())
    }
}

/// How a node is named from outside its graph: `subgraph/node`.
pub(crate) fn node_path(subgraphs: &[Name], node: &str) -> String {
    let mut path = String::new();
    for subgraph in subgraphs {
        path.push_str(subgraph);
        path.push('/');
    }
    path + node
}
