//! The public handle on one graph. Each method here is a few lines over the module that does the work.

use std::borrow::Borrow;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use osier_graph::{Digest, Failure, Graph, Json};
use osier_plugin::Upload;
use osier_sandbox::InstanceLoad;
use osier_sandbox::resources::MemoryBound;
use osier_store::Store;

use crate::blocking::off_worker;
use crate::engine::LazyStore;
use crate::plugins::PluginRegistry;
use crate::thread::{self, HeadCache, Threads};
use crate::{
    Call, Engine, Error, GraphSource, Options, Pruned, Replayed, Resume, Run, ThreadState, Update, Version, run,
    standalone,
};

/// One graph, with its plugins and its threads. Clones share them, and may run different threads at once.
#[derive(Clone)]
pub struct Runtime {
    source: Arc<GraphSource>,
    graph: Arc<Graph>,
    shared: Arc<dyn Borrow<OpenGraph> + Send + Sync>,
}

/// What all handles on one graph share.
///
/// A [`Runtime`] holds this as a trait object, and its async methods box their futures. That hides the sandbox's
/// types from a caller's futures. Otherwise rustc walks all of wasmtime to prove each one `Send`, at about half a
/// second for every async function that holds a `Runtime`.
struct OpenGraph {
    store: Arc<LazyStore>,
    plugins: Arc<PluginRegistry>,
    heads: Arc<HeadCache>,
}

impl Runtime {
    /// Reads and checks a graph, on an [`Engine`] of its own, as [`Engine::open`] does.
    ///
    /// `graph` is a graph file, a folder with a `graph.toml`, or any other [`GraphSource`].
    pub fn open(graph: impl Into<GraphSource>) -> Result<Self, Error> {
        Self::open_with(graph, Options::default())
    }

    pub fn open_with(graph: impl Into<GraphSource>, options: Options) -> Result<Self, Error> {
        Engine::new(options).open(graph)
    }

    pub(crate) fn new(source: GraphSource, store: Arc<LazyStore>, plugins: Arc<PluginRegistry>) -> Self {
        let graph = plugins.latest().graph.clone();
        Self { source: Arc::new(source), graph, shared: Arc::new(OpenGraph { store, plugins, heads: Arc::default() }) }
    }

    /// The graph as it was when [`Runtime::open`] or [`Runtime::reload`] returned this handle.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// A handle whose [`Runtime::graph`] is the version that new runs use.
    #[must_use]
    pub fn latest(&self) -> Self {
        Self { graph: self.plugins().latest().graph.clone(), ..self.clone() }
    }

    /// The bound on the process's memory, and how near it is. All the graphs of an engine share it.
    pub fn memory_bound(&self) -> Result<&MemoryBound, Failure> {
        Ok(self.plugins().loader.sandbox()?.memory())
    }

    /// How the instances of this graph's engine are used.
    pub fn instance_load(&self) -> Result<InstanceLoad, Failure> {
        Ok(self.plugins().loader.sandbox()?.instance_load())
    }

    /// Builds, compiles and checks every plugin. The first run does this if nothing has before.
    pub async fn build(&self) -> Result<(), Error> {
        self.plugins().build_all().boxed().await
    }

    /// Writes each plugin as a component, and a graph file that names them, to `folder`. Returns that file.
    pub async fn write_standalone(&self, folder: &Path) -> Result<PathBuf, Error> {
        self.build().await?;
        Ok(standalone::write(self.plugins(), folder)?)
    }

    /// Runs the graph until it is done, pauses or fails. What is returned is on disk.
    pub async fn run(&self, request: Run) -> Result<ThreadState, Error> {
        async { Ok(run::execute(thread::prepare_run(self, request).await?).await?) }.boxed().await
    }

    /// Runs what is unfinished, until the thread is done, pauses or fails. Nothing recorded happens again.
    pub async fn resume(&self, request: Resume) -> Result<ThreadState, Error> {
        async { Ok(run::execute(thread::prepare_resume(self, request).await?).await?) }.boxed().await
    }

    /// Folds a delta into a thread's state, through the reducers. Nothing runs until the thread is resumed.
    pub async fn update(&self, request: Update) -> Result<ThreadState, Error> {
        self.plugins().build_reducers().boxed().await?;
        Ok(thread::update(self.threads_view(), request).boxed().await?)
    }

    /// Gives a new thread its starting values and runs nothing, so that it can be edited before its first run.
    pub async fn prepare(&self, thread: &str) -> Result<(), Error> {
        Ok(async { thread::create(&self.threads_view(), thread).await }.boxed().await?)
    }

    /// Runs one task, with its grants, limits and checks, and returns its delta.
    ///
    /// Its outside calls are real. Its journal and memory go to a store that is thrown away.
    pub async fn call(&self, request: Call) -> Result<Json, Error> {
        run::call(self.plugins(), request).boxed().await
    }

