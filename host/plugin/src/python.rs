//! Python: the bundle is the script with the modules that it imports, and CPython with the SDK is the interpreter.

mod bundle;
mod distribution;
mod packages;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use osier_graph::Code;
use tokio::process::Command;

use crate::cache::blocking;
use crate::embedded::FileSet;
use crate::record::{BuildOutput, cached_build};
use crate::{Builder, component, tool};

static SDK: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("python", &["wit/", "plugins/python/"]));

const NEEDS_PYTHON: &str = "Python nodes are built with Python 3.10 or later and its pip, \
                            which you can get from https://www.python.org/downloads";

pub async fn build(builder: &Builder, file: &Path, graph_dir: &Path) -> Result<Code> {
    cached_build(&builder.cache, &SDK.name, file, |canonical| async move {
        let tools = set_up(builder).await.context("cannot set up Python")?;
        let component = component::interpreter(&builder.cache, &tools).await?;
        let mut inputs = Vec::new();
        let packages = packages::install(builder, &canonical, graph_dir, &mut inputs).await?;
        let cache = builder.cache.clone();
        blocking(move || {
            let script = bundle::make(&canonical, packages.as_ref(), &mut inputs)?;
            Ok(BuildOutput { code: Code { component, script: Some(cache.put(&script)?) }, inputs })
        })
        .await
        .with_context(|| format!("cannot build {}", file.display()))
    })
    .await
}

/// Installs componentize-py and builds the interpreter.
async fn set_up(builder: &Builder) -> Result<PathBuf> {
    let fill = |root: PathBuf| async move {
        let mut componentize = python()?;
        builder.report("setting up Python (first use only)");
        SDK.unpack(&root)?;
        let sdk = root.join("plugins/python");
        let tools = builder.cache.scratch()?;
        tool::run(pip_install(tools.path()).await?.current_dir(&sdk).arg("--requirement=requirements.txt")).await?;
        // Without an environment to look in, componentize-py would put this machine's packages on the path.
        let environment = tools.path().join("empty");
        std::fs::create_dir_all(environment.join("lib/site-packages"))?;
        componentize.current_dir(&sdk).env("PYTHONPATH", tools.path()).env("VIRTUAL_ENV", environment);
        componentize.args(["-c", "import componentize_py; componentize_py.script()"]);
        componentize.args(["--wit-path=../../wit", "--world=interpreter", "componentize", "osier_interpreter"]);
        tool::run(componentize.arg("--output").arg(root.join(component::UNLINKED))).await?;
        component::link_interpreter(root, |whole| Ok(whole)).await
    };
    builder.cache.set_up_once(&SDK.name, fill).await
}

fn python() -> Result<Command> {
    Ok(Command::new(tool::find(&["python3", "python"], NEEDS_PYTHON)?))
}

async fn pip_install(target: &Path) -> Result<Command> {
    let has_pip = tool::run(python()?.current_dir(target).args(["-c", "import pip"])).await.is_ok();
    ensure!(has_pip, "Python has no pip; run `python3 -m ensurepip`, or install your system's python3-pip");
    let mut pip = python()?;
    pip.args(["-m", "pip", "install", "--quiet", "--no-input", "--no-compile", "--disable-pip-version-check"]);
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_USER", "0").env("PIP_ROOT_USER_ACTION", "ignore");
    pip.arg("--target").arg(target);
    Ok(pip)
}
