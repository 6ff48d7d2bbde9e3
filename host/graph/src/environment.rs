//! The environment variables and files that a node sees, and the variables that only the host sees.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::{Digest, Json, Template, TemplateError};

/// The host's variables: those of its process and, behind them, those of the `.env` beside the graph.
#[derive(Clone, Default, PartialEq)]
pub struct HostVariables(Arc<BTreeMap<String, String>>);

/// What a node sees in place of the process's environment and the disk. It never changes once the graph is loaded.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    files: Arc<GrantedFiles>,
    /// `None` if it is empty.
    digest: Option<Digest>,
    archive_digest: OnceLock<Digest>,
}

/// By path, which is relative to the graph's folder and separated by `/`.
pub type GrantedFiles = BTreeMap<String, GrantedFile>;

#[derive(Clone)]
pub struct GrantedFile {
    pub content: Arc<[u8]>,
    digest: Digest,
}

/// What a node's environment has in place of the secret `name`. It is the same in every run, and safe in a URL.
pub fn placeholder(name: &str) -> String {
    format!("osier-secret-{name}-placeholder")
}

impl HostVariables {
    pub fn with_dotenv(variables: BTreeMap<String, String>) -> Self {
        Self(Arc::new(variables))
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<String> {
        let is_set = |value: &String| !value.is_empty();
        std::env::var(name).ok().filter(is_set).or_else(|| self.0.get(name).cloned().filter(is_set))
    }

    pub fn expand(&self, template: &Template) -> Result<String, TemplateError> {
        template.expand(|name| self.get(name))
    }
}

/// The values may be secrets.
impl fmt::Debug for HostVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Environment {
    pub fn new(variables: BTreeMap<String, String>, files: Arc<GrantedFiles>) -> Self {
        if variables.is_empty() && files.is_empty() {
            return Self::default();
        }
        let contents: Vec<_> = files.iter().map(|(path, file)| (path, file.digest)).collect();
        let digest = Some(Digest::of(Json::of(&(&variables, contents)).text()));
        Self { variables, files, digest, archive_digest: OnceLock::new() }
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    pub fn files(&self) -> &Arc<GrantedFiles> {
        &self.files
    }

    /// Of all that it holds. `None` if it is empty.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// The same variables with other files.
    #[must_use]
    pub fn with_files(&self, files: Arc<GrantedFiles>) -> Self {
        Self::new(self.variables.clone(), files)
    }

    /// The files as the store keeps them: a line of JSON with each one's path and size, and then their contents.
    pub fn archive(&self) -> Vec<u8> {
        let index: Vec<_> = self.files.iter().map(|(path, file)| (path, file.content.len())).collect();
        let mut archive = format!("{}\n", Json::of(&index).text()).into_bytes();
        for file in self.files.values() {
            archive.extend_from_slice(&file.content);
        }
        archive
    }

    /// `None` if there are no files.
    pub fn archive_digest(&self) -> Option<Digest> {
        (!self.files.is_empty()).then(|| *self.archive_digest.get_or_init(|| Digest::of(self.archive())))
    }
}

/// The files of an [`Environment::archive`], or `None` if it is not one.
pub fn unpack_files(archive: &[u8]) -> Option<GrantedFiles> {
    let index_end = archive.iter().position(|&byte| byte == b'\n')?;
    let index: Vec<(String, usize)> = serde_json::from_slice(&archive[..index_end]).ok()?;
    let mut contents = &archive[index_end + 1..];
    index.into_iter().map(|(path, size)| Some((path, GrantedFile::new(contents.split_off(..size)?.to_vec())))).collect()
}

impl PartialEq for Environment {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Environment").field(&self.digest).finish()
    }
}

impl GrantedFile {
    pub fn new(content: Vec<u8>) -> Self {
        Self { digest: Digest::of(&content), content: content.into() }
    }
}

impl PartialEq for GrantedFile {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for GrantedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.digest.fmt(f)
    }
}
