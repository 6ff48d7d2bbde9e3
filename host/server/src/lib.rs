//! Serves graphs over the LangGraph Server API, so that its clients work unchanged, and as MCP tools.
//!
//! `api` has a handler for each endpoint, and `wire` the JSON that clients send and expect. No other crate knows that
//! format. Runs are queued and carried out by [`osier_runs`].

mod api;
mod app;
mod budget;
mod error;
mod guard;
mod inspector;
mod listen;
mod mcp;
mod metrics;
mod reads;
mod request;
mod sweep;
mod watch;
mod wire;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use app::App;
use listen::Listener;
pub use mcp::{ModelAnswers, StdioConfig, serve_stdio};
use osier::{CancellationToken, Error, Failure, Runtime};
pub use osier_runs::Dispatcher;
use osier_runs::QueuedRun;
pub use worker::WorkerHost;

/// Something that the server's operator should know.
pub enum Notice<'a> {
    /// This many accepted runs were found unfinished, and are going on.
    Recovered(usize),
    Reloaded(&'a str),
    /// A changed graph was refused, and the old one keeps serving.
    NotReloaded(&'a Error),
    /// A run has been failed, because the process died during too many attempts at it.
    GaveUp {
        run: &'a QueuedRun,
        failure: &'a Failure,
    },
    /// Something failed in the background, and will be tried again.
    Retrying(&'a Failure),
    /// This many runs were unfinished at the end. They go on at the next start.
    Left(usize),
}

pub struct Config {
    pub host: String,
    pub port: u16,
    /// What every request must carry. Without one, the server listens on loopback only and takes no uploads.
    pub api_key: Option<String>,
    /// The origins of the web pages that may use the API.
    pub allowed_origins: Vec<String>,
    /// The most runs that may be queued or running.
    pub max_runs: usize,
    /// How long running runs get to finish once the server is told to stop.
    pub drain: Duration,
    /// Whether to reload a graph when its files change.
    pub watch: bool,
    /// With one, runs are carried out by workers (see [`WorkerHost`]), and any number of servers may share a Postgres store.
    pub dispatcher: Option<Arc<dyn Dispatcher>>,
    pub notify: Box<dyn Fn(Notice<'_>) + Send + Sync>,
}

pub struct Server {
    app: Arc<App>,
    listener: Listener,
    model_answers: ModelAnswers,
}

impl Server {
    /// Takes the address and the store, and builds the plugins. The graphs must be of one [`Engine`](osier::Engine).
    pub async fn bind(graphs: Vec<Runtime>, config: Config) -> Result<Self, Error> {
        let listener = Listener::bind(&config).await?;
        Ok(Self { listener, app: App::open(graphs, config).await?, model_answers: ModelAnswers::default() })
    }

    /// Sets what a model that calls a graph at `/mcp` may answer when the graph pauses.
    #[must_use]
    pub fn model_answers(self, model_answers: ModelAnswers) -> Self {
        Self { model_answers, ..self }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Takes up the runs that were left unfinished, and serves until `stop` is cancelled and the running ones end.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Failure> {
        let Self { app, listener, model_answers } = self;
        let closing = app.closing.clone().drop_guard();
        app.recover().await?;
        let serve = tokio::spawn(listener.serve(api::router(app.clone(), model_answers), app.closing.clone()));
        stop.cancelled().await;
        drop(closing);
        let drained = async {
            if let Err(error) = serve.await {
                tracing::warn!(%error, "the listener crashed");
            }
            app.runs.drain().await;
        };
        if tokio::time::timeout(app.config.drain, drained).await.is_err() {
            tracing::debug!("runs or requests outlasted the time to drain");
        }
        app.stop().await
    }
}
