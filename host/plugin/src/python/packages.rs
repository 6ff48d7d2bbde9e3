//! Installs the packages that a script's `requirements.txt` or `pyproject.toml` names, into the cache.
//!
//! pip chooses the versions exactly as it would for the user, or is given those of `uv.lock`. Asking it for
//! pure-Python wheels only would make it fall back, in silence, to whichever old release last had one.
//!
//! A distribution with native code is then replaced by a pure wheel of the same version, if there is one. If not, it
//! stays for its Python files, and `extensions` decides what becomes of its native modules.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use osier_graph::Digest;
use serde::Deserialize;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::distribution::Distribution;
use super::{pip_install, uv};
use crate::cache::{Cache, blocking, read};
use crate::embedded::short_hex;
use crate::{Builder, tool};

const REQUIREMENTS: &str = "requirements.txt";
const PYPROJECT: &str = "pyproject.toml";

/// Asks pip for wheels that suit the interpreter's version of Python.
const FOR_INTERPRETER: [&str; 2] = ["--only-binary=:all:", "--python-version=3.14"];
/// Narrows that to wheels with no native code.
const PURE: [&str; 2] = ["--platform=any", "--implementation=py"];

pub struct Packages {
    pub folder: PathBuf,
    pub distributions: Vec<Distribution>,
    pub index: Index,
}

/// Where a list's packages come from.
pub struct Index {
    /// The list's folder, against which its paths are resolved.
    pub folder: PathBuf,
    /// Its lines that tell pip where to look, such as `--index-url`.
    options: Vec<u8>,
}

impl Index {
    /// A requirements file for exactly this distribution.
    pub fn pin(&self, cache: &Cache, distribution: &Distribution) -> Result<NamedTempFile> {
        let line = format!("{}=={}\n", distribution.name, distribution.version);
        scratch_file(cache, &[&self.options, line.as_bytes()].concat())
    }
}

fn scratch_file(cache: &Cache, content: &[u8]) -> Result<NamedTempFile> {
    let file = NamedTempFile::new_in(cache.folder("scratch")?)?;
    fs::write(file.path(), content)?;
    Ok(file)
}

/// The packages for `script`, from the nearest list of them up to the graph's folder.
///
/// Adds to `inputs` each path where it looks for a list.
pub async fn install(
    builder: &Builder,
    script: &Path,
    graph_dir: &Path,
    inputs: &mut Vec<PathBuf>,
) -> Result<Option<Packages>> {
    let graph_dir = fs::canonicalize(graph_dir.join("."))?;
    let above = script.ancestors().skip(2).take_while(|folder| folder.starts_with(&graph_dir));
    for folder in script.parent().into_iter().chain(above) {
        for list in [REQUIREMENTS, PYPROJECT].map(|name| folder.join(name)) {
            inputs.push(list.clone());
            if list.is_file() {
                let installed = install_list(builder, &list, folder, inputs).await;
                return installed.with_context(|| format!("cannot install the packages in {}", list.display()));
            }
        }
    }
    Ok(None)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PyProject {
    project: ProjectTable,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProjectTable {
    dependencies: Vec<String>,
}

async fn install_list(
    builder: &Builder,
    list: &Path,
    list_dir: &Path,
    inputs: &mut Vec<PathBuf>,
) -> Result<Option<Packages>> {
    let text = read(list)?;
    let mut index = Index { folder: list_dir.to_owned(), options: Vec::new() };
    let mut lock = None;
    let mut included = Vec::new();
    let mut requirements: Vec<OsString> = if list.ends_with(REQUIREMENTS) {
        index.options = index_options(&text);
        included = included_lists(list, inputs);
        vec!["--requirement".into(), list.into()]
    } else {
        let PyProject { project } = toml::from_slice(&text)?;
        if project.dependencies.is_empty() {
            return Ok(None);
        }
        lock = uv::find_lock(list_dir, inputs)?;
        ["--".to_owned()].into_iter().chain(project.dependencies).map(OsString::from).collect()
    };
    // The list may name relative paths, so its location matters as well as its text.
    let locked = lock.as_ref().map(|lock| read(lock)).transpose()?.unwrap_or_default();
    let key = Digest::of([list.as_os_str().as_encoded_bytes(), &text, &locked, &included].join(&0));
    let source = &index;
    let install = |target: PathBuf| async move {
        builder.report("installing Python packages");
        let mut working_dir = list_dir;
        let exported;
        // The project's own dependencies stay on the list, so that pip refuses a lock that no longer satisfies them.
        if let Some(lock) = &lock {
            exported = scratch_file(&builder.cache, &uv::export(builder, list_dir).await?)?;
            requirements.splice(..0, ["--requirement".into(), exported.path().into()]);
            working_dir = lock.parent().unwrap_or(list_dir);
        }
        install_as_user_would(&target, working_dir, &requirements).await?;
        for distribution in Distribution::all_in(&target)? {
            if distribution.is_from_index() && distribution.native_modules().next().is_some() {
                prefer_pure_wheel(builder, &distribution, &target, source).await?;
            }
        }
        Ok(())
    };
    let folder = builder.cache.set_up_once(&format!("python-packages-{}", short_hex(key)), install).await?;
    blocking(move || Ok(Some(Packages { distributions: Distribution::all_in(&folder)?, folder, index }))).await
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
    let pinned = index.pin(&builder.cache, distribution)?;
    if let Err(error) = tool::run(pip.arg("--requirement").arg(pinned.path())).await {
        tracing::debug!(distribution = distribution.name, %error, "found no pure wheel, so the native one stays");
        return Ok(());
    }

    distribution.uninstall()?;
    // File by file, since distributions can share a folder, as namespace packages do.
    for entry in WalkDir::new(scratch.path()) {
        let entry = entry?;
        let destination = target.join(entry.path().strip_prefix(scratch.path())?);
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
