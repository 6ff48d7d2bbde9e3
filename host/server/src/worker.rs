//! A process that carries out the runs that a cluster's servers accept.

use std::net::SocketAddr;
use std::sync::Arc;

use osier::{Error, Failure, FailureKind, Runtime};

use crate::app::App;
use crate::listen::Listener;
use crate::runs::Cluster;
use crate::{Config, api};

pub struct Worker {
    app: Arc<App>,
    cluster: Cluster,
}

impl Worker {
    /// Takes the first graph's store, which all of them share, and builds their plugins. `config` needs a dispatcher.
    pub async fn open(graphs: Vec<Runtime>, config: Config) -> Result<Self, Error> {
        let app = App::open(graphs, config).await?;
        let cluster = app.cluster.clone().ok_or_else(|| FailureKind::Input.because("a worker needs a dispatcher"))?;
        app.keep_running(cluster.clone().follow_swaps(app.clone()));
        Ok(Self { app, cluster })
    }

    /// Serves `/ok` and `/metrics` at the configured address, for as long as the worker lasts.
    pub async fn serve_status(&self) -> Result<SocketAddr, Failure> {
        let listener = Listener::bind(&self.app.config).await?;
        let address = listener.address();
        tokio::spawn(listener.serve(api::status_router(self.app.clone()), self.app.closing.clone()));
        Ok(address)
    }

    /// The dispatcher's queues that this worker can take runs from: one for each graph.
    pub fn queues(&self) -> Vec<String> {
        self.app.graphs().iter().map(|runtime| self.cluster.queue(&runtime.graph().name)).collect()
    }

    /// Takes a run from any earlier attempt and carries it on to its end. If this fails or is dropped, make another.
    ///
    /// `number` is above 1, and higher than that of any earlier attempt. With `may_give_up`, a failure of the store
    /// ends the run as any other failure does.
    pub async fn attempt(&self, run: &str, number: i64, may_give_up: bool) -> Result<(), Failure> {
        let outcome = self.cluster.attempt(&self.app, run, number, may_give_up).await;
        self.app.warn(outcome.clone());
        outcome
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.app.closing.cancel();
    }
}
