//! `osier worker`, and what `serve --temporal` needs. Both come with the `cluster` feature.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
#[cfg(feature = "cluster")]
pub use enabled::dispatcher;

use crate::serve::Hosting;

#[derive(Args)]
#[command(
    after_help = "Temporal's namespace, TLS and API key come from its own TEMPORAL_* variables or temporal.toml."
)]
pub struct Work {
    #[command(flatten)]
    hosting: Hosting,
    /// Temporal's address [default: that of temporal.toml, or 127.0.0.1:7233]
    #[arg(long, value_name = "ADDR", env = "TEMPORAL_ADDRESS")]
    temporal: Option<String>,
    /// Serve /ok, /ready and /metrics on this port
    #[arg(short, long)]
    port: Option<u16>,
    /// The most runs of each graph that this worker carries out at once
    #[arg(long, value_name = "N", default_value = "128")]
    max_runs: NonZeroUsize,
    /// How long a worker may be silent before its runs go to another
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = heartbeat)]
    heartbeat: Duration,
}

fn heartbeat(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if time < Duration::from_secs(1) { Err("Temporal needs at least 1s".to_owned()) } else { Ok(time) }
}

#[cfg(feature = "cluster")]
mod enabled {
    use std::sync::Arc;

    use osier::{Error, Failure};
    use osier_cluster::{Settings, Temporal};
    use osier_server::{Dispatcher, WorkerHost};
    use serde_json::json;

    use super::Work;
    use crate::commands::Session;
    use crate::live::cancel_on_signal;
    use crate::terminal::inert;

    pub async fn dispatcher(address: &str) -> Result<Arc<dyn Dispatcher>, Failure> {
        Ok(Arc::new(Temporal::connect(Some(address)).await?))
    }

    impl Work {
        pub async fn execute(self, session: &Session) -> Result<(), Error> {
            let Self { hosting, temporal, port, max_runs, heartbeat } = self;
            let (graphs, names) = hosting.open(session)?;
            let temporal = Temporal::connect(temporal.as_deref()).await?;
            let config = hosting.config(port.unwrap_or(0), max_runs, Some(Arc::new(temporal.clone())))?;
            let settings = Settings { max_runs: config.max_runs, heartbeat, drain: config.drain };
            let host = WorkerHost::open(graphs, config).await?;
            let stop = cancel_on_signal();
            let url =
                if port.is_some() { Some(format!("http://{}", host.serve_status(stop.clone()).await?)) } else { None };
            session
                .report(&json!({"url": url, "graphs": names}), |_| inert(format!("Working on {}", names.join(", "))));
            let worked = temporal.work(host.worker(), settings, stop).await;
            let stopped = host.stop().await;
            Ok(worked.and(stopped)?)
        }
    }
}

#[cfg(not(feature = "cluster"))]
pub async fn dispatcher(_: &str) -> Result<std::sync::Arc<dyn osier_server::Dispatcher>, osier::Failure> {
    Err(osier::FailureKind::Input
        .because("this osier was built without Temporal; install it with `--features cluster`"))
}

#[cfg(not(feature = "cluster"))]
impl Work {
    pub async fn execute(self, _: &crate::commands::Session) -> Result<(), osier::Error> {
        Ok(dispatcher(&self.temporal.unwrap_or_default()).await.map(drop)?)
    }
}