    /// Keeps the last `keep` checkpoints of each branch of each thread, with all that resuming needs,
    /// and gives the rest of the space back.
    pub async fn prune(&self, keep: usize) -> Result<Pruned, Error> {
        Ok(async { thread::prune(&self.threads_view(), keep).await }.boxed().await?)
    }

    /// As [`Runtime::prune`] for one thread, but keeps the space for later writes. Returns how many checkpoints went.
    pub async fn prune_thread(&self, thread: &str, keep: NonZeroUsize) -> Result<usize, Error> {
        Ok(async { thread::prune_thread(&self.threads_view(), thread.to_owned(), keep.get()).await }.boxed().await?)
    }

    /// Removes a thread with all of its history, and gives the space back.
    pub async fn delete(&self, thread: &str) -> Result<(), Error> {
        Ok(async { thread::delete(&self.threads_view(), thread).await }.boxed().await?)
    }

    /// Removes the threads that are done and have not changed for `age`, and returns how many.
    pub async fn delete_older_than(&self, age: Duration) -> Result<usize, Error> {
        Ok(async { thread::delete_older_than(&self.threads_view(), age).await }.boxed().await?)
    }

    /// Reads the graph and builds its plugins again. If that fails, nothing changes.
    ///
    /// Runs under way keep their edges. They take up new code at their next task, and a changed graph at their next
    /// step. Every handle on this graph uses the new version from now on; the one returned also shows it in
    /// [`Runtime::graph`].
    pub async fn reload(&self) -> Result<Runtime, Error> {
        self.reload_from(GraphSource::clone(&self.source)).await
    }

    /// As [`Runtime::reload`], from another source. The graph must keep its name.
    pub async fn reload_from(&self, source: impl Into<GraphSource>) -> Result<Runtime, Error> {
        let source = source.into();
        let loader = self.plugins().loader.clone();
        let loaded = source.clone();
        let graph = off_worker(move || Ok(loaded.load(&loader))).await??;
        self.plugins().reload(graph).boxed().await?;
        Ok(Self { source: Arc::new(source), graph: self.plugins().latest().graph.clone(), ..self.clone() })
    }

    /// Runs `node`'s tasks on `upload` from the next one on, after a restart too. That is a component's bytes, or a
    /// [`Script`](crate::Script).
    ///
    /// A subgraph's node is named as `subgraph/node`. [`WHOLE_GRAPH`](crate::WHOLE_GRAPH) names the plugin of a graph
    /// with `from`, which is swapped together with the graph that it describes.
    pub async fn swap(&self, node: &str, upload: impl Into<Upload<'_>>) -> Result<Version, Error> {
        let upload = upload.into();
        self.build().await?;
        Ok(self.plugins().swap(node, upload).boxed().await?)
    }

    /// The graph file's plugin for `node`, and then each upload, oldest first.
    pub async fn versions(&self, node: &str) -> Result<Vec<Version>, Error> {
        self.build().await?;
        Ok(self.plugins().versions(node)?)
    }

    /// Goes back to the version `to` or, without one, to the one before the active one.
    pub async fn roll_back(&self, node: &str, to: Option<Digest>) -> Result<Version, Error> {
        self.build().await?;
        Ok(self.plugins().roll_back(node, to).boxed().await?)
    }

    /// Stops all use of a plugin. Its nodes go back a version, and paused tasks go on with the code that then serves.
    pub async fn revoke(&self, digest: Digest) -> Result<(), Error> {
        self.build().await?;
        Ok(self.plugins().revoke(digest).boxed().await?)
    }

    /// Brings the swaps that other processes have made to the runs under way. A run that starts does this itself.
    pub async fn refresh_swaps(&self) -> Result<(), Failure> {
        let swaps = self.plugins().stored_swaps()?;
        self.plugins().catch_up(&swaps).boxed().await
    }

    /// Replays up to `limit` of `node`'s latest tasks on `upload`, from their journals.
    pub async fn dry_run(
        &self,
        node: &str,
        upload: impl Into<Upload<'_>>,
        limit: usize,
    ) -> Result<Vec<Replayed>, Error> {
        let upload = upload.into();
        self.build().await?;
        Ok(async { run::dry_run(&self.threads_view(), node, upload, limit).await }.boxed().await?)
    }

    /// The graph's threads, as the latest version of the graph sees them.
    pub(crate) fn threads_view(&self) -> Threads {
        Threads {
            version: self.plugins().latest(),
            store: self.shared().store.clone(),
            plugins: self.plugins().clone(),
            heads: self.shared().heads.clone(),
        }
    }

    fn plugins(&self) -> &Arc<PluginRegistry> {
        &self.shared().plugins
    }

    fn shared(&self) -> &OpenGraph {
        (*self.shared).borrow()
    }

    pub(crate) fn store(&self) -> Result<&Store, Failure> {
        self.shared().store.get()
    }
}
