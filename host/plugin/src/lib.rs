//! Turns a node's source into a component, known by its digest.
//!
//! A script becomes its language's interpreter, built once, plus a bundle. A Cargo project, a `.wasm`
//! file or an `oci://` reference becomes a whole component. Tools are fetched on first use, and they and
//! all that they make stay in the cache folder, which any number of processes may share.

mod cache;
mod cache_dir;
mod cargo;
mod component;
mod embedded;
mod javascript;
mod link;
mod oci;
mod python;
mod record;
mod scaffold;
mod tool;
mod untrusted;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use osier_graph::{Blob, Code, Digest, Failure, FailureKind, Json, Source, code};

use crate::cache::Cache;
pub use crate::cache_dir::{cache_dir, cache_size, clear_cache};
pub use crate::scaffold::{Language, scaffold};
pub use crate::untrusted::{Script, Upload};

const DESCRIPTIONS: &str = "descriptions";

/// Builds plugins into a cache folder.
#[derive(Clone)]
pub struct Builder {
    cache: Cache,
    progress: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Builder {
    /// `progress` is called with a short phrase whenever slow work begins.
    pub fn new(cache_dir: PathBuf, progress: Arc<dyn Fn(&str) + Send + Sync>) -> Self {
        Self { cache: Cache::new(cache_dir), progress }
    }

    /// Builds `source`, unless nothing that it is made from has changed. `graph_dir` holds `osier.lock`.
    pub async fn build(&self, source: &Source, graph_dir: &Path) -> Result<Code, Failure> {
        match source {
            Source::JavaScript(file) => javascript::build(self, file).await,
            Source::Std => javascript::build_std(self).await,
            Source::Runner(runner) => match runner.language {
                code::Language::Python => python::runner::build(self, &runner.packages).await,
                code::Language::JavaScript => javascript::runner::build(self).await,
            },
            Source::Python(file) => python::build(self, file, graph_dir).await,
            Source::UntrustedScript(_) => Err(anyhow::anyhow!("an untrusted script is built by `build_untrusted`")),
            Source::Cargo(project) => cargo::build(self, project).await,
            Source::Component(file) => component::build(self, file).await,
            Source::Oci(reference) => oci::build(self, reference, graph_dir).await,
        }
        .map_err(failure)
    }

    /// Builds the untrusted script `file` from its own folder, without the files for which `is_withheld` is true.
    pub async fn build_untrusted(
        &self,
        file: &Path,
        graph_dir: &Path,
        is_withheld: impl Fn(&Path) -> bool + Send + 'static,
    ) -> Result<Code, Failure> {
        let (file, graph_dir) = (file.to_owned(), graph_dir.join("."));
        let read = move || {
            let script = Script::read(&file, &is_withheld)?;
            Ok((script, python::folder_within(&graph_dir.canonicalize()?, &file)?))
        };
        let (script, folder) = cache::blocking(read).await.map_err(failure)?;
        untrusted::build(self, &script, &folder).await.map_err(failure)
    }

    /// Builds an untrusted script, or copies a component into the cache.
    pub async fn build_upload(&self, upload: Upload<'_>) -> Result<Code, Failure> {
        match upload {
            Upload::Component(bytes) => component::build(self, &self.adopt(bytes)?.path).await,
            Upload::Script(script) => untrusted::build(self, script, "").await,
        }
        .map_err(failure)
    }

    /// A digest of the sources of `code`, which was just built from `source`. Unlike the digest of the code itself, it
    /// is the same on every machine.
    pub fn origin(&self, source: &Source, code: &Code) -> Digest {
        let sources = if let Source::Cargo(project) = source { cargo::origin(self, project, code) } else { None };
        sources.unwrap_or(code.script.as_ref().unwrap_or(&code.component).digest)
    }

    /// Puts bytes in the cache, such as code that comes back from the store.
    pub fn adopt(&self, bytes: &[u8]) -> Result<Blob, Failure> {
        self.cache.put(bytes).map_err(failure)
    }

    pub fn cached(&self, digest: Digest) -> Option<Blob> {
        self.cache.get(digest)
    }

    /// What [`Builder::cache_description`] was given for `key`.
    pub fn cached_description(&self, key: Digest) -> Option<Json> {
        Json::parse(&std::fs::read_to_string(self.cache.path(DESCRIPTIONS).join(key.hex())).ok()?).ok()
    }

    /// Keeps a plugin's description of a graph.
    pub fn cache_description(&self, key: Digest, description: &Json) -> Result<(), Failure> {
        let path = self.cache.folder(DESCRIPTIONS).map_err(failure)?.join(key.hex());
        cache::write_atomically(&path, description.text().as_bytes()).map_err(failure)
    }

    /// One `.wasm` file that holds all of `code`. Building that file gives the same code, and needs no tools.
    pub fn standalone(&self, code: &Code) -> Result<Vec<u8>, Failure> {
        component::to_standalone(code).map_err(failure)
    }

    fn report(&self, phrase: &str) {
        (self.progress)(phrase);
    }
}

/// The file of the Python module `name`, such as `agent.graph`, by its path from the project's `folder`.
pub fn python_module_file(folder: &Path, name: &str) -> Result<Option<PathBuf>, Failure> {
    python::module_file(folder, name).map_err(failure)
}

fn failure(error: anyhow::Error) -> Failure {
    FailureKind::Graph.because(format_args!("{error:#}"))
}
