//! `osier mcp`, and the option that it shares with `osier serve`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use osier::graph::JsonType;
use osier::{Error, FailureKind};
use osier_server::{ModelAnswers, StdioConfig};

use crate::commands::Session;
use crate::live::cancel_on_signal;
use crate::{input, serve};

#[derive(Args)]
pub struct Mcp {
    /// Graph files, or folders with a graph.toml. A LangGraph project's folder means all its graphs. They share the
    /// first one's store
    #[arg(default_value = ".")]
    graphs: Vec<PathBuf>,
    /// Reload a graph when its files change
    #[arg(short, long)]
    watch: bool,
    /// An object that the nodes and routes of every run can read
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    #[command(flatten)]
    answers: AnswersArg,
}

#[derive(Args)]
pub struct AnswersArg {
    /// What a model that calls a graph over MCP may answer when the graph pauses
    #[arg(long, value_name = "WHAT", default_value = "none")]
    model_answers: Answers,
}

#[derive(Clone, Copy, ValueEnum)]
enum Answers {
    /// Every pause waits for a person
    None,
    /// Any question but an approval or a breakpoint
    Questions,
    /// Approvals and breakpoints too
    All,
}

impl Mcp {
    pub async fn execute(self, session: &Session) -> Result<(), Error> {
        if self.context.as_deref() == Some("-") {
            return Err(FailureKind::Input.because("standard input carries MCP, so --context cannot read it").into());
        }
        let context = input::optional("context", self.context)?;
        if context.as_ref().is_some_and(|context| context.kind() != JsonType::Object) {
            return Err(FailureKind::Input.because("--context must be a JSON object").into());
        }
        let (graphs, _) = serve::open_graphs(&self.graphs, session)?;
        let config = StdioConfig { watch: self.watch, context, model_answers: self.answers.into() };
        osier_server::serve_stdio(graphs, config, cancel_on_signal()).await
    }
}

impl From<AnswersArg> for ModelAnswers {
    fn from(argument: AnswersArg) -> Self {
        match argument.model_answers {
            Answers::None => Self::None,
            Answers::Questions => Self::Questions,
            Answers::All => Self::All,
        }
    }
}
