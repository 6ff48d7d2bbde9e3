//! Where a graph's definition comes from.

mod dotenv;
mod granted;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use osier_graph::{Files, GrantedFiles, Graph, HostVariables};

use crate::Error;

/// A graph file, the text of one, or a [`GraphBuilder`](crate::GraphBuilder). The same code checks all three.
///
/// A path converts into this, so it is named only for text:
///
/// ```
/// use osier::{GraphSource, Runtime};
///
/// let text = r#"
///     name = "approval"
///     start = "ask"
///     state.approved = "replace"
///     nodes.ask = { run = "std:approve", config.question = "Ship it?" }"#;
/// let runtime = Runtime::open(GraphSource::text(text, "."))?;
/// assert_eq!(runtime.graph().name, "approval");
/// # Ok::<(), osier::Error>(())
/// ```
#[derive(Clone)]
pub struct GraphSource {
    path: PathBuf,
    /// Used in place of the file at `path`. The error is from a builder that was given a value with no TOML form.
    text: Option<Result<Arc<str>, String>>,
}

impl GraphSource {
    /// The text of a graph file, whose paths are relative to `folder`. Without a `name`, the graph is called `graph`.
    pub fn text(text: impl Into<Arc<str>>, folder: impl AsRef<Path>) -> Self {
        Self::generated(Ok(text.into()), folder.as_ref())
    }

    pub(crate) fn generated(text: Result<Arc<str>, String>, folder: &Path) -> Self {
        Self { path: folder.join("graph"), text: Some(text) }
    }

    pub(crate) fn load(&self) -> Result<Arc<Graph>, Error> {
        let graph = match &self.text {
            Some(Ok(text)) => Graph::load(&self.path, &Overlay { path: &self.path, text })?,
            Some(Err(problem)) => return Err(osier_graph::FailureKind::Graph.because(problem).into()),
            None if self.path.is_dir() => Graph::load(&self.path.join("graph.toml"), &Disk)?,
            None => Graph::load(&self.path, &Disk)?,
        };
        Ok(graph)
    }
}

/// A graph file, or a folder with a `graph.toml`.
impl<P: AsRef<Path>> From<P> for GraphSource {
    fn from(path: P) -> Self {
        Self { path: path.as_ref().to_owned(), text: None }
    }
}

pub(crate) struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<String> {
        read_text(path)
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn granted(&self, graph: &Path, path: &str) -> io::Result<Arc<GrantedFiles>> {
        Ok(Arc::new(granted::read(&graph.with_file_name(""), path)?))
    }

    fn variables(&self, graph: &Path) -> HostVariables {
        dotenv::read(&graph.with_file_name(".env"))
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(io::Read::take(std::fs::File::open(path)?, Graph::MAX_FILE_BYTES + 1))
}

/// The disk, with one file's text given in memory.
struct Overlay<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Files for Overlay<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        if path == self.path { Ok(self.text.to_owned()) } else { Disk.read(path) }
    }

    fn exists(&self, path: &Path) -> bool {
        Disk.exists(path)
    }

    fn granted(&self, graph: &Path, path: &str) -> io::Result<Arc<GrantedFiles>> {
        Disk.granted(graph, path)
    }

    fn variables(&self, graph: &Path) -> HostVariables {
        Disk.variables(graph)
    }
}
