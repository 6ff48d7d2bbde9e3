//! Opening a graph, and what its runs share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use osier_graph::{Failure, FailureKind, Files, Graph, Wiring, suggest};
use osier_store::{Location, Reader, Store, Thread};
use tokio::sync::{Mutex, OnceCell};

use crate::Error;
use crate::plugins::Plugins;
use crate::thread::Tips;

/// Receives a short phrase when slow work begins, such as building a plugin.
type Progress = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Options {
    /// A SQLite file's path or a `postgres://` URL, each with `.into()`. By default `.osier/osier.db` beside the graph file.
    pub store: Option<Location>,
    /// Where built and compiled code is kept. By default `OSIER_CACHE_DIR`, or the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// A program that calls [`compile_worker`](crate::compile_worker) when it is given the argument
    /// `compile-worker`, as `osier` does. Components then compile in it, under limits of time and memory.
    /// Without one they compile in this process, which is safe only for components that you trust.
    pub compiler: Option<PathBuf>,
    pub progress: Option<Progress>,
}

/// One graph with its plugins and its store. Clones share them, and may run different threads at once.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub graph: Arc<Graph>,
    pub plugins: Plugins,
    pub tips: Tips,
    location: Location,
    pub store: OnceLock<Store>,
    built: OnceCell<()>,
    pub wiring: OnceLock<Arc<Wiring>>,
    /// What a reload made of a changed graph file.
    pub successor: OnceLock<Runtime>,
    pub swapping: Mutex<()>,
}

impl Runtime {
    /// Reads and checks a graph file, or the `graph.toml` in a folder. Nothing is built or written yet.
    pub fn open(graph: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(graph, Options::default())
    }

    pub fn open_with(graph: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let path = graph.as_ref();
        let graph = Graph::load(&if path.is_dir() { path.join("graph.toml") } else { path.to_owned() }, &Disk)?;
        let location = options.store.clone().unwrap_or_else(|| graph.folder().join(".osier").join("osier.db").into());
        let plugins = Plugins::new(graph.clone(), options);
        let (tips, store, built, wiring, successor, swapping) = Default::default();
        Ok(Self(Arc::new(Shared { graph, plugins, tips, location, store, built, wiring, successor, swapping })))
    }

    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// Builds, compiles and checks every plugin. The first run does this if nothing has before.
    pub async fn build(&self) -> Result<(), Error> {
        let build = || async {
            self.0.plugins.load_all().await?;
            Ok(self.load_swaps(None).await?)
        };
        self.0.built.get_or_try_init(build).await.copied()
    }

    pub(crate) fn store(&self) -> Result<&Store, Failure> {
        if let Some(store) = self.0.store.get() {
            return Ok(store);
        }
        let store = Store::open(&self.0.location)?;
        Ok(self.0.store.get_or_init(|| store))
    }

    pub(crate) fn use_store(&self, store: &Store) {
        self.0.store.get_or_init(|| store.clone());
    }

    /// Whether anything was ever stored. Looking at a graph's threads must not make a store.
    pub(crate) fn has_store(&self) -> bool {
        self.0.store.get().is_some() || !self.0.location.is_vacant()
    }

    /// Runs `query` on a thread that must exist.
    pub(crate) fn read_thread<T>(
        &self,
        name: &str,
        query: impl Fn(&Reader, Thread) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let unknown = |known: &[Thread]| {
            let advice = suggest(name, known.iter().rev().map(|thread| thread.name.as_str()));
            FailureKind::Input.because(format!("the graph `{}` has no thread `{name}`; {advice}", self.graph().name))
        };
        if !self.has_store() {
            return Err(unknown(&[]));
        }
        self.store()?.read(|reader| match reader.thread(&self.graph().name, name)? {
            Some(thread) => query(reader, thread),
            None => Err(unknown(&reader.threads(&self.graph().name)?)),
        })
    }
}

pub(crate) struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<String> {
        io::read_to_string(io::Read::take(std::fs::File::open(path)?, Graph::MAX_FILE_BYTES + 1))
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }
}
