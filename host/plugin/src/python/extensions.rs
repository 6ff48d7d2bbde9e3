//! Native extension modules: which of them a script needs, and compiling those to WebAssembly.
//!
//! A distribution is compiled if the script may import it and it cannot be imported without its native part. So those
//! that merely go faster with one, such as PyYAML, need no compiler. If one cannot be compiled, the build fails only
//! when the script is certain to import it. Otherwise it is left out, and importing it says why.
//!
//! The compiling is done by `plugins/python/osier_compile`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use tokio::process::Command;

use super::bundle::Bundle;
use super::distribution::Distribution;
use super::packages::Packages;
use super::reach::{self, top_level};
use super::statements::Certainty;
use crate::cache::write_atomically;
use crate::embedded::FileSet;
use crate::{Builder, tool};

/// Names the compilers and their settings in the cache. Change it when what they made before would no longer do.
const TOOLCHAIN: &str = "1";
const CONDA_PACKAGES: [&str; 4] = ["rust=1.96.0", "rust-src=1.96.0", "python=3.14", "pip"];
const ZIG: &str = "ziglang==0.15.2";
const BUILD_TOOLS: [&str; 3] = ["maturin", "setuptools", "bdist_wheel"];
/// These need C++ or the system's libraries, which their wheels do not show and a build takes minutes to find out.
const UNBUILDABLE: [&str; 6] = ["cffi", "cryptography", "greenlet", "grpcio", "lxml", "psutil"];

const NEEDS_MICROMAMBA: &str = "Osier uses it to install the compilers for Python's native packages; \
                                see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html";

pub static COMPILER: LazyLock<FileSet> =
    LazyLock::new(|| FileSet::new("python-compile", &["plugins/python/osier_compile/"]));

#[derive(Default)]
pub struct Extensions {
    /// For each distribution that was compiled, a folder of its libraries that is named for what is in it.
    pub folders: Vec<PathBuf>,
    /// Each other native module, with what to tell whoever imports it.
    pub left_out: BTreeMap<String, String>,
}

impl Extensions {
    fn leave_out(&mut self, distribution: &Distribution, reason: &str) {
        for module in distribution.native_modules() {
            self.left_out.insert(module.clone(), explain(distribution, &module, reason));
        }
    }
}

fn explain(distribution: &Distribution, module: &str, reason: &str) -> String {
    format!("{distribution} needs native code (`{module}`), which {reason}")
}

fn cannot_build(obstacle: &str) -> String {
    format!(
        "Osier cannot build for WebAssembly, because {obstacle}; use another package, or a version that is pure Python"
    )
}

/// Why importing `package` must fail, if it needs native code of its own that cannot be compiled.
pub fn why_unusable(package: &str, packages: &Packages, bundle: &Bundle) -> Result<Option<String>> {
    for distribution in &packages.distributions {
        let mut own = distribution.native_modules().filter(|module| top_level(module) == package).peekable();
        if own.peek().is_some()
            && let Some(obstacle) = obstacle(distribution)?
        {
            let imported = reach::modules(bundle, [package.to_owned()], Certainty::Conditional);
            if let Some(module) = own.find(|module| imported.contains(module)) {
                return Ok(Some(explain(distribution, &module, &cannot_build(&obstacle))));
            }
        }
    }
    Ok(None)
}

pub async fn build(builder: &Builder, packages: &Packages, bundle: &Bundle) -> Result<Extensions> {
    let certain = reach::modules(bundle, [bundle.main_module()], Certainty::Always);
    let possible = reach::modules(bundle, bundle.entry_modules(), Certainty::Sometimes);
    let mut extensions = Extensions::default();
    let mut wanted = Vec::new();
    // Every refusal comes before the first compiler starts.
    for distribution in packages.distributions.iter().filter(|found| found.native_modules().next().is_some()) {
        let needed_module = distribution.native_modules().find(|module| certain.contains(module));
        if let Some(obstacle) = obstacle(distribution)? {
            let reason = cannot_build(&obstacle);
            // NumPy and its like import their native modules under conditions that always hold.
            let mut modules = distribution.native_modules();
            let is_needed = |module: &String| {
                certain.contains(top_level(module))
                    && is_imported_by_its_package(module, bundle, Certainty::Conditional)
            };
            if let Some(module) = needed_module.or_else(|| modules.find(is_needed)) {
                bail!(explain(distribution, &module, &reason));
            }
            extensions.leave_out(distribution, &reason);
        } else if needed_module.is_some() || needs_native_part(distribution, bundle, &possible) {
            wanted.push((distribution, needed_module));
        } else {
            extensions.leave_out(
                distribution,
                "was not built; to have it built, import that module at the top of the script",
            );
        }
    }

    for (index, (distribution, needed_module)) in wanted.iter().enumerate() {
        let name = format!("python-extension-{TOOLCHAIN}-{}-{}", distribution.name, distribution.version);
        // A failure is remembered, so that each edit to a script that can do without it does not try again.
        let failure_note = builder.cache.folder("tools")?.join(format!("{name}.failed"));
        if needed_module.is_none() && !builder.cache.is_set_up(&name) && failure_note.exists() {
            extensions.leave_out(distribution, &fs::read_to_string(&failure_note)?);
            continue;
        }
        let place = format!("{} of {}", index + 1, wanted.len());
        let fill = |output| compile(builder, packages, distribution, output, &place);
        match (builder.cache.set_up_once(&name, fill).await, needed_module) {
            (Ok(folder), _) => extensions.folders.push(folder),
            (Err(error), Some(module)) => bail!(explain(distribution, module, &format!("failed to build: {error:#}"))),
            (Err(error), None) => {
                builder.report(&format!("leaving out the native part of {distribution}, which failed to build"));
                let reason =
                    format!("failed to build (to try again, import that module at the top of the script): {error:#}");
                write_atomically(&failure_note, reason.as_bytes())?;
                extensions.leave_out(distribution, &reason);
            }
        }
    }
    if !extensions.folders.is_empty() {
        extensions.folders.push(compile_snapshot_helper(builder).await?);
    }
    Ok(extensions)
}

