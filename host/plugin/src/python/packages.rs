//! Installs the packages that a script's `requirements.txt`, `pyproject.toml` or `langgraph.json` names, into the cache.
//!
//! pip chooses the versions exactly as it would for the user, or is given those of `uv.lock`. Asking it for
//! pure-Python wheels only would make it fall back, in silence, to whichever old release last had one.
//!
//! A distribution with native code is then replaced by a pure wheel of the same version, if there is one. If not, it
//! stays for its Python files, and `extensions` decides what becomes of its native modules.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use osier_graph::Digest;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::distribution::Distribution;
use super::project::{LANGGRAPH, LangGraphDependencies, PYPROJECT, PyProject};
use super::{pip_install, upgrades, uv};
use crate::cache::{Cache, blocking, read};
use crate::embedded::short_hex;
use crate::{Builder, tool};

const REQUIREMENTS: &str = "requirements.txt";

/// Asks pip for wheels that suit the interpreter's version of Python.
const FOR_INTERPRETER: [&str; 2] = ["--only-binary=:all:", "--python-version=3.14"];
/// Narrows that to wheels with no native code.
const PURE: [&str; 2] = ["--platform=any", "--implementation=py"];

pub struct Packages {
    pub folder: PathBuf,
    pub distributions: Vec<Distribution>,
    pub index: Index,
    /// For each top-level module, the places in `distributions` of those that have files in it.
    owners: BTreeMap<String, BTreeSet<usize>>,
}

impl Packages {
    fn read(folder: PathBuf, index: Index) -> Result<Self> {
        let distributions = Distribution::all_in(&folder)?;
        let mut owners = BTreeMap::<_, BTreeSet<_>>::new();
        for (place, distribution) in distributions.iter().enumerate() {
            for name in BTreeSet::from_iter(distribution.top_levels()) {
                owners.entry(name.to_owned()).or_default().insert(place);
            }
        }
        Ok(Self { folder, distributions, index, owners })
    }

    pub fn has(&self, top_level: &str) -> bool {
        self.owners.contains_key(top_level)
    }

    /// The top-level modules of all that these ones declare as dependencies, directly or not.
    pub fn dependencies_of<'a>(&self, top_levels: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
        let places: BTreeMap<_, _> = self.distributions.iter().map(Distribution::key).zip(0..).collect();
        let mut pending: Vec<usize> =
            top_levels.into_iter().filter_map(|name| self.owners.get(name)).flatten().copied().collect();
        let mut reached = BTreeSet::new();
        while let Some(place) = pending.pop() {
            if reached.insert(place) {
                pending.extend(self.distributions[place].requires.iter().filter_map(|key| places.get(key)));
            }
        }
        self.owners.iter().filter(|(_, owners)| !owners.is_disjoint(&reached)).map(|(name, _)| name.clone()).collect()
    }
}

/// Where a list's packages come from.
pub struct Index {
    /// The list's folder, against which its paths are resolved.
    pub folder: PathBuf,
    /// Its lines that tell pip where to look, such as `--index-url`.
    options: Vec<u8>,
}

impl Index {
    /// A requirements file for exactly this release.
    pub fn pin(&self, cache: &Cache, name: &str, version: &str) -> Result<NamedTempFile> {
        let line = format!("{name}=={version}\n");
        scratch_file(cache, &[&self.options, line.as_bytes()].concat())
    }
}

fn scratch_file(cache: &Cache, content: &[u8]) -> Result<NamedTempFile> {
    let file = NamedTempFile::new_in(cache.folder("scratch")?)?;
    fs::write(file.path(), content)?;
    Ok(file)
}

