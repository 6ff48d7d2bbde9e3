//! Serves graphs over the LangGraph Server API, so that its clients work unchanged.
//!
//! `api` has a handler for each endpoint, `wire` the JSON that clients expect, and `runs` takes each run from
//! its acceptance to its end. No other crate knows the wire format.

mod api;
mod app;
mod error;
mod fields;
mod guard;
mod inspector;
mod metrics;
mod runs;
mod watch;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use app::App;
use axum::serve::ListenerExt;
use guard::Guard;
use osier::{CancellationToken, Error, Failure, FailureKind, Runtime};
use tokio::net::TcpListener;

/// Something that the server's operator should know.
pub enum Notice<'a> {
    /// This many accepted runs were found unfinished, and are going on.
    Recovered(usize),
    Reloaded(&'a str),
    /// A changed graph was refused, and the old one keeps serving.
    NotReloaded(&'a Error),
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
    pub notify: Box<dyn Fn(Notice<'_>) + Send + Sync>,
}

pub struct Server {
    app: Arc<App>,
    guard: Guard,
    listener: TcpListener,
    address: SocketAddr,
    watcher: Option<watch::Watcher>,
}

impl Server {
    /// Takes the address and the first graph's store, which all of them share, and builds their plugins.
    pub async fn bind(graphs: Vec<Runtime>, config: Config) -> Result<Self, Error> {
        let unusable = |error| {
            let (host, port) = (&config.host, config.port);
            FailureKind::Input.because(format!("cannot listen on {host}, port {port}: {error}"))
        };
        let addresses: Vec<_> =
            tokio::net::lookup_host((&*config.host, config.port)).await.map_err(unusable)?.collect();
        let guard = Guard::new(&config, &addresses)?;
        let listener = TcpListener::bind(&addresses[..]).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let app = Arc::new(App::new(graphs, config)?);
        let watcher = app.config.watch.then(|| watch::Watcher::new(&app));
        for graph in app.graphs() {
            graph.build().await?;
        }
        Ok(Self { app, guard, listener, address, watcher })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes up the runs that were left unfinished, and serves until `stop` is cancelled and the running ones end.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Failure> {
        let Self { app, guard, listener, watcher, .. } = self;
        runs::recover(&app)?;
        let watcher = watcher.map(|watcher| tokio::spawn(watcher.run(app.clone())));
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let serve = axum::serve(listener, api::router(app.clone(), guard).into_make_service());
        let serve = tokio::spawn(serve.with_graceful_shutdown(app.closing.clone().cancelled_owned()).into_future());
        stop.cancelled().await;
        app.closing.cancel();
        watcher.inspect(|watcher| watcher.abort());
        let drained = async {
            serve.await.ok();
            app.board.all_ended().await;
        };
        tokio::time::timeout(app.config.drain, drained).await.ok();
        match app.catalog.open_runs()?.len() {
            0 => {}
            left => (app.config.notify)(Notice::Left(left)),
        }
        Ok(())
    }
}
