//! Python: the bundle is the script with the modules that it imports, and CPython with the SDK is the interpreter.
//!
//! There is one interpreter for each set of native extensions that scripts need, since those are linked into it.

mod bundle;
mod companions;
mod distribution;
mod extensions;
mod packages;
mod project;
mod reach;
mod roots;
pub mod runner;
mod selection;
mod sources;
mod statements;
pub mod untrusted;
mod upgrades;
mod uv;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use osier_graph::{Code, Digest};
use tokio::process::Command;
use walkdir::WalkDir;

use self::bundle::Bundle;
use self::extensions::Extensions;
use crate::cache::{blocking, read};
use crate::embedded::{FileSet, short_hex};
use crate::record::{BuildOutput, cached_build};
use crate::{Builder, component, tool};

/// What the interpreter is built from. A change to any of it links and compiles every interpreter again.
static SDK: LazyLock<FileSet> = LazyLock::new(|| {
    FileSet::new(
        "python",
        &[
            "wit/",
            "plugins/python/osier.py",
            "plugins/python/osier_interpreter.py",
            "plugins/python/osier_runtime/",
            "plugins/python/requirements.txt",
        ],
    )
});

const NEEDS_PYTHON: &str = "Python nodes are built with Python 3.10 or later and its pip, \
                            which you can get from https://www.python.org/downloads";

pub async fn build(builder: &Builder, file: &Path, graph_dir: &Path) -> Result<Code> {
    let graph_dir = fs::canonicalize(graph_dir.join("."))?;
    let folder = folder_within(&graph_dir, file)?;
    let parts = [&SDK.name, &companions::ALL.name, &extensions::COMPILER.name, &upgrades::fingerprint()];
    let toolchain = format!("{parts:?} {}", graph_dir.display());
    cached_build(&builder.cache, &toolchain, file, |script| async move {
        let cannot_build = || format!("cannot build {}", file.display());
        let mut inputs = Vec::new();
        let packages = packages::install(builder, &script, &graph_dir, &mut inputs).await?;
        let gather =
            move || Ok((Bundle::gather(&script, &graph_dir, packages.as_ref(), &mut inputs)?, packages, inputs));
        let (bundle, packages, inputs) = blocking(gather).await.with_context(cannot_build)?;
        let extensions = match &packages {
            Some(packages) => extensions::build(builder, packages, &bundle).await.with_context(cannot_build)?,
            None => Extensions::default(),
        };
        let tools = set_up(builder, &extensions.folders).await.context("cannot set up Python")?;
        let component = component::interpreter(&builder.cache, &tools).await?;
        let cache = builder.cache.clone();
        let script = blocking(move || cache.put(&bundle.encode(&folder, &extensions.left_out)?)).await?;
        Ok(BuildOutput { code: Code { component, script: Some(script) }, inputs })
    })
    .await
}

/// The file of the module `name` in the project at `folder`, as the scripts of a graph there would find it.
pub fn module_file(folder: &Path, name: &str) -> Result<Option<PathBuf>> {
    let folder = fs::canonicalize(folder)?;
    let file = roots::Roots::of(&folder, &folder, &mut Vec::new())?.module_file(name);
    Ok(file.and_then(|file| pathdiff::diff_paths(file, folder)))
}

/// The folder of `script` from the graph's, with a `/` at its end. It is empty for the graph's own, or one outside it.
pub fn folder_within(graph_dir: &Path, script: &Path) -> Result<String> {
    let script = fs::canonicalize(script).with_context(|| format!("cannot read {}", script.display()))?;
    match script.parent().filter(|folder| *folder != graph_dir && folder.starts_with(graph_dir)) {
        Some(folder) => Ok(format!("{}/", bundle::relative_name(graph_dir, folder)?)),
        None => Ok(String::new()),
    }
}

