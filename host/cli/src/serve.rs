//! `osier serve`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use osier::{Error, Runtime};
use osier_server::{Config, Notice, Server};
use serde_json::json;

use crate::commands::Session;
use crate::live::cancel_on_signal;
use crate::show;
use crate::terminal::{self, inert};

#[derive(Args)]
#[command(after_help = "With OSIER_API_KEY set, every request must carry that key.")]
pub struct Serve {
    /// Graph files, or folders with a graph.toml. They share the first one's store
    #[arg(required = true)]
    graphs: Vec<PathBuf>,
    /// The address to listen on. Any but loopback needs OSIER_API_KEY
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any port that is free
    #[arg(short, long, default_value_t = 2024)]
    port: u16,
    /// Reload a graph when its files change
    #[arg(short, long)]
    watch: bool,
    /// Let the web pages of this origin use the API. May be given for several
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The most runs that may be queued or running; more are answered with 429
    #[arg(long, value_name = "N", default_value = "1024")]
    max_runs: std::num::NonZeroUsize,
    /// How long running runs get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
    drain: Duration,
}

pub fn api_key() -> Option<String> {
    std::env::var("OSIER_API_KEY").ok().filter(|key| !key.is_empty())
}

impl Serve {
    pub async fn execute(self, session: &Session) -> Result<(), Error> {
        let Self { graphs, host, port, watch, allow_origin: allowed_origins, max_runs, drain } = self;
        // Progress is shown as plain lines, since a reload may build while other things are being said.
        let open = |graph| session.open_with(graph, |phrase| terminal::note(inert(phrase)));
        let graphs = graphs.iter().map(open).collect::<Result<Vec<Runtime>, _>>()?;
        let names: Vec<_> = graphs.iter().map(|runtime| runtime.graph().name.clone()).collect();
        let (api_key, max_runs, notify) = (api_key(), max_runs.get(), Box::new(notify));
        let config = Config { host, port, api_key, allowed_origins, max_runs, drain, watch, notify };
        let _traces = crate::traces::Traces::start()?;
        let server = Server::bind(graphs, config).await?;
        let (stop, url) = (cancel_on_signal(), format!("http://{}", server.address()));
        session
            .report(&json!({"url": url, "graphs": names}), |_| inert(format!("Serving {} at {url}", names.join(", "))));
        Ok(server.run(stop).await?)
    }
}

fn notify(notice: Notice<'_>) {
    terminal::note(match notice {
        Notice::Recovered(count) => format!("Unfinished runs that are going on: {count}"),
        Notice::Reloaded(graph) => inert(format!("Reloaded {graph}")),
        Notice::NotReloaded(error) => {
            format!("{}\nNot reloaded; the last good version keeps serving", show::error(error))
        }
        Notice::Left(count) => format!("Unfinished runs that will go on at the next start: {count}"),
    });
}
