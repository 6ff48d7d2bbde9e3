//! `osier backup` and `osier copy`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use osier::{Failure, FailureKind, Location};
use serde_json::json;

use crate::args::GraphArg;
use crate::commands::Session;
use crate::terminal::inert;

#[derive(Subcommand)]
pub enum Stores {
    /// Write a consistent copy of a store, which may be in use, to a new SQLite file
    Backup {
        #[command(flatten)]
        graph: GraphArg,
        /// The new file. To restore it, give it to --store or to `osier copy`
        #[arg(short, long, value_name = "FILE", visible_alias = "to")]
        out: PathBuf,
    },
    /// Copy all of a store into a new one, such as from SQLite to Postgres
    Copy {
        /// A SQLite file, a postgres:// URL, or a graph whose store is in the default place
        from: PathBuf,
        /// A SQLite file or a postgres:// URL. It must be new or empty
        to: PathBuf,
    },
}

impl Stores {
    pub fn execute(self, session: &Session) -> Result<(), Failure> {
        match self {
            Self::Backup { graph, out } => {
                if !matches!(Location::from(&out), Location::File(_)) {
                    return Err(FailureKind::Input.because("a backup is a file; `osier copy` writes to other stores"));
                }
                osier::back_up(&session.store.clone().unwrap_or_else(|| store_at(&graph.graph)), &out)?;
                session
                    .report(&json!({"backup": out.to_string_lossy()}), |_| inert(format!("Wrote {}", out.display())));
            }
            Self::Copy { from, to } => {
                session.report(&osier::copy_store(&store_at(&from), &store_at(&to))?, |copied| {
                    format!(
                        "Copied {} threads with {} checkpoints, and checked {} rows.",
                        copied.threads, copied.checkpoints, copied.rows
                    )
                })
            }
        }
        Ok(())
    }
}

/// The default store of a graph's folder or file. Any other path names a store itself.
fn store_at(path: &Path) -> Location {
    if path.is_dir() {
        Location::default_in(path)
    } else if path.extension().is_some_and(|extension| extension == "toml") && path.is_file() {
        Location::default_in(path.parent().unwrap_or(path))
    } else {
        path.into()
    }
}