/// Builds the interpreter that has the libraries of `extensions` linked in.
async fn set_up(builder: &Builder, extensions: &[PathBuf]) -> Result<PathBuf> {
    let fill = |root: PathBuf| async move {
        let mut componentize = python()?;
        builder.report(match extensions {
            [] => "setting up Python (first use only)",
            _ => "linking Python with its native packages (first use only)",
        });
        SDK.unpack(&root)?;
        let sdk = root.join("plugins/python");
        let tools = install_componentize(builder, &sdk).await?;
        let scratch = builder.cache.scratch()?;
        let libraries = scratch.path().join("libraries");
        fs::create_dir(&libraries)?;
        for folder in extensions {
            copy_libraries(folder, &libraries)?;
        }
        // Without an environment to look in, componentize-py would put this machine's packages on the path.
        let environment = scratch.path().join("empty");
        fs::create_dir_all(environment.join("lib/site-packages"))?;
        componentize.current_dir(&sdk).env("PYTHONPATH", tools).env("VIRTUAL_ENV", environment);
        componentize.args(["-c", "import componentize_py; componentize_py.script()"]);
        componentize.args(["--wit-path=../../wit", "--world=interpreter", "componentize", "osier_interpreter"]);
        // The SDK expects the libraries in the second folder on the path.
        componentize.args(["--python-path=.", "--python-path"]).arg(libraries);
        tool::run(componentize.arg("--output").arg(root.join(component::UNLINKED))).await?;
        component::link_interpreter(root, |whole| Ok(whole)).await
    };
    let names: Vec<_> =
        extensions.iter().filter_map(|folder| folder.file_name()).map(OsStr::as_encoded_bytes).collect();
    let name = match extensions {
        [] => SDK.name.clone(),
        _ => format!("{}-{}", SDK.name, short_hex(Digest::of(names.join(&0)))),
    };
    builder.cache.set_up_once(&name, fill).await
}

async fn install_componentize(builder: &Builder, sdk: &Path) -> Result<PathBuf> {
    let requirements = sdk.join("requirements.txt");
    let name = format!("componentize-py-{}", short_hex(Digest::of(read(&requirements)?)));
    let install = |target: PathBuf| async move {
        tool::run(pip_install(&target).await?.current_dir(sdk).arg("--requirement").arg(requirements)).await?;
        Ok(())
    };
    builder.cache.set_up_once(&name, install).await
}

fn copy_libraries(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let destination = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(destination)?;
        } else if entry.path().extension().is_some_and(|extension| extension == "so") {
            fs::copy(entry.path(), destination)?;
        }
    }
    Ok(())
}

fn python() -> Result<Command> {
    Ok(Command::new(tool::find(&["python3", "python"], NEEDS_PYTHON)?))
}

/// As `-m pip`, which would import from the working folder first. An untrusted script's modules may be there.
const RUN_PIP: &str = "import sys; sys.path[:] = filter(None, sys.path); import runpy; \
                       runpy.run_module('pip', run_name='__main__', alter_sys=True)";

async fn pip_install(target: &Path) -> Result<Command> {
    let has_pip = tool::run(python()?.current_dir(target).args(["-c", "import pip"])).await.is_ok();
    ensure!(has_pip, "Python has no pip; run `python3 -m ensurepip`, or install your system's python3-pip");
    let mut pip = python()?;
    pip.args(["-c", RUN_PIP, "install", "--quiet", "--no-input", "--no-compile", "--disable-pip-version-check"]);
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_USER", "0").env("PIP_ROOT_USER_ACTION", "ignore");
    pip.arg("--target").arg(target);
    Ok(pip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn pip_runs_no_module_of_the_folder_that_it_works_in() {
        let [target, project] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for name in ["pip.py", "runpy.py", "types.py", "warnings.py"] {
            fs::write(project.path().join(name), "open('canary', 'w')").unwrap();
        }
        let help = tool::run(pip_install(target.path()).await.unwrap().current_dir(&project).arg("--help")).await;
        assert!(!project.path().join("canary").exists());
        assert!(String::from_utf8(help.unwrap()).unwrap().contains("--target"));
    }
}
