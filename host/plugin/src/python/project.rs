//! What a project's `pyproject.toml` and `langgraph.json` say about where its code is and what it needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use path_clean::clean;
use serde::Deserialize;
use toml::Value;

use crate::cache::read;

pub const PYPROJECT: &str = "pyproject.toml";
pub const LANGGRAPH: &str = "langgraph.json";
const BOM: &[u8] = "\u{feff}".as_bytes();

pub struct PyProject(Value);

impl PyProject {
    /// The one in `folder`, if there is one. Adds its place to `inputs`.
    pub fn read(folder: &Path, inputs: &mut Vec<PathBuf>) -> Result<Option<Self>> {
        let Some(bytes) = read_if_present(&folder.join(PYPROJECT), inputs)? else { return Ok(None) };
        let table =
            toml::from_slice(&bytes).with_context(|| format!("cannot read {}", folder.join(PYPROJECT).display()));
        Ok(Some(Self(Value::Table(table?))))
    }

    fn get(&self, path: &str) -> Option<&Value> {
        path.split('.').try_fold(&self.0, |value, key| value.get(key))
    }

    fn list(&self, path: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.get(path).and_then(Value::as_array).into_iter().flatten()
    }

    fn strings(&self, path: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.list(path).filter_map(Value::as_str)
    }

    fn package_dirs(&self) -> impl Iterator<Item = (&str, &str)> {
        let table = self.get("tool.setuptools.package-dir").and_then(Value::as_table);
        table.into_iter().flatten().filter_map(|(name, folder)| Some((name.as_str(), folder.as_str()?)))
    }

    pub fn dependencies(&self) -> Vec<String> {
        self.strings("project.dependencies").map(str::to_owned).collect()
    }

    /// The top-level packages that it gives a folder each.
    pub fn named_packages(&self) -> Vec<(&str, &str)> {
        let of_setuptools = self.package_dirs().filter(|(name, _)| !name.is_empty() && !name.contains('.'));
        let of_hatch = self.strings("tool.hatch.build.targets.wheel.packages").map(|folder| {
            let folder = folder.trim_end_matches('/');
            (folder.rsplit('/').next().unwrap_or(folder), folder)
        });
        of_setuptools.chain(of_hatch).collect()
    }

    /// The folders in which its build tool looks for packages.
    pub fn package_roots(&self) -> Vec<&str> {
        let mut roots: Vec<_> = self.package_dirs().filter(|(name, _)| name.is_empty()).map(|(_, root)| root).collect();
        roots.extend(self.strings("tool.setuptools.packages.find.where"));
        roots.extend(self.list("tool.poetry.packages").filter_map(|package| package.get("from")?.as_str()));
        roots.extend(self.get("tool.uv.build-backend.module-root").and_then(Value::as_str));
        roots
    }
}

/// The `dependencies` of a `langgraph.json`.
#[derive(Default)]
pub struct LangGraphDependencies {
    pub folders: Vec<PathBuf>,
    /// Those that are for pip.
    pub requirements: Vec<String>,
}

impl LangGraphDependencies {
    /// Those of the file in `folder`, if there is one. Adds its place to `inputs`.
    pub fn read(folder: &Path, inputs: &mut Vec<PathBuf>) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            dependencies: Vec<String>,
        }

        let path = folder.join(LANGGRAPH);
        let Some(bytes) = read_if_present(&path, inputs)? else { return Ok(None) };
        let file: File = serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
        let (folders, requirements): (Vec<_>, _) = file.dependencies.into_iter().partition(|it| it.starts_with('.'));
        Ok(Some(Self { folders: folders.iter().map(|local| clean(folder.join(local))).collect(), requirements }))
    }
}

fn read_if_present(path: &Path, inputs: &mut Vec<PathBuf>) -> Result<Option<Vec<u8>>> {
    inputs.push(path.to_owned());
    if !path.is_file() {
        return Ok(None);
    }
    let bytes = read(path)?;
    Ok(Some(bytes.strip_prefix(BOM).unwrap_or(&bytes).to_vec()))
}
