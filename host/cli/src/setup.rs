//! The commands that take no graph: they set up a project, an editor, a shell or the cache.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Subcommand};
use indicatif::HumanBytes;
use osier::{Error, Language};
use serde_json::json;

use crate::args::Cli;
use crate::commands::Session;
use crate::terminal::{self, inert};
use crate::{init, show};

#[derive(Subcommand)]
pub enum Setup {
    /// Make a small project that runs at once
    New {
        /// A folder that is new or empty
        dir: PathBuf,
        /// The language of its nodes
        #[arg(long, default_value = "js", value_parser = language())]
        lang: Language,
    },
    /// Write graph files for a LangGraph project, with grants for the providers in its .env
    Init {
        /// A folder with a langgraph.json
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Print the JSON Schema of graph.toml, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Show where build tools and compiled code are kept, and their size
    Cache {
        /// Delete them. They are fetched and built again when needed
        #[arg(long)]
        clear: bool,
    },
}

fn language() -> impl TypedValueParser<Value = Language> {
    PossibleValuesParser::new(Language::ALL.map(Language::name)).try_map(|name| name.parse::<Language>())
}

impl Setup {
    pub fn execute(self, session: &Session) -> Result<(), Error> {
        match self {
            Self::New { dir, lang } => {
                osier::scaffold(&dir, lang)?;
                let graph = dir.join("graph.toml");
                let folder = show::shell_word(dir.display());
                let made = format!("Made {}. Run it with:\n\n  osier run {folder}", graph.display());
                session.report(&json!({"graph": graph.to_string_lossy()}), |_| inert(made));
            }
            Self::Init { dir } => session.report(&init::init(&dir)?, init::Report::text),
            Self::Schema => {
                terminal::print(osier::graph::json_schema());
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "osier", &mut script);
                terminal::print(String::from_utf8_lossy(&script));
            }
            Self::Cache { clear } => {
                let folder = osier::cache_dir()?;
                let bytes = osier::cache_size(&folder);
                if clear {
                    osier::clear_cache(&folder)?;
                }
                let verb = if clear { "Freed" } else { "Using" };
                let facts = json!({"folder": folder.to_string_lossy(), "bytes": bytes, "cleared": clear});
                session.report(&facts, |_| inert(format!("{verb} {} in {}", HumanBytes(bytes), folder.display())));
            }
        }
        Ok(())
    }
}
