//! `std:python`: an ordinary script of Osier's own, with the packages that its node names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use osier_graph::{Code, Digest};

use super::packages;
use crate::Builder;
use crate::embedded::{FileSet, short_hex, write};

const FOLDER: &str = "plugins/python";
const SCRIPT: &str = "osier_code/main.py";
/// Imports the packages, which makes the bundler take them and puts them in the snapshot.
const IMPORTS: &str = "osier_code/installed.py";

static SOURCE: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("std-python", &["plugins/python/osier_code/"]));

pub async fn build(builder: &Builder, requirements: &[String]) -> Result<Code> {
    let list = requirements.join("\n");
    let name = format!("{}-{}", SOURCE.name, short_hex(Digest::of(&list)));
    let fill = |root: PathBuf| async move {
        SOURCE.unpack(&root)?;
        if !list.is_empty() {
            add_packages(builder, &root.canonicalize()?.join(FOLDER), &list).await?;
        }
        Ok(())
    };
    let folder = builder.cache.set_up_once(&name, fill).await?.join(FOLDER);
    super::build(builder, &folder.join(SCRIPT), &folder).await
}

async fn add_packages(builder: &Builder, folder: &Path, list: &str) -> Result<()> {
    write(&folder.join("requirements.txt"), list.as_bytes())?;
    let installed = packages::install(builder, &folder.join(SCRIPT), folder, &mut Vec::new()).await;
    let installed = installed.context("cannot install `config.packages`")?;
    let distributions = installed.iter().flat_map(|packages| &packages.distributions);
    let is_module = |name: &&str| {
        name.starts_with(char::is_alphabetic) && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    };
    let modules: BTreeSet<_> = distributions.flat_map(|it| it.top_levels()).filter(is_module).collect();
    // If one cannot be imported, a program that asks for it is told why.
    let imports = modules.iter().map(|name| format!("try:\n    import {name}\nexcept Exception:\n    pass\n"));
    write(&folder.join(IMPORTS), String::from_iter(imports).as_bytes())
}
