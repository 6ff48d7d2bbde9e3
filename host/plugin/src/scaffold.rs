//! New projects, for `osier new`.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use osier_graph::{Failure, FailureKind, suggest};

use crate::{cargo, embedded};

const GITIGNORE: &str = ".osier/\n__pycache__/\ndist/\nnode_modules/\ntarget/\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Js,
    Ts,
    Python,
    Rust,
}

impl Language {
    pub const ALL: [Self; 4] = [Self::Js, Self::Ts, Self::Python, Self::Rust];

    /// As `--lang` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Js => "js",
            Self::Ts => "ts",
            Self::Python => "python",
            Self::Rust => "rust",
        }
    }
}

impl FromStr for Language {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|language| language.name() == name);
        known.ok_or_else(|| format!("`{name}` is not a language; {}", suggest(name, Self::ALL.map(Self::name))))
    }
}

/// Writes a small graph with its nodes and their editor types into `dir`, which must be new or empty except for `.git`.
pub fn scaffold(dir: &Path, language: Language) -> Result<(), Failure> {
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.any(|entry| entry.is_ok_and(|it| it.file_name() != ".git"))) {
        return Err(FailureKind::Input.because(format!("{} is not empty; choose a new folder", dir.display())));
    }
    write_project(dir, language).map_err(|error| FailureKind::Input.because(format_args!("{error:#}")))
}

fn write_project(dir: &Path, language: Language) -> Result<()> {
    let run = match language {
        Language::Js => "nodes.js",
        Language::Ts => "nodes.ts",
        Language::Python => "nodes.py",
        Language::Rust => "nodes",
    };
    let graph = include_str!("../templates/graph.toml.in").replace("{name}", &graph_name(dir)?).replace("{run}", run);
    embedded::write(&dir.join("graph.toml"), graph.as_bytes())?;
    embedded::write(&dir.join("graph.schema.json"), (osier_graph::json_schema() + "\n").as_bytes())?;
    embedded::write(&dir.join(".gitignore"), GITIGNORE.as_bytes())?;

    for (path, bytes) in embedded::files_under(&format!("host/plugin/templates/{}/", language.name())) {
        embedded::write(&dir.join(path.trim_end_matches(".in")), bytes)?;
    }
    match language {
        Language::Js | Language::Ts => {
            embedded::write(&dir.join("osier.d.ts"), include_bytes!("../../../plugins/js/osier.d.ts"))
        }
        Language::Python => embedded::write(&dir.join("osier.py"), include_bytes!("../../../plugins/python/osier.py")),
        Language::Rust => cargo::SDK.unpack(&dir.join(".osier-sdk")),
    }
}

/// The folder's name, with `-` in place of each character that a graph's name cannot have.
fn graph_name(dir: &Path) -> Result<String> {
    let absolute = path_clean::clean(std::path::absolute(dir)?);
    let folder = absolute.file_name().unwrap_or_default().display().to_string();
    let name = folder.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    match name.trim_matches('-') {
        "" => Ok("hello".to_owned()),
        name => Ok(name.to_owned()),
    }
}
