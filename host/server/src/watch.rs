//! Reloading a graph when its files change.
//!
//! Files are polled, which also works on network disks, in mounted volumes and with editors that save by renaming.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use osier::Runtime;
use osier::graph::{Body, Graph, Source};
use walkdir::{DirEntry, WalkDir};

use crate::app::App;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SOURCE_EXTENSIONS: [&str; 14] =
    ["toml", "js", "mjs", "cjs", "jsx", "ts", "mts", "tsx", "json", "py", "txt", "rs", "wit", "wasm"];
const BUILD_FOLDERS: [&str; 4] = ["target", "node_modules", "__pycache__", "venv"];

/// When each source file of one graph was last changed, and its size.
type FileStamps = BTreeMap<PathBuf, (SystemTime, u64)>;

pub struct Watcher {
    /// For each graph, as they were when it was last loaded.
    loaded: Vec<FileStamps>,
}

impl Watcher {
    pub fn new(app: &App) -> Self {
        Self { loaded: scan_all(app) }
    }

    pub async fn run(mut self, app: Arc<App>) {
        let mut previous = self.loaded.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let scanned = app.clone();
            let latest = match tokio::task::spawn_blocking(move || scan_all(&scanned)).await {
                Ok(latest) => latest,
                Err(error) => return tracing::warn!(%error, "the graphs' files are no longer watched"),
            };
            for (index, runtime) in app.graphs().iter().enumerate() {
                // Files that are still changing may be half written.
                if latest[index] != self.loaded[index] && latest[index] == previous[index] {
                    self.loaded[index].clone_from(&latest[index]);
                    reload(&app, runtime).await;
                }
            }
            previous = latest;
        }
    }
}

async fn reload(app: &App, runtime: &Runtime) {
    let name = &runtime.graph().name;
    let outcome = runtime.reload().await;
    app.metrics.swapped(name, outcome.is_ok());
    match outcome {
        Ok(_) => tracing::info!(graph = name, "a graph was reloaded"),
        Err(error) => {
            let report = error.failure().message;
            tracing::error!(graph = name, report, "a graph was not reloaded; its last good version keeps serving");
        }
    }
}

fn scan_all(app: &App) -> Vec<FileStamps> {
    app.graphs().iter().map(|runtime| scan(runtime.graph())).collect()
}

/// Leaves out a file that cannot be read, as while an editor replaces it. When it reappears, that counts as a change.
fn scan(graph: &Graph) -> FileStamps {
    let mut roots = BTreeSet::new();
    add_roots(graph, &mut roots);
    let mut granted = BTreeSet::from([graph.env_file.clone()]);
    for graph in graph.with_subgraphs() {
        granted.extend(graph.granted_files.keys().map(|path| Path::new(".").join(graph.folder()).join(path)));
    }
    let is_granted = |root, entry: &DirEntry| {
        granted.contains(root) && !entry.file_type().is_dir() && !osier::is_store_file(entry.path())
    };
    let mut stamps = FileStamps::new();
    for root in roots.union(&granted) {
        for entry in WalkDir::new(root).into_iter().filter_entry(is_searched).flatten() {
            if (is_source(&entry) || is_granted(root, &entry))
                && let Ok(metadata) = entry.path().metadata()
                && let Ok(modified) = metadata.modified()
            {
                stamps.insert(entry.into_path(), (modified, metadata.len()));
            }
        }
    }
    stamps
}

fn is_searched(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() == 0 || !(name.starts_with('.') || BUILD_FOLDERS.contains(&&*name))
}

fn is_source(entry: &DirEntry) -> bool {
    let Some(extension) = entry.path().extension() else { return false };
    entry.depth() == 0 || SOURCE_EXTENSIONS.iter().any(|known| extension == *known)
}

/// Adds the graph's files and components, and the folders of its sources, which hold whatever those import.
fn add_roots(graph: &Graph, roots: &mut BTreeSet<PathBuf>) {
    let folder_of = |file: &Path| Path::new(".").join(file).with_file_name("");
    roots.insert(graph.path.clone());
    // A whole program may import from anywhere in its project.
    if graph.from.as_ref().is_some_and(|from| from.trusted) {
        roots.insert(folder_of(&graph.path));
    }
    roots.extend(graph.functions().filter_map(|function| match &function.source {
        Source::JavaScript(file) | Source::Python(file) | Source::UntrustedScript(file) => Some(folder_of(file)),
        Source::Cargo(path) | Source::Component(path) => Some(path.clone()),
        Source::Oci(_) | Source::Std | Source::Runner(_) => None,
    }));
    for node in graph.nodes.values() {
        if let Body::Subgraph(child) = &node.body {
            add_roots(child, roots);
        }
    }
}
