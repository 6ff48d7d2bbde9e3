//! `osier init`: writes a graph file for each graph of a LangGraph project.

mod graph_file;
mod manifest;
mod providers;
mod store_index;
mod variables;

use std::fs::{self, File};
use std::io::Write as _;
use std::path::{Path, PathBuf};

use osier::{Failure, FailureKind};
use serde::Serialize;

use self::manifest::Manifest;
pub use self::manifest::{FILE_NAME as MANIFEST, warnings_for};
use self::variables::Choices;
use crate::graph_files::{self, MAIN_FILE, OTHER_SUFFIX};
use crate::show::shell_word;
use crate::terminal::inert;

/// What was chosen. It has the names of variables, and never their values.
#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    folder: PathBuf,
    graphs: Vec<GraphReport>,
    #[serde(flatten)]
    choices: Choices,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct GraphReport {
    name: String,
    from: String,
    file: String,
    /// False if it had a file already, which stays as it is.
    written: bool,
}

pub fn init(folder: &Path) -> Result<Report, Failure> {
    let mut manifest = Manifest::read(folder)?;
    let choices = Choices::make(folder, &manifest.env);
    if manifest.index.is_some() && choices.url_for(store_index::KEY_VARIABLE).is_none() {
        let key = store_index::KEY_VARIABLE;
        manifest.warnings.push(format!("`store.index` in {MANIFEST} is ignored, since there is no {key}"));
    }
    let mut graphs = Vec::new();
    for graph in &manifest.graphs {
        let existing = graph_files::in_project(folder).into_iter().find(|file| is_file_of(file, &graph.name));
        let path = existing.clone().unwrap_or_else(|| free_path(folder, &graph.name));
        if existing.is_none() {
            let text = graph_file::text(graph, &manifest, &choices);
            let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
            written.map_err(|error| FailureKind::Input.because(format!("cannot write {}: {error}", path.display())))?;
        }
        let file = path.file_name().unwrap_or_default().display().to_string();
        graphs.push(GraphReport {
            name: graph.name.clone(),
            from: graph.from.clone(),
            file,
            written: existing.is_none(),
        });
    }
    let warnings = [manifest.warnings, choices.warnings.clone()].concat();
    Ok(Report { folder: folder.to_owned(), graphs, choices, warnings })
}

fn is_file_of(file: &Path, graph: &str) -> bool {
    graph_files::name_in(file).is_some_and(|name| name == graph)
}

/// `graph.toml`, or else a name made from the graph's.
fn free_path(folder: &Path, graph: &str) -> PathBuf {
    let stem = graph.to_lowercase().replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-");
    let mut path = folder.join(MAIN_FILE);
    let mut tries = 0;
    while fs::symlink_metadata(&path).is_ok() {
        tries += 1;
        let number = if tries == 1 { String::new() } else { format!("-{tries}") };
        path = folder.join(format!("{}{number}{OTHER_SUFFIX}", stem.trim_start_matches('-')));
    }
    path
}

impl Report {
    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for GraphReport { name, from, file, written } in &self.graphs {
            lines.push(match written {
                true => format!("Wrote {file}: the graph `{name}`, from {from}"),
                false => format!("Kept {file}, which has the graph `{name}`. Delete it to have it written anew"),
            });
        }
        if self.graphs.iter().any(|graph| graph.written) {
            lines.extend(self.choices_text());
        }
        if !self.warnings.is_empty() {
            lines.push(String::new());
            lines.extend(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        }
        let folder = match self.folder == Path::new(".") {
            true => String::new(),
            false => format!(" {}", shell_word(self.folder.display())),
        };
        lines.push(format!("\nServe it with:\n\n  osier serve{folder}"));
        inert(lines.join("\n"))
    }

    fn choices_text(&self) -> Vec<String> {
        let Choices { grants, env, left_out, .. } = &self.choices;
        let mut lines = vec!["\nNodes can reach:".to_owned()];
        for grant in grants {
            lines.push(match &grant.secrets[..] {
                [] => format!("  {}", grant.url),
                secrets => format!("  {}, with {} added by the host", grant.url, secrets.join(" and ")),
            });
        }
        lines.push("  the store, and nothing else. A request that is denied gives the line that grants it".to_owned());
        if !env.is_empty() {
            lines.push(format!("\nNodes can read: {}", Vec::from_iter(env.keys().cloned()).join(", ")));
        }
        if !left_out.is_empty() {
            lines.push("\nLeft out:".to_owned());
            lines.extend(left_out.iter().map(|(name, reason)| format!("  {name}: {}", reason.text())));
        }
        lines
    }
}
