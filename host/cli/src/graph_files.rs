//! Finding the graph files in a folder, without opening their graphs.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use osier::{Failure, FailureKind, WithheldFiles};

use crate::init::MANIFEST;

pub const MAIN_FILE: &str = "graph.toml";
/// Ends the name of each further graph file of a LangGraph project.
pub const OTHER_SUFFIX: &str = ".graph.toml";

/// The `graph.toml` of a LangGraph project, and then its other graph files.
pub fn in_project(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(paths.filter(|path| path.to_string_lossy().ends_with(OTHER_SUFFIX)));
    files.sort();
    files.insert(0, folder.join(MAIN_FILE));
    files.retain(|file| file.is_file());
    files
}

/// The graphs that `serve` takes `path` to mean: all those of a LangGraph project's folder, or else just that one.
pub fn served_by(path: &Path) -> Vec<PathBuf> {
    let files = if path.join(MANIFEST).is_file() { in_project(path) } else { Vec::new() };
    if files.is_empty() { vec![path.to_owned()] } else { files }
}

/// Refuses a LangGraph project's folder that has no `graph.toml`.
pub fn check_initialized(path: &Path) -> Result<(), Failure> {
    if path.join(MANIFEST).is_file() && !path.join(MAIN_FILE).exists() {
        return Err(FailureKind::Graph.because(format!("the folder has no {MAIN_FILE}; `osier init` writes one")));
    }
    Ok(())
}

/// The name of the graph in a graph file or folder. `None` if it cannot be read.
pub fn name_in(path: &Path) -> Option<String> {
    let (file, table) = read(path)?;
    let name = table.get("name").map_or(file.file_stem()?.to_str(), toml::Value::as_str);
    name.map(str::to_owned)
}

/// What these graph files or folders, and their subgraphs, keep from an untrusted script. One that cannot be read adds
/// nothing.
pub fn withheld_by(mut graphs: Vec<PathBuf>) -> WithheldFiles {
    let (mut env_files, mut granted) = (Vec::new(), Vec::new());
    let mut seen = HashSet::new();
    while let Some(path) = graphs.pop() {
        let Some((file, table)) = read(&path) else { continue };
        if !file.canonicalize().is_ok_and(|file| seen.insert(file)) {
            continue;
        }
        let beside = |path: &str| Path::new(".").join(&file).with_file_name(path);
        env_files.push(beside(table.get("env_file").and_then(toml::Value::as_str).unwrap_or(".env")));
        let nodes = table.get("nodes").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::values);
        let nodes = Vec::from_iter(nodes);
        let sources = nodes.iter().filter_map(|node| node.get("run")?.as_str()).map(beside);
        graphs.extend(sources.filter(|source| source.is_dir() || source.extension().is_some_and(|it| it == "toml")));
        let allows = nodes.iter().filter_map(|node| node.get("allow")).chain(table.get("allow"));
        let files = allows.filter_map(|allow| allow.get("files")?.as_array()).flatten();
        granted.extend(files.filter_map(toml::Value::as_str).map(beside));
    }
    WithheldFiles::new(&env_files, &granted)
}

fn read(path: &Path) -> Option<(PathBuf, toml::Table)> {
    let file = if path.is_dir() { path.join(MAIN_FILE) } else { path.to_owned() };
    let table = fs::read_to_string(&file).ok()?.parse().ok()?;
    Some((file, table))
}
