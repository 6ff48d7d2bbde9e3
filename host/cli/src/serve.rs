//! `osier serve`.

use std::env::VarError;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use indexmap::IndexSet;
use osier::{Error, Failure, FailureKind, Runtime};
use osier_server::{Config, Dispatcher, Notice, Server};
use serde_json::json;

use crate::commands::Session;
use crate::live::cancel_on_signal;
use crate::mcp::AnswersArg;
use crate::terminal::{self, inert};
use crate::{graph_files, init, show};

#[derive(Args)]
#[command(after_help = "With OSIER_API_KEY set, every request must carry that key.")]
pub struct Serve {
    #[command(flatten)]
    hosting: Hosting,
    /// 0 takes any port that is free
    #[arg(short, long, default_value_t = 2024)]
    port: u16,
    /// Let the web pages of this origin use the API. May be given for several
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The most runs that may be queued or running; more are answered with 429
    #[arg(long, value_name = "N", default_value = "1024")]
    max_runs: NonZeroUsize,
    /// Leave the runs to `osier worker` processes, through the Temporal at this address. Needs a Postgres store
    #[arg(long, value_name = "ADDR")]
    temporal: Option<String>,
    #[command(flatten)]
    answers: AnswersArg,
}

/// The arguments that `serve` and `worker` share.
#[derive(Args)]
pub struct Hosting {
    /// Graph files, or folders with a graph.toml. A LangGraph project's folder means all its graphs. They share the
    /// first one's store
    #[arg(default_value = ".")]
    graphs: Vec<PathBuf>,
    /// The address to listen on. Any but loopback needs OSIER_API_KEY
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Reload a graph when its files change
    #[arg(short, long)]
    watch: bool,
    /// How long running runs get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
    drain: Duration,
}

pub fn api_key() -> Result<Option<String>, Failure> {
    match std::env::var("OSIER_API_KEY") {
        Ok(key) if !key.is_empty() => Ok(Some(key)),
        Ok(_) | Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(FailureKind::Input.because("OSIER_API_KEY is not UTF-8 text")),
    }
}

impl Serve {
    pub async fn execute(self, session: &Session) -> Result<(), Error> {
        let Self { hosting, port, allow_origin: allowed_origins, max_runs, temporal, answers } = self;
        let (graphs, names) = hosting.open(session)?;
        let dispatcher = match temporal {
            Some(address) => Some(crate::cluster::dispatcher(&address).await?),
            None => None,
        };
        let config = Config { allowed_origins, ..hosting.config(port, max_runs, dispatcher)? };
        let server = Server::bind(graphs, config).await?.model_answers(answers.into());
        let stop = cancel_on_signal();
        let url = format!("http://{}", server.address());
        session
            .report(&json!({"url": url, "graphs": names}), |_| inert(format!("Serving {} at {url}", names.join(", "))));
        Ok(server.run(stop).await?)
    }
}

impl Hosting {
    /// The graphs, and their names.
    pub fn open(&self, session: &Session) -> Result<(Vec<Runtime>, Vec<String>), Error> {
        open_graphs(&self.graphs, session)
    }

    pub fn config(
        self,
        port: u16,
        max_runs: NonZeroUsize,
        dispatcher: Option<Arc<dyn Dispatcher>>,
    ) -> Result<Config, Failure> {
        Ok(Config {
            host: self.host,
            port,
            api_key: api_key()?,
            allowed_origins: Vec::new(),
            max_runs: max_runs.get(),
            drain: self.drain,
            watch: self.watch,
            dispatcher,
            notify: Box::new(notify),
        })
    }
}

/// The graphs that `paths` stand for, and their names.
pub fn open_graphs(paths: &[PathBuf], session: &Session) -> Result<(Vec<Runtime>, Vec<String>), Error> {
    // Progress is shown as plain lines, since a reload may build while other things are being said.
    let engine = session.engine(|phrase| terminal::note(inert(phrase)));
    let mut graphs = Vec::new();
    for path in paths.iter().flat_map(|path| graph_files::served_by(path)) {
        graph_files::check_initialized(&path)?;
        graphs.push(engine.open(path)?);
    }
    for warning in IndexSet::<String>::from_iter(graphs.iter().flat_map(|runtime| init::warnings_for(runtime.graph())))
    {
        terminal::note(inert(format!("warning: {warning}")));
    }
    let names = graphs.iter().map(|runtime| runtime.graph().name.clone()).collect();
    Ok((graphs, names))
}

pub fn notify(notice: Notice<'_>) {
    terminal::note(match notice {
        Notice::Recovered(count) => format!("Unfinished runs that are going on: {count}"),
        Notice::Reloaded(graph) => inert(format!("Reloaded {graph}")),
        Notice::NotReloaded(error) => {
            format!("{}\nNot reloaded; the last good version keeps serving", show::error(error))
        }
        Notice::GaveUp { run, failure } => {
            inert(format!("Run {} of {} on thread {} has failed: {}", run.id, run.graph, run.thread, failure.message))
        }
        Notice::Retrying(failure) => inert(format!("Will try again: {}", failure.message)),
        Notice::Left(count) => format!("Unfinished runs that will go on at the next start: {count}"),
    });
}