/// The distributions whose native parts importing `package` is certain to need.
pub fn needed_by<'a>(package: &str, packages: &'a Packages, bundle: &Bundle) -> impl Iterator<Item = &'a Distribution> {
    let certain = reach::modules(bundle, [package.to_owned()], Certainty::Always);
    packages.distributions.iter().filter(move |found| found.native_modules().any(|module| certain.contains(&module)))
}

/// Why `distribution` cannot be compiled, as far as its wheel shows.
fn obstacle(distribution: &Distribution) -> Result<Option<String>> {
    Ok(match distribution.build_tool()? {
        None => Some("its wheel does not say how it is built".to_owned()),
        Some(tool) if !BUILD_TOOLS.contains(&tool.as_str()) => Some(format!("it is built with {tool}")),
        _ if distribution.has_vendored_libraries() || UNBUILDABLE.contains(&distribution.key().as_str()) => {
            Some("it links to other projects' libraries".to_owned())
        }
        _ if !distribution.is_from_index() => Some("it comes from a path or a URL, and not an index".to_owned()),
        _ => None,
    })
}

/// Whether one of its native modules is among `imported`, and its package cannot be imported without it.
fn needs_native_part(distribution: &Distribution, bundle: &Bundle, imported: &BTreeSet<String>) -> bool {
    let mut modules = distribution.native_modules();
    modules.any(|module| imported.contains(&module) && is_imported_by_its_package(&module, bundle, Certainty::Always))
}

fn is_imported_by_its_package(module: &str, bundle: &Bundle, least: Certainty) -> bool {
    reach::modules(bundle, [top_level(module).to_owned()], least).contains(module)
}

async fn compile(
    builder: &Builder,
    packages: &Packages,
    distribution: &Distribution,
    output: PathBuf,
    place: &str,
) -> Result<()> {
    let (mut python, _lock) = compiler(builder, "osier_compile").await?;
    builder.report(&format!("compiling {distribution} to WebAssembly ({place}; first use only)"));
    let pinned = packages.index.pin(&builder.cache, &distribution.name, &distribution.version)?;
    python.current_dir(&packages.index.folder).arg(pinned.path()).arg(&distribution.name).arg(output);
    tool::run(python.args(distribution.native_modules().map(|module| module.replace('.', "/")))).await?;
    Ok(())
}

/// The SDK's own extension, which makes tasks that start from a large snapshot cheaper.
async fn compile_snapshot_helper(builder: &Builder) -> Result<PathBuf> {
    let fill = |output: PathBuf| async move {
        let (mut python, _lock) = compiler(builder, "osier_compile.snapshot").await?;
        tool::run(python.arg(output)).await?;
        Ok(())
    };
    builder.cache.set_up_once(&format!("{}-snapshot-{TOOLCHAIN}", COMPILER.name), fill).await
}

/// A command that runs `module` with the compilers, and the lock to hold meanwhile, since builds share their folders.
async fn compiler(builder: &Builder, module: &str) -> Result<(Command, File)> {
    let name = format!("python-compilers-{TOOLCHAIN}");
    let compilers = builder.cache.set_up_once(&name, |root| install_compilers(builder, root)).await;
    let mut python = Command::new(compilers.context("cannot install the compilers")?.join("env/bin/python"));
    let scripts = builder.cache.set_up_once(&COMPILER.name, |root| async move { COMPILER.unpack(&root) }).await?;
    python.env("PYTHONPATH", scripts.join("plugins/python")).env_remove("PYTHONHOME").env("PYTHONNOUSERSITE", "1");
    // `-P` keeps the user's own modules off the path.
    python.args(["-P", "-m", module]);
    Ok((python, builder.cache.lock(&format!("{name}-in-use")).await?))
}

async fn install_compilers(builder: &Builder, root: PathBuf) -> Result<()> {
    let mut micromamba = Command::new(tool::find(&["micromamba"], NEEDS_MICROMAMBA)?);
    builder.report("installing the compilers for native Python packages (first use only)");
    micromamba.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"]);
    tool::run(micromamba.arg(root.join("env")).args(CONDA_PACKAGES)).await?;
    let mut pip = Command::new(root.join("env/bin/python"));
    pip.args(["-I", "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check", ZIG]);
    tool::run(pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_USER", "0")).await?;
    Ok(())
}
