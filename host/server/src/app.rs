//! What every request shares.

use std::sync::Arc;

use indexmap::IndexMap;
use osier::catalog::{Catalog, Role, now_ms};
use osier::graph::log_targets::{FAILURE_MESSAGES, OUTCOMES};
use osier::graph::suggest;
use osier::{CancellationToken, Error, Failure, FailureKind, Runtime, ThreadSummary};
use osier_runs::{EndedRun, Runs, RunsConfig};

use crate::Config;
use crate::error::{ApiError, Result};
use crate::metrics::Metrics;
use crate::readiness::Readiness;
use crate::users::Caller;
use crate::watch::Watcher;
use crate::wire::run::{LangGraphProtocol, status};

pub struct App {
    pub config: Arc<Config>,
    pub catalog: Catalog,
    pub runs: Runs,
    pub metrics: Arc<Metrics>,
    pub readiness: Readiness,
    /// Cancelled once the server takes no more runs.
    pub closing: CancellationToken,
    /// Milliseconds since 1970.
    pub started: i64,
    graphs: IndexMap<String, Runtime>,
}

impl App {
    /// Takes the store of the graphs, which must be of one [`Engine`](osier::Engine), and builds their plugins.
    pub async fn open(runtimes: Vec<Runtime>, config: Config) -> Result<Arc<Self>, Error> {
        let role = if config.dispatcher.is_some() { Role::Member } else { Role::Sole };
        let app = Arc::new(Self::new(first(&runtimes)?.catalog(role)?, runtimes, config)?);
        // Made before the first build, so that no edit is missed.
        let watcher = app.config.watch.then(|| Watcher::new(&app));
        for graph in app.graphs() {
            graph.build().await?;
        }
        app.runs.on_timer(osier_store::CRON_TIMER, Arc::new(crate::crons::CronHandler(app.clone())));
        app.runs.on_timer(osier_store::WEBHOOK_TIMER, Arc::new(crate::webhooks::WebhookHandler::new(app.clone())));
        if let Some(watcher) = watcher {
            tokio::spawn(app.closing.clone().run_until_cancelled_owned(watcher.run(app.clone())));
        }
        Ok(app)
    }

    /// As [`App::open`], for one client, which may be among several on the store and gives a server little time to
    /// start. It leaves the store's lock alone, and builds in the background. A run waits for the build, and fails with it.
    pub fn open_for_client(runtimes: Vec<Runtime>, config: Config) -> Result<Arc<Self>, Failure> {
        let app = Arc::new(Self::new(first(&runtimes)?.unlocked_catalog()?, runtimes, config)?);
        let watcher = app.config.watch.then(|| Watcher::new(&app));
        let built = app.clone();
        tokio::spawn(app.closing.clone().run_until_cancelled_owned(async move {
            for graph in built.graphs() {
                if let Err(error) = graph.build().await {
                    tracing::warn!(graph = graph.graph().name, report = %error.failure(), "a graph does not build");
                }
            }
            if let Some(watcher) = watcher {
                watcher.run(built).await;
            }
        }));
        Ok(app)
    }

    /// Takes up the runs that were left unfinished, and begins to sweep the store.
    pub async fn recover(self: &Arc<Self>) -> Result<(), Failure> {
        // First, so that a cron that has been taken out of its graph file does not fire.
        let mut crons = crate::crons::declared::DeclaredCrons::default();
        crons.update(self).await;
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(crons.follow_reloads(self.clone())));
        let recovered = self.runs.recover().await?;
        if recovered > 0 {
            tracing::info!(runs = recovered, "unfinished runs are going on");
        }
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(crate::sweep::sweep_forever(self.clone())));
        Ok(())
    }

    /// Leaves the runs that are still going for the next start.
    pub async fn stop(&self) -> Result<(), Failure> {
        let left = self.runs.stop().await?;
        if left > 0 {
            tracing::info!(runs = left, "unfinished runs will go on at the next start");
        }
        Ok(())
    }

    fn new(catalog: Catalog, runtimes: Vec<Runtime>, config: Config) -> Result<Self, Failure> {
        let config = Arc::new(config);
        let metrics = Arc::new(Metrics::new());
        let closing = CancellationToken::new();
        let runs_config = RunsConfig {
            graphs: runtimes.clone(),
            protocol: Arc::new(LangGraphProtocol),
            dispatcher: config.dispatcher.clone(),
            max_runs: config.max_runs,
            closing: closing.clone(),
            on_end: Box::new(observer(metrics.clone())),
        };
        Ok(Self {
            runs: Runs::new(&catalog, runs_config)?,
            config,
            catalog,
            metrics,
            readiness: Readiness::default(),
            closing,
            started: now_ms(),
            graphs: runtimes.into_iter().map(|runtime| (runtime.graph().name.clone(), runtime)).collect(),
        })
    }

    /// The latest version of each graph.
    pub fn graphs(&self) -> Vec<Runtime> {
        self.graphs.values().map(Runtime::latest).collect()
    }

    pub fn graph(&self, name: &str) -> Result<Runtime> {
        self.graphs.get(name).map(Runtime::latest).ok_or_else(|| {
            let advice = suggest(name, self.graphs.keys().map(String::as_str));
            ApiError::not_found(format!("no graph called `{name:.100}` is being served; {advice}"))
        })
    }

    /// The thread of this name, preferring one whose graph is served. Another user's looks like none.
    pub fn thread(&self, caller: &Caller, name: &str) -> Result<ThreadSummary> {
        let is_served =
            |thread: &ThreadSummary| thread.graph.as_ref().is_some_and(|graph| self.graphs.contains_key(graph));
        let threads = self.catalog.threads_named(name)?.into_iter().filter(|thread| caller.may_see(thread.user()));
        threads.max_by_key(is_served).ok_or_else(|| ApiError::no_thread(name))
    }

    /// False for a user who has no thread of this name. It waits for the store.
    pub fn may_use(&self, caller: &Caller, name: &str) -> Result<bool> {
        match caller.user() {
            Some(user) => Ok(self.catalog.is_owner(user, name)?),
            None => Ok(true),
        }
    }

    /// The graph that holds a thread's state, if it has any yet.
    pub fn graph_of(&self, thread: &ThreadSummary) -> Result<Option<Runtime>> {
        match &thread.graph {
            Some(name) if thread.has_begun() => self.graph(name).map(Some),
            _ => Ok(None),
        }
    }
}

fn first(runtimes: &[Runtime]) -> Result<&Runtime, Failure> {
    runtimes.first().ok_or_else(|| FailureKind::Input.because("name a graph to serve"))
}

/// Counts and logs the end of each run.
fn observer(metrics: Arc<Metrics>) -> impl Fn(EndedRun<'_>) + Send + Sync {
    move |EndedRun { run, stage, failure, took }| {
        let (graph, thread, user, run) = (&run.graph, &run.thread, run.user.as_deref(), &run.id);
        let (status, ms) = (status(stage), took.as_millis() as u64);
        metrics.count_run(graph, status, took);
        let Some(failure) = failure.filter(|failure| failure.kind != FailureKind::Cancelled) else {
            return tracing::info!(target: OUTCOMES, graph, thread, run, user, status, ms, "a run ended");
        };
        metrics.count_failure(graph, failure);
        let (node, kind, rule) = (failure.node.as_deref(), failure.kind.to_string(), failure.rule);
        tracing::warn!(target: OUTCOMES, graph, thread, run, user, status, ms, node, kind, rule, "a run failed");
        tracing::info!(target: FAILURE_MESSAGES, graph, thread, run, error = failure.message, "a run's error");
    }
}
