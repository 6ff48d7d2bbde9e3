//! Installs the packages that a script's `requirements.txt` or `pyproject.toml` names, into the cache.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use osier_graph::Digest;
use serde::Deserialize;

use super::pip_install;
use crate::cache::read;
use crate::embedded::short;
use crate::{Builder, tool};

const REQUIREMENTS: &str = "requirements.txt";
const PROJECT: &str = "pyproject.toml";

/// Asks pip for wheels that run anywhere, chosen for the interpreter's version of Python.
const PURE: [&str; 4] = ["--only-binary=:all:", "--platform=any", "--implementation=py", "--python-version=3.14"];

/// The folder of packages for `script`, going by the nearest list of them up to the graph's folder.
pub async fn install(
    builder: &Builder,
    script: &Path,
    graph_dir: &Path,
    inputs: &mut Vec<PathBuf>,
) -> Result<Option<PathBuf>> {
    let top = fs::canonicalize(graph_dir.join("."))?;
    let above = script.ancestors().skip(2).take_while(|folder| folder.starts_with(&top));
    for folder in script.parent().into_iter().chain(above) {
        for list in [REQUIREMENTS, PROJECT].map(|name| folder.join(name)) {
            inputs.push(list.clone());
            if list.is_file() {
                let installed = install_list(builder, &list, folder).await;
                return installed.with_context(|| format!("cannot install the packages in {}", list.display()));
            }
        }
    }
    Ok(None)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PyProject {
    project: Project,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    dependencies: Vec<String>,
}

async fn install_list(builder: &Builder, list: &Path, folder: &Path) -> Result<Option<PathBuf>> {
    let text = read(list)?;
    let wanted: Vec<OsString> = if list.ends_with(REQUIREMENTS) {
        vec!["--requirement".into(), list.into()]
    } else {
        let PyProject { project } = toml::from_slice(&text)?;
        if project.dependencies.is_empty() {
            return Ok(None);
        }
        ["--".to_owned()].into_iter().chain(project.dependencies).map(OsString::from).collect()
    };
    // The list may name paths, so its place matters as well as its text.
    let name = format!("packages-{}", short(Digest::of([list.as_os_str().as_encoded_bytes(), &text].join(&0))));
    let fill = |target: PathBuf| async move {
        builder.report("installing Python packages");
        if tool::run(pip_install(&target).await?.current_dir(folder).args(PURE).args(&wanted)).await.is_err() {
            // Many packages, such as PyYAML and MarkupSafe, ship native code but work without it.
            tool::run(pip_install(&target).await?.current_dir(folder).args(&wanted)).await?;
        }
        Ok(())
    };
    builder.cache.once(&name, fill).await.map(Some)
}
