//! Reloading a graph when its files change.
//!
//! Files are polled, which also works on network disks, in mounted volumes and with editors that save by renaming.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use osier::graph::{Body, Graph, Source};
use walkdir::{DirEntry, WalkDir};

use crate::Notice;
use crate::app::App;

const PAUSE: Duration = Duration::from_millis(200);
const SOURCES: [&str; 14] =
    ["toml", "js", "mjs", "cjs", "jsx", "ts", "mts", "tsx", "json", "py", "txt", "rs", "wit", "wasm"];
const BUILD_FOLDERS: [&str; 4] = ["target", "node_modules", "__pycache__", "venv"];

/// When each source file was last changed, and its size.
type Stamps = BTreeMap<PathBuf, (SystemTime, u64)>;

pub struct Watcher(Vec<Stamps>);

impl Watcher {
    /// Made before the first build, so that no edit is missed.
    pub fn new(app: &App) -> Self {
        Self(app.graphs().iter().map(|runtime| stamps(runtime.graph())).collect())
    }

    pub async fn run(mut self, app: Arc<App>) {
        let mut previous = self.0.clone();
        loop {
            tokio::time::sleep(PAUSE).await;
            let Ok(Self(latest)) = app.aside(|app| Ok(Self::new(app))).await else { return };
            for (place, runtime) in app.graphs().iter().enumerate() {
                // Files that are still changing may be half written.
                if latest[place] != self.0[place] && latest[place] == previous[place] {
                    self.0[place].clone_from(&latest[place]);
                    let (name, _swapping) = (&runtime.graph().name, app.swapping.lock().await);
                    let outcome = runtime.reload().await.map(|reloaded| app.replace(reloaded));
                    app.metrics.swapped(name, outcome.is_ok());
                    (app.config.notify)(outcome.as_ref().map_or_else(Notice::NotReloaded, |()| Notice::Reloaded(name)));
                }
            }
            previous = latest;
        }
    }
}

fn stamps(graph: &Graph) -> Stamps {
    let mut roots = BTreeSet::new();
    gather(graph, &mut roots);
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || BUILD_FOLDERS.contains(&&*name))
    };
    let stamp = |entry: DirEntry| {
        entry.path().extension().filter(|it| entry.depth() == 0 || SOURCES.iter().any(|source| it == source))?;
        let metadata = entry.path().metadata().ok()?;
        Some((entry.into_path(), (metadata.modified().ok()?, metadata.len())))
    };
    roots
        .iter()
        .flat_map(|root| WalkDir::new(root).into_iter().filter_entry(is_wanted))
        .flatten()
        .filter_map(stamp)
        .collect()
}

/// The graph's files and components, and the folders of its sources, which hold whatever those import.
fn gather(graph: &Graph, roots: &mut BTreeSet<PathBuf>) {
    let folder_of = |file: &Path| Path::new(".").join(file).with_file_name("");
    roots.insert(graph.path.clone());
    roots.extend(graph.functions().filter_map(|function| match &function.source {
        Source::JavaScript(file) | Source::Python(file) => Some(folder_of(file)),
        Source::Cargo(path) | Source::Component(path) => Some(path.clone()),
        Source::Oci(_) | Source::Std => None,
    }));
    for node in graph.nodes.values() {
        if let Body::Subgraph(child) = &node.body {
            gather(child, roots);
        }
    }
}