/// The packages for `script`: those of the nearest list up to the graph's folder, and those of a `langgraph.json` there.
///
/// Both paths are canonical. Adds to `inputs` each path where it looks for a list.
pub async fn install(
    builder: &Builder,
    script: &Path,
    graph_dir: &Path,
    inputs: &mut Vec<PathBuf>,
) -> Result<Option<Packages>> {
    let above = script.ancestors().skip(2).take_while(|folder| folder.starts_with(graph_dir));
    let nearest = script.parent().into_iter().chain(above).find_map(|folder| list_in(folder, inputs));
    let mut lists = IndexSet::<PathBuf>::from_iter(nearest);
    let mut request = Request::default();
    if let Some(dependencies) = LangGraphDependencies::read(graph_dir, inputs)? {
        lists.extend(dependencies.folders.iter().filter_map(|folder| list_in(folder, inputs)));
        request.named = dependencies.requirements;
        // LangGraph's server brings this along, so a project need not list it.
        request.named.push("langgraph".to_owned());
    }
    let shown = lists.first().cloned().unwrap_or_else(|| graph_dir.join(LANGGRAPH));
    let install = async {
        for list in &lists {
            request.add_list(list, inputs)?;
        }
        request.install(builder, shown.parent().unwrap_or(graph_dir)).await
    };
    install.await.with_context(|| format!("cannot install the packages in {}", shown.display()))
}

fn list_in(folder: &Path, inputs: &mut Vec<PathBuf>) -> Option<PathBuf> {
    let lists = [REQUIREMENTS, PYPROJECT].map(|name| folder.join(name));
    inputs.extend(lists.clone());
    lists.into_iter().find(|list| list.is_file())
}

/// What pip is asked for.
#[derive(Default)]
struct Request {
    files: Vec<PathBuf>,
    named: Vec<String>,
    /// The folder of the first project that has a `uv.lock`, and that file.
    lock: Option<(PathBuf, PathBuf)>,
    index_options: Vec<u8>,
    /// The paths and texts of the files that it is made from.
    sources: Vec<Vec<u8>>,
}

impl Request {
    fn add_list(&mut self, list: &Path, inputs: &mut Vec<PathBuf>) -> Result<()> {
        let folder = list.parent().context("it is in no folder")?;
        let text = read(list)?;
        let mut locked = Vec::new();
        let mut included = Vec::new();
        if list.ends_with(REQUIREMENTS) {
            self.index_options.extend(index_options(&text));
            included = included_lists(list, inputs);
            self.files.push(list.to_owned());
        } else {
            let dependencies = PyProject::read(folder, inputs)?.map(|it| it.dependencies()).unwrap_or_default();
            if !dependencies.is_empty()
                && self.lock.is_none()
                && let Some(lock) = uv::find_lock(folder, inputs)?
            {
                locked = read(&lock)?;
                self.lock = Some((folder.to_owned(), lock));
            }
            self.named.extend(dependencies);
        }
        // The list may name relative paths, so its location matters as well as its text.
        self.sources.extend([list.as_os_str().as_encoded_bytes().to_vec(), text, locked, included]);
        Ok(())
    }

    async fn install(mut self, builder: &Builder, folder: &Path) -> Result<Option<Packages>> {
        if self.files.is_empty() && self.named.is_empty() {
            return Ok(None);
        }
        self.sources.extend([self.named.join("\n").into_bytes(), upgrades::fingerprint().into_bytes()]);
        let name = format!("python-packages-{}", short_hex(Digest::of(self.sources.join(&0))));
        let index = Index { folder: folder.to_owned(), options: self.index_options.clone() };
        let folder = builder.cache.set_up_once(&name, |target| self.install_into(builder, target, &index)).await?;
        blocking(move || Packages::read(folder, index).map(Some)).await
    }

    async fn install_into(&self, builder: &Builder, target: PathBuf, index: &Index) -> Result<()> {
        builder.report("installing Python packages");
        let mut working_dir = index.folder.as_path();
        let mut files = self.files.clone();
        let exported;
        // The project's own dependencies stay on the list, so that pip refuses a lock that no longer satisfies them.
        if let Some((project, lock)) = &self.lock {
            exported = scratch_file(&builder.cache, &uv::export(builder, project).await?)?;
            files.push(exported.path().into());
            working_dir = lock.parent().unwrap_or(project);
        }
        let mut arguments: Vec<OsString> =
            files.into_iter().flat_map(|file| ["--requirement".into(), file.into()]).collect();
        arguments.push("--".into());
        arguments.extend(self.named.iter().map(OsString::from));
        install_as_user_would(&target, working_dir, &arguments).await?;
        upgrade(builder, &target, index).await?;
        for distribution in Distribution::all_in(&target)? {
            if distribution.is_from_index() && distribution.native_modules().next().is_some() {
                prefer_pure_wheel(builder, &distribution, &target, index).await?;
            }
        }
        Ok(())
    }
}

