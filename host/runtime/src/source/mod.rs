//! Where a graph's definition comes from.

mod dotenv;
mod granted;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use osier_graph::{Failure, FailureKind, Files, Function, GrantedFiles, Graph, HostVariables, Json};

pub use self::dotenv::read_env_file;
use crate::Error;
use crate::blocking::block_on;
use crate::plugins::PluginLoader;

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

    /// Waits for `plugins` to build the code of a graph with `from`.
    pub(crate) fn load(&self, plugins: &PluginLoader) -> Result<Arc<Graph>, Error> {
        let (path, text) = match &self.text {
            Some(Ok(text)) => (self.path.clone(), Some(&**text)),
            Some(Err(problem)) => return Err(FailureKind::Graph.because(problem).into()),
            None if self.path.is_dir() => (self.path.join("graph.toml"), None),
            None => (self.path.clone(), None),
        };
        Ok(Graph::load(&path, &Disk { top: &path, text, plugins })?)
    }
}

/// A graph file, or a folder with a `graph.toml`.
impl<P: AsRef<Path>> From<P> for GraphSource {
    fn from(path: P) -> Self {
        Self { path: path.as_ref().to_owned(), text: None }
    }
}

/// The files around the graph file `top`.
struct Disk<'a> {
    top: &'a Path,
    /// In place of that file.
    text: Option<&'a str>,
    plugins: &'a PluginLoader,
}

impl Files for Disk<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        match self.text {
            Some(text) if path == self.top => Ok(text.to_owned()),
            _ => io::read_to_string(io::Read::take(std::fs::File::open(path)?, Graph::MAX_FILE_BYTES + 1)),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn granted(&self, graph: &Path, path: &str, env_file: &Path) -> io::Result<Arc<GrantedFiles>> {
        Ok(Arc::new(granted::read(&graph.with_file_name(""), path, env_file)?))
    }

    fn variables(&self, env_file: &Path) -> HostVariables {
        HostVariables::with_dotenv(read_env_file(env_file))
    }

    fn describe(&self, _: &Path, from: &Function) -> Result<Json, Failure> {
        block_on(self.plugins.describe(from, self.top.parent().unwrap_or(Path::new(""))))
    }
}
