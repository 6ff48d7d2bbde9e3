//! The `Intl` feature. Its data is large, so it has tools of its own, and a script gets only the locales that it names.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::bundle::Bundle;
use super::features::{self, has_word};
use super::{NEEDS_NODE, esbuild, npm_install};
use crate::cache::read;
use crate::embedded::FileSet;
use crate::{Builder, tool};

const FOLDER: &str = "plugins/js/intl/";
static SOURCE: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("js-intl", &[FOLDER]));

/// The methods count only after a dot, since many packages have their names in a list of what all objects inherit.
const NAMES: [&str; 4] = ["Intl", ".toLocaleString", ".toLocaleDateString", ".toLocaleTimeString"];

pub fn is_used(bundle: &Bundle) -> bool {
    NAMES.iter().any(|name| has_word(&bundle.code, name))
}

pub async fn code_for(builder: &Builder, tools: &Path, bundle: &Bundle) -> Result<Vec<u8>> {
    let folder = set_up(builder, tools).await.context("cannot set up `Intl`")?.join(FOLDER);
    let is_data = |file: &Path| file.extension().is_some_and(|extension| extension == "json" || extension == "txt");
    let sources: Vec<_> = bundle.own_files.iter().filter(|file| !is_data(file)).collect();
    let scratch = builder.cache.scratch()?;
    let list = scratch.path().join("sources.json");
    fs::write(&list, serde_json::to_vec(&sources)?)?;
    let mut node = Command::new(tool::find(&["node"], NEEDS_NODE)?);
    let locales = tool::run(node.current_dir(&folder).arg("built/bundle-locales.js").arg(list)).await?;
    Ok([read(&folder.join("built/index.js"))?, locales].concat())
}

pub async fn set_up(builder: &Builder, tools: &Path) -> Result<PathBuf> {
    let fill = |root: PathBuf| async move {
        builder.report("setting up Intl for JavaScript (first use only)");
        SOURCE.unpack(&root)?;
        let folder = root.join(FOLDER);
        tool::run(npm_install()?.current_dir(&folder)).await?;
        // Its `tsconfig.json` extends a file that is not here.
        let common = ["--outdir=built", "--tsconfig-raw={}"];
        tool::run(esbuild(tools)?.current_dir(&folder).arg("index.ts").args(common).args(features::FLAGS)).await?;
        let for_node = ["bundle-locales.ts", "--platform=node", "--format=esm"];
        tool::run(esbuild(tools)?.current_dir(&folder).args(for_node).args(common)).await?;
        Ok(())
    };
    builder.cache.set_up_once(&SOURCE.name, fill).await
}
