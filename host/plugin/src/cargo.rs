//! Cargo projects. All share one target folder in the cache, so the SDK is compiled once.

mod toolchain;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use osier_graph::{Code, Digest};
use serde::Deserialize;
use tokio::process::Command;
use walkdir::WalkDir;

use self::toolchain::Toolchain;
use crate::embedded::Tree;
use crate::record::{self, Built, remember};
use crate::{Builder, component, tool};

pub static SDK: LazyLock<Tree> = LazyLock::new(|| Tree::new("rust-sdk", &["wit/", "plugins/rust/"]));

const SDK_CRATE: &str = "osier-sdk";

pub async fn build(builder: &Builder, project: &Path) -> Result<Code> {
    remember(&builder.cache, &SDK.name, project, |real| async move {
        compile(builder, &real).await.with_context(|| format!("cannot build {}", project.display()))
    })
    .await
}

/// A digest of the project's own sources. What Cargo makes of them differs from one machine to the next.
pub fn origin(builder: &Builder, project: &Path, code: &Code) -> Option<Digest> {
    let is_source = |path: &Path| path.extension().is_some_and(|it| it == "rs") || path.ends_with("Cargo.toml");
    let contents = BTreeSet::from_iter(record::inputs(&builder.cache, &SDK.name, project, code, is_source)?);
    Some(Digest::of(Vec::from_iter(contents.into_iter().flat_map(|digest| digest.0))))
}

async fn compile(builder: &Builder, project: &Path) -> Result<Built> {
    let manifest = project.join("Cargo.toml");
    ensure!(manifest.is_file(), "it has no Cargo.toml");
    let toolchain = Toolchain::find(builder, project).await?;
    builder.report(&format!("compiling {}", project.file_name().unwrap_or_default().display()));
    let mut cargo = Cargo { toolchain, project, target_dir: builder.cache.folder("cargo-target")?, patch: None };

    let members = cargo.metadata("--no-deps").await?;
    let dependencies = members.packages.iter().flat_map(|package| &package.dependencies);
    if dependencies.into_iter().any(|dependency| dependency.name == SDK_CRATE && dependency.source.is_some()) {
        let sdk = builder.cache.once(&SDK.name, |root| async move { SDK.unpack(&root) }).await?.join("plugins/rust");
        cargo.patch = Some(format!("patch.crates-io.{SDK_CRATE}.path={}", toml::Value::try_from(sdk)?));
    }

    let _lock = builder.cache.lock("cargo-target").await?;
    let Metadata { mut packages, workspace_root } =
        cargo.metadata(&format!("--filter-platform={}", cargo.toolchain.target)).await?;
    packages.retain(|package| package.source.is_none());
    // Cargo knows a workspace's packages by relative path and judges them by file times, so in a
    // shared folder it would take another project's package of the same name for this one's.
    let own = packages.iter().filter(|package| package.manifest_path.starts_with(&workspace_root));
    tool::run(cargo.for_wasm("clean").args(own.flat_map(|package| ["--package", &package.name]))).await?;

    let flags = ["--lib", "--crate-type=cdylib", "--message-format=json-render-diagnostics"];
    let messages = tool::run(cargo.for_wasm("rustc").args(flags)).await?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts.filter(|artifact| artifact.manifest_path == manifest).flat_map(|made| made.filenames);
    let wasm = files.find(|file| file.extension() == Some("wasm".as_ref())).context("Cargo made no .wasm file")?;

    let mut inputs = sources(&fs::read_to_string(wasm.with_extension("d"))?, &workspace_root);
    let manifests = packages.into_iter().map(|package| package.manifest_path);
    inputs.extend(manifests.flat_map(|manifest| [manifest.with_file_name("build.rs"), manifest]));
    inputs.extend(["Cargo.toml", "Cargo.lock"].map(|name| workspace_root.join(name)));
    for above in project.ancestors() {
        inputs.extend([".cargo/config.toml", "rust-toolchain.toml"].map(|name| above.join(name)));
    }
    // The SDK and generated files follow from the rest.
    inputs.retain(|input| !input.starts_with(builder.cache.path("tools")) && !input.starts_with(&cargo.target_dir));
    Ok(Built { code: component::import_linked(&builder.cache, &wasm).await?, inputs })
}

/// The paths in a dep-info file: `output: input input`, with a backslash before each space in a path.
fn sources(dep_info: &str, root: &Path) -> Vec<PathBuf> {
    let escaped = dep_info.lines().next().unwrap_or_default().replace("\\ ", "\0");
    let paths = escaped.split(' ').skip(1).map(|path| root.join(path.replace('\0', " ")));
    // A build script may name a whole folder.
    paths.flat_map(|path| WalkDir::new(path).into_iter().flatten().map(walkdir::DirEntry::into_path)).collect()
}

struct Cargo<'a> {
    toolchain: Toolchain,
    project: &'a Path,
    target_dir: PathBuf,
    /// Stands the embedded SDK in for the one on crates.io.
    patch: Option<String>,
}

impl Cargo<'_> {
    fn command(&self, verb: &str) -> Command {
        let mut command = self.toolchain.cargo();
        command.current_dir(self.project).env("CARGO_TARGET_DIR", &self.target_dir);
        command.args([verb, "--quiet", "--color=never"]).args(self.patch.iter().flat_map(|patch| ["--config", patch]));
        command
    }

    fn for_wasm(&self, verb: &str) -> Command {
        let mut command = self.command(verb);
        command.args(["--release", "--target", self.toolchain.target]);
        command
    }

    async fn metadata(&self, scope: &str) -> Result<Metadata> {
        Ok(serde_json::from_str(&tool::run(self.command("metadata").args(["--format-version=1", scope])).await?)?)
    }
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    /// `None` for one that comes from a path.
    source: Option<String>,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    source: Option<String>,
}

#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}