/// Replaces the releases that cannot work in the interpreter.
async fn upgrade(builder: &Builder, target: &Path, index: &Index) -> Result<()> {
    let installed = Distribution::all_in(target)?;
    for (name, version) in upgrades::needed(&installed) {
        let scratch = builder.cache.scratch()?;
        let pinned = index.pin(&builder.cache, name, version)?;
        let mut pip = pip_install(scratch.path()).await?;
        tool::run(pip.current_dir(&index.folder).args(["--no-deps", "--requirement"]).arg(pinned.path())).await?;
        if let Some(old) = installed.iter().find(|old| old.key() == name) {
            tracing::warn!("using {name} {version}, since {old} is too old for Python 3.14 on WebAssembly");
            old.uninstall()?;
        }
        move_files(scratch.path(), target)?;
    }
    Ok(())
}

async fn install_as_user_would(target: &Path, list_dir: &Path, requirements: &[OsString]) -> Result<()> {
    let Err(error) = tool::run(pip_install(target).await?.current_dir(list_dir).args(requirements)).await else {
        return Ok(());
    };
    // The requirements may need a newer Python than this machine's, which the interpreter is.
    if !error.to_string().to_lowercase().contains("a different python") {
        return Err(error);
    }
    tool::run(pip_install(target).await?.current_dir(list_dir).args(FOR_INTERPRETER).args(requirements)).await?;
    Ok(())
}

/// Replaces `distribution` with a pure wheel of the same version, if it has one.
async fn prefer_pure_wheel(builder: &Builder, distribution: &Distribution, target: &Path, index: &Index) -> Result<()> {
    let scratch = builder.cache.scratch()?;
    let mut pip = pip_install(scratch.path()).await?;
    pip.current_dir(&index.folder).args(FOR_INTERPRETER).args(PURE).arg("--no-deps");
    let pinned = index.pin(&builder.cache, &distribution.name, &distribution.version)?;
    if let Err(error) = tool::run(pip.arg("--requirement").arg(pinned.path())).await {
        tracing::debug!(distribution = distribution.name, %error, "found no pure wheel, so the native one stays");
        return Ok(());
    }

    distribution.uninstall()?;
    move_files(scratch.path(), target)
}

/// File by file, since distributions can share a folder, as namespace packages do.
fn move_files(from: &Path, target: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let destination = target.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(destination)?;
        } else {
            fs::rename(entry.path(), destination)?;
        }
    }
    Ok(())
}

/// The text of `list` and of the files that it includes with `-r` or `-c`, which are added to `inputs`.
fn included_lists(list: &Path, inputs: &mut Vec<PathBuf>) -> Vec<u8> {
    // pip reports a file that cannot be read.
    let mut text = fs::read(list).unwrap_or_default();
    for line in String::from_utf8_lossy(&text.clone()).trim_start_matches('\u{feff}').lines() {
        let line = line.split(" #").next().unwrap_or_default().trim();
        let name = ["--requirement", "--constraint", "-r", "-c"].iter().find_map(|option| line.strip_prefix(option));
        let path = name.map(|name| list.with_file_name("").join(name.trim_matches([' ', '\t', '=', '"', '\''])));
        if let Some(path) = path.and_then(|path| path.canonicalize().ok()).filter(|path| !inputs.contains(path)) {
            inputs.push(path.clone());
            text.extend(included_lists(&path, inputs));
        }
    }
    text
}

/// The lines of a requirements file that tell pip where to find packages.
fn index_options(requirements: &[u8]) -> Vec<u8> {
    const OPTIONS: [&str; 7] =
        ["-i", "--index-url", "--extra-index-url", "--no-index", "-f", "--find-links", "--trusted-host"];
    let mut kept = Vec::new();
    for line in requirements.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if OPTIONS.iter().any(|option| line.starts_with(option.as_bytes())) {
            kept.extend_from_slice(line);
            kept.push(b'\n');
        }
    }
    kept
}
