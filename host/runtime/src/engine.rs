//! What several graphs can share: one sandbox and one store.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use osier_graph::{Failure, FailureKind, Graph};
use osier_sandbox::capability::Capabilities;
use osier_store::{Location, Store};
use parking_lot::Mutex;

use crate::plugins::{PluginLoader, PluginRegistry};
use crate::{Error, GraphSource, Runtime};

/// Receives a short phrase when slow work begins, such as building a plugin.
type ProgressCallback = Arc<dyn Fn(&str) + Send + Sync>;

/// The settings of an [`Engine`].
#[derive(Clone, Default)]
pub struct Options {
    /// A SQLite file's path, a `postgres://` URL or `":memory:"`, each with `.into()`. By default `.osier/osier.db`
    /// in the folder of the first graph that is opened.
    pub store: Option<Location>,
    /// Where built and compiled code is kept. By default `OSIER_CACHE_DIR`, or the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// Components are compiled in a child process, under limits of time and memory. By default that is this very
    /// executable, which needs no set-up. Name an installed `osier` here if Osier is in a shared library instead.
    pub compiler: Option<PathBuf>,
    /// The bound on the whole process's memory, in bytes. By default its container's limit, or the machine's memory.
    pub max_memory: Option<u64>,
    /// The program's own capabilities, which nodes can be granted beside the built-in ones.
    pub capabilities: Capabilities,
    pub progress: Option<ProgressCallback>,
}

/// Owns a sandbox, a store and the plugins of each graph that it opens. Clones share them.
///
/// A sandbox reserves address space for all of its instances and bounds their memory together, and one store commits
/// the writes of all its runs in groups. So a program with several graphs should open them on one engine:
///
/// ```no_run
/// use osier::{Engine, Options};
///
/// let engine = Engine::new(Options { store: Some("threads.db".into()), ..Options::default() });
/// let reviews = engine.open("examples/reviews")?;
/// let approval = engine.open("examples/approval")?;
/// # Ok::<(), osier::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    loader: Arc<PluginLoader>,
    store: Arc<LazyStore>,
    /// By graph name. A registry lasts as long as its graph has a [`Runtime`] or a run.
    registries: Arc<Mutex<HashMap<String, Weak<PluginRegistry>>>>,
}

impl Engine {
    /// The sandbox is started, and the store opened, when they are first needed.
    pub fn new(options: Options) -> Self {
        let location = options.store.clone().map_or_else(OnceLock::new, OnceLock::from);
        Self {
            loader: Arc::new(PluginLoader::new(options)),
            store: Arc::new(LazyStore { location, store: OnceLock::new(), is_served: AtomicBool::new(false) }),
            registries: Arc::default(),
        }
    }

    /// Reads and checks a graph. Nothing is built or written yet, except that this waits for the code of a graph with
    /// `from` to be built.
    ///
    /// Threads are stored under their graph's name, so two graphs that are open at once cannot have the same one.
    pub fn open(&self, source: impl Into<GraphSource>) -> Result<Runtime, Error> {
        let source = source.into();
        let graph = source.load(&self.loader)?;
        self.store.location.get_or_init(|| Location::default_in(graph.folder()));
        let registry = self.register(graph)?;
        Ok(Runtime::new(source, self.store.clone(), registry))
    }

    fn register(&self, graph: Arc<Graph>) -> Result<Arc<PluginRegistry>, Failure> {
        let mut registries = self.registries.lock();
        registries.retain(|_, registry| registry.strong_count() > 0);
        if let Some(other) = registries.get(&graph.name).and_then(Weak::upgrade) {
            return Err(FailureKind::Input.because(format!(
                "{} and {} both have the name `{}`; give each graph its own",
                other.latest().graph.path.display(),
                graph.path.display(),
                graph.name
            )));
        }
        let name = graph.name.clone();
        let registry = Arc::new(PluginRegistry::new(graph, self.loader.clone(), self.store.clone()));
        registries.insert(name, Arc::downgrade(&registry));
        Ok(registry)
    }
}

/// An engine's store, which is opened on first use so that checking or inspecting a graph does not create one.
pub(crate) struct LazyStore {
    location: OnceLock<Location>,
    store: OnceLock<Store>,
    /// Whether a server's clients see the errors, which must then not suggest the names of other threads.
    pub is_served: AtomicBool,
}

impl LazyStore {
    /// Opens the store, creating it if there is none.
    pub fn get(&self) -> Result<&Store, Failure> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = Store::open(self.location())?;
        Ok(self.store.get_or_init(|| store))
    }

    /// Opens the store only if there may already be one.
    pub fn existing(&self) -> Result<Option<&Store>, Failure> {
        if self.store.get().is_none() && self.location().is_vacant() {
            return Ok(None);
        }
        self.get().map(Some)
    }

    fn location(&self) -> &Location {
        self.location.get().expect("opening a graph sets the location")
    }
}
