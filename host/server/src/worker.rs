//! A process that carries out the runs that a cluster's servers accept.

use std::net::SocketAddr;
use std::sync::Arc;

use osier::{CancellationToken, Error, Failure, FailureKind, Runtime};
use osier_runs::Worker;

use crate::app::App;
use crate::listen::Listener;
use crate::{Config, api};

/// Gives a [`Worker`] the wire format that the servers store requests in, and serves its metrics.
pub struct WorkerHost {
    app: Arc<App>,
    worker: Worker,
}

impl WorkerHost {
    /// Takes the graphs' store and builds their plugins. `config` needs a dispatcher.
    pub async fn open(graphs: Vec<Runtime>, config: Config) -> Result<Self, Error> {
        let app = App::open(graphs, config).await?;
        let worker = app.runs.worker().ok_or_else(|| FailureKind::Input.because("a worker needs a dispatcher"))?;
        Ok(Self { app, worker })
    }

    /// What to hand to the dispatcher.
    pub fn worker(&self) -> Worker {
        self.worker.clone()
    }

    /// Serves `/ok`, `/ready` and `/metrics` at the configured address, for as long as the worker lasts. It is not
    /// ready once `stop` is cancelled.
    pub async fn serve_status(&self, stop: CancellationToken) -> Result<SocketAddr, Failure> {
        self.app.readiness.stop.get_or_init(|| stop);
        let listener = Listener::bind(&self.app.config).await?;
        let address = listener.address();
        tokio::spawn(listener.serve(api::status_router(self.app.clone()), self.app.closing.clone()));
        Ok(address)
    }

    /// Stops the attempts that are left, and records that they did not crash.
    pub async fn stop(self) -> Result<(), Failure> {
        self.app.runs.stop().await?;
        Ok(())
    }
}

impl Drop for WorkerHost {
    fn drop(&mut self) {
        self.app.closing.cancel();
    }
}
