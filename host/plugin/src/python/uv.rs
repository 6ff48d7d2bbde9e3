//! `uv.lock`, which uv itself turns into requirements for pip.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::process::Command;

use super::pip_install;
use crate::cache::read;
use crate::{Builder, tool};

const LOCK: &str = "uv.lock";
const VERSION: &str = "0.14.0";

/// The lock of the project in `folder`: its own, or that of the workspace around it. Adds its place to `inputs`.
pub fn find_lock(folder: &Path, inputs: &mut Vec<PathBuf>) -> Result<Option<PathBuf>> {
    for candidate in folder.ancestors() {
        let lock = candidate.join(LOCK);
        if candidate == folder || (lock.is_file() && has_member(&lock, folder.strip_prefix(candidate)?)?) {
            inputs.push(lock.clone());
            if lock.is_file() {
                return Ok(Some(lock));
            }
        }
    }
    Ok(None)
}

fn has_member(lock: &Path, member: &Path) -> Result<bool> {
    let lock: toml::Table =
        toml::from_slice(&read(lock)?).with_context(|| format!("cannot read {}", lock.display()))?;
    let packages = lock.get("package").and_then(toml::Value::as_array).into_iter().flatten();
    let mut sources = packages.filter_map(|package| package.get("source")?.as_table()).flat_map(toml::Table::values);
    Ok(sources.any(|source| source.as_str().is_some_and(|path| Path::new(path) == member)))
}

/// A requirements file with the locked dependencies of the project in `folder`. Its paths are from the lock's folder.
pub async fn export(builder: &Builder, folder: &Path) -> Result<Vec<u8>> {
    let install = |target: PathBuf| async move {
        tool::run(pip_install(&target).await?.arg(format!("uv=={VERSION}"))).await?;
        Ok(())
    };
    let tools = builder.cache.set_up_once(&format!("uv-{VERSION}"), install).await.context("cannot install uv")?;
    let mut uv = Command::new(tools.join("bin/uv"));
    uv.current_dir(folder).args(["export", "--frozen", "--offline", "--no-cache", "--format=requirements.txt"]);
    uv.args(["--no-default-groups", "--no-editable", "--no-emit-project", "--no-hashes", "--no-header"]);
    tool::run(&mut uv).await.with_context(|| format!("cannot read {LOCK}"))
}
