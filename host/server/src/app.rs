//! What every request shares.

use std::sync::Arc;

use indexmap::IndexMap;
use osier::catalog::{Catalog, Listed, Role, now_ms};
use osier::graph::suggest;
use osier::{CancellationToken, Error, Failure, FailureKind, Runtime};
use parking_lot::RwLock;

use crate::error::{ApiError, Result};
use crate::metrics::Metrics;
use crate::runs::{Board, Cluster, Runs};
use crate::watch::Watcher;
use crate::{Config, Notice};

pub struct App {
    pub config: Config,
    pub catalog: Catalog,
    pub runs: Box<dyn Runs>,
    /// The same as `runs`, if workers carry those out.
    pub cluster: Option<Cluster>,
    pub metrics: Metrics,
    /// Cancelled once the server takes no more runs.
    pub closing: CancellationToken,
    /// Milliseconds since 1970.
    pub started: i64,
    /// Held while a graph is reloaded or one of its plugins is changed, so that neither undoes the other.
    pub swapping: tokio::sync::Mutex<()>,
    graphs: RwLock<IndexMap<String, Runtime>>,
}

impl App {
    /// Takes the first graph's store, which all of them share, and builds their plugins.
    pub async fn open(runtimes: Vec<Runtime>, config: Config) -> Result<Arc<Self>, Error> {
        let app = Arc::new(Self::new(runtimes, config)?);
        let watcher = app.config.watch.then(|| Watcher::new(&app));
        for graph in app.graphs() {
            graph.build().await?;
        }
        watcher.into_iter().for_each(|watcher| app.keep_running(watcher.run(app.clone())));
        Ok(app)
    }

    fn new(runtimes: Vec<Runtime>, config: Config) -> Result<Self, Failure> {
        let first = runtimes.first().ok_or_else(|| FailureKind::Input.because("name a graph to serve"))?;
        let catalog = first.catalog(if config.dispatcher.is_some() { Role::Member } else { Role::Sole })?;
        let join = |dispatcher| Cluster::new(catalog.lines()?, dispatcher, config.max_runs);
        let cluster = config.dispatcher.clone().map(join).transpose()?;
        let graphs = runtimes.into_iter().map(|runtime| (runtime.graph().name.clone(), runtime)).collect();
        Ok(Self {
            runs: match &cluster {
                Some(cluster) => Box::new(cluster.clone()),
                None => Box::new(Board::new(config.max_runs)),
            },
            cluster,
            config,
            catalog,
            metrics: Metrics::new(),
            closing: CancellationToken::new(),
            started: now_ms(),
            swapping: tokio::sync::Mutex::default(),
            graphs: RwLock::new(graphs),
        })
    }

    /// Runs `chore` in the background until the process begins to stop.
    pub fn keep_running(&self, chore: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(chore));
    }

    /// Tells the operator of a failure that no client sees.
    pub fn warn(&self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            (self.config.notify)(Notice::Retrying(&failure));
        }
    }

    pub fn graphs(&self) -> Vec<Runtime> {
        self.graphs.read().values().cloned().collect()
    }

    pub fn graph(&self, name: &str) -> Result<Runtime> {
        let graphs = self.graphs.read();
        graphs.get(name).cloned().ok_or_else(|| {
            let advice = suggest(name, graphs.keys().map(String::as_str));
            ApiError::not_found(format!("no graph called `{name:.100}` is being served; {advice}"))
        })
    }

    /// Has new runs use a graph that was reloaded.
    pub fn replace(&self, runtime: Runtime) {
        self.graphs.write().insert(runtime.graph().name.clone(), runtime);
    }

    /// The thread of this name, preferring one whose graph is served.
    pub fn find_thread(&self, name: &str) -> Result<Option<Listed>> {
        let is_served = |thread: &Listed| thread.graph.as_ref().is_some_and(|it| self.graphs.read().contains_key(it));
        Ok(self.catalog.threads_named(name)?.into_iter().max_by_key(is_served))
    }

    pub fn thread(&self, name: &str) -> Result<Listed> {
        self.find_thread(name)?.ok_or_else(|| ApiError::no_thread(name))
    }

    /// The graph that holds a thread's state, if it has any yet.
    pub fn graph_of(&self, thread: &Listed) -> Result<Option<Runtime>> {
        thread.graph.as_ref().filter(|_| thread.has_begun).map(|name| self.graph(name)).transpose()
    }

    /// Does a long read where it holds up no run.
    pub async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let app = self.clone();
        tokio::task::spawn_blocking(move || read(&app)).await.map_err(ApiError::internal)?
    }
}
