//! Serves graphs over the LangGraph Server API, so that its clients work unchanged, and as MCP tools.
//!
//! `api` has a handler for each endpoint, and `wire` the JSON that clients send and expect. No other crate knows that
//! format. Runs are queued and carried out by [`osier_runs`].

mod api;
mod app;
mod assistants;
mod budget;
mod crons;
mod error;
mod guard;
mod inspector;
mod listen;
mod mcp;
mod metrics;
mod openapi;
mod probe;
mod readiness;
mod reads;
mod refusals;
mod request;
mod routes;
mod submit;
mod sweep;
mod users;
mod watch;
mod webhooks;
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
pub use users::UsersConfig;
pub use worker::WorkerHost;

pub struct Config {
    pub host: String,
    pub port: u16,
    /// The operator's key. Without one the server takes no uploads and, unless it has `users`, listens on loopback only.
    pub api_key: Option<String>,
    /// With these, a bearer JWT names a user, who sees only what is their own.
    pub users: Option<UsersConfig>,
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
        tracing::info!(running = app.runs.count_running(), "draining");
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
