//! `osier serve`.

use std::env::VarError;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use indexmap::IndexSet;
use osier::{Error, Failure, FailureKind, Runtime};
use osier_server::{Config, Dispatcher, Server, UsersConfig};
use serde_json::json;

use crate::commands::Session;
use crate::live::cancel_on_signal;
use crate::mcp::AnswersArg;
use crate::terminal::inert;
use crate::{graph_files, init};

#[derive(Args)]
#[command(after_help = "With OSIER_API_KEY set, every request must carry that key or, with --jwks, a user's token.")]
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
    #[command(flatten)]
    users: UsersArgs,
}

#[derive(Args)]
struct UsersArgs {
    /// Take bearer JWTs that are signed with these keys. Each names a user, who sees only what is their own
    #[arg(long, value_name = "URL|FILE", requires_all = ["issuer", "audience"])]
    jwks: Option<String>,
    /// What a token's `iss` must be
    #[arg(long, value_name = "ISSUER", requires = "jwks")]
    issuer: Option<String>,
    /// What a token's `aud` must be or include
    #[arg(long, value_name = "AUDIENCE", requires = "jwks")]
    audience: Option<String>,
}

impl UsersArgs {
    fn config(self) -> Option<UsersConfig> {
        Some(UsersConfig { jwks: self.jwks?, issuer: self.issuer?, audience: self.audience? })
    }
}

/// The arguments that `serve` and `worker` share.
#[derive(Args)]
pub struct Hosting {
    /// Graph files, or folders with a graph.toml. A LangGraph project's folder means all its graphs. They share the
    /// first one's store
    #[arg(default_value = ".")]
    graphs: Vec<PathBuf>,
    /// The address to listen on. Any but loopback needs OSIER_API_KEY or --jwks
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
        let Self { hosting, port, allow_origin: allowed_origins, max_runs, temporal, answers, users } = self;
        let (graphs, names) = hosting.open(session)?;
        let dispatcher = match temporal {
            Some(address) => Some(crate::cluster::dispatcher(&address).await?),
            None => None,
        };
        let config = Config { allowed_origins, users: users.config(), ..hosting.config(port, max_runs, dispatcher)? };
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
            users: None,
            allowed_origins: Vec::new(),
            max_runs: max_runs.get(),
            drain: self.drain,
            watch: self.watch,
            dispatcher,
        })
    }
}

/// The graphs that `paths` stand for, and their names.
pub fn open_graphs(paths: &[PathBuf], session: &Session) -> Result<(Vec<Runtime>, Vec<String>), Error> {
    let engine = session.engine(|phrase| tracing::info!("{phrase}"));
    let mut graphs = Vec::new();
    for path in paths.iter().flat_map(|path| graph_files::served_by(path)) {
        graph_files::check_initialized(&path)?;
        graphs.push(engine.open(path)?);
    }
    let warnings = |runtime: &Runtime| {
        [init::warnings_for(runtime.graph()), crate::show::crons::warnings(runtime.graph())].concat()
    };
    for warning in IndexSet::<String>::from_iter(graphs.iter().flat_map(warnings)) {
        tracing::warn!("{warning}");
    }
    let names = graphs.iter().map(|runtime| runtime.graph().name.clone()).collect();
    Ok((graphs, names))
}
