//! An untrusted Python script: the standard library and the modules in its own folder. Nothing is installed, and no
//! program runs on the host to build it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use osier_graph::Code;
use serde_json::json;

use super::bundle::{PACKAGES, append_layer};
use super::sources::possible_imports;
use super::statements::words;
use crate::cache::blocking;
use crate::untrusted::{Folder, MAX_NAME_BYTES, extension};
use crate::{Builder, Script, component};

/// How many import statements are run ahead of the tasks. Any more still work, in each task.
const MAX_PRELOADS: usize = 1_000;

const NO_PACKAGES: &str = "an untrusted script can import only the standard library and the modules in its own \
                           folder, and links are not followed. No package is installed for it";

/// Takes each module and package at the top of the folder that `source` may import.
pub fn take_imports(folder: &mut Folder<'_>, source: &str) -> Result<()> {
    // The interpreter has its own `osier`; one beside the script is for editors.
    for name in BTreeSet::from_iter(possible_imports(source)).into_iter().filter(|name| *name != "osier") {
        folder.take(&format!("{name}.py"))?;
        take_package(folder, name, false)?;
    }
    Ok(())
}

/// Takes the modules below `name`, and the data of those folders that are within a package.
fn take_package(folder: &mut Folder<'_>, name: &str, is_in_package: bool) -> Result<()> {
    let entries = folder.list(name)?;
    let has = |file: &str| entries.contains(&format!("{name}/{file}"));
    if has("pyvenv.cfg") || name.ends_with("/node_modules") {
        return Ok(());
    }
    let is_in_package = is_in_package || has("__init__.py");
    for entry in &entries {
        let is_taken = (is_in_package || extension(entry) == "py") && folder.take(entry)?;
        if !is_taken {
            take_package(folder, entry, is_in_package)?;
        }
    }
    Ok(())
}

pub async fn build(builder: &Builder, script: &Script, folder: &str) -> Result<Code> {
    let tools = super::set_up(builder, &[]).await.context("cannot set up Python")?;
    let component = component::interpreter(&builder.cache, &tools).await?;
    let (cache, script, folder) = (builder.cache.clone(), script.clone(), folder.to_owned());
    let script = blocking(move || cache.put(&encode(&script, &folder)?)).await?;
    Ok(Code { component, script: Some(script) })
}

/// In the form that the SDK's `load` takes, as one layer.
fn encode(script: &Script, folder: &str) -> Result<Vec<u8>> {
    let has_packages = script.files.keys().any(|name| name.starts_with(PACKAGES));
    ensure!(!has_packages, "`{PACKAGES}` is a reserved name; put each package's own folder beside the script");
    let modules = script.files.iter().filter(|(name, _)| extension(name) == "py");
    let imports = modules.flat_map(|(_, source)| source.lines().filter_map(import_on));
    let imports: BTreeSet<_> = imports.take(MAX_PRELOADS).collect();
    // The SDK says this of a module that it cannot find, in place of its advice to install one.
    let advice: BTreeMap<_, _> =
        imports.iter().filter_map(|(module, _)| Some((words(module).next()?, NO_PACKAGES))).collect();
    let header = json!({ "main": script.main, "folder": folder, "imports": imports, "native_modules": advice });
    let mut encoded = Vec::new();
    append_layer(&mut encoded, header, &Vec::from_iter(&script.files))?;
    Ok(encoded)
}

/// The first module that a line imports, and the words after `from module import`.
///
/// A wrong answer only costs speed. [`super::statements`] is more exact, but crafted source can make it very slow.
fn import_on(line: &str) -> Option<(&str, Vec<&str>)> {
    let line = Some(line.trim_start_matches('\u{feff}').trim()).filter(|line| line.len() <= MAX_NAME_BYTES)?;
    match line.strip_prefix("import ") {
        Some(modules) => Some((modules.split([',', ' ', ';']).next()?, Vec::new())),
        None => {
            let (module, names) = line.strip_prefix("from ")?.split_once(" import ")?;
            Some((module, words(names).collect()))
        }
    }
}
