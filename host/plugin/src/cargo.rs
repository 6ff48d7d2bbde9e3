//! Cargo projects. All share one target folder in the cache, so the SDK is compiled once.

mod toolchain;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Message, Metadata};
use osier_graph::{Code, Digest};
use tokio::process::Command;
use walkdir::WalkDir;

use self::toolchain::Toolchain;
use crate::cache::read;
use crate::embedded::FileSet;
use crate::record::{self, BuildOutput, cached_build};
use crate::{Builder, component, tool};

pub static SDK: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("rust-sdk", &["wit/", "plugins/rust/"]));

const SDK_CRATE: &str = "osier-sdk";

pub async fn build(builder: &Builder, project: &Path) -> Result<Code> {
    cached_build(&builder.cache, &SDK.name, project, |canonical| async move {
        compile(builder, &canonical).await.with_context(|| format!("cannot build {}", project.display()))
    })
    .await
}

/// A digest of the project's own sources. Cargo's output differs from one machine to the next.
pub fn origin(builder: &Builder, project: &Path, code: &Code) -> Option<Digest> {
    let is_source = |path: &Path| path.extension().is_some_and(|it| it == "rs") || path.ends_with("Cargo.toml");
    let contents = BTreeSet::from_iter(record::input_digests(&builder.cache, &SDK.name, project, code, is_source)?);
    Some(Digest::of(Vec::from_iter(contents.into_iter().flat_map(|digest| digest.0))))
}

async fn compile(builder: &Builder, project: &Path) -> Result<BuildOutput> {
    let manifest = project.join("Cargo.toml");
    ensure!(manifest.is_file(), "it has no Cargo.toml");
    let toolchain = Toolchain::find(builder, project).await?;
    builder.report(&format!("compiling {}", project.file_name().unwrap_or_default().display()));
    let mut cargo = Cargo { toolchain, project, target_dir: builder.cache.folder("cargo-target")?, patch: None };

    let members = cargo.metadata("--no-deps").await?;
    let mut dependencies = members.packages.iter().flat_map(|package| &package.dependencies);
    if dependencies.any(|dependency| dependency.name == SDK_CRATE && dependency.source.is_some()) {
        let root = builder.cache.set_up_once(&SDK.name, |root| async move { SDK.unpack(&root) }).await?;
        let sdk = toml::Value::try_from(root.join("plugins/rust"))?;
        cargo.patch = Some(format!("patch.crates-io.{SDK_CRATE}.path={sdk}"));
    }

    let _lock = builder.cache.lock("cargo-target").await?;
    let metadata = cargo.metadata(&format!("--filter-platform={}", cargo.toolchain.target)).await?;
    let workspace_root = metadata.workspace_root.as_std_path();
    // A package that comes from a path has no `source`.
    let local_packages: Vec<_> = metadata.packages.iter().filter(|package| package.source.is_none()).collect();
    // Cargo identifies a workspace's packages by relative path, and checks their freshness by file times. In a shared
    // target folder it would therefore reuse another project's package of the same name, so these are cleaned first.
    let mut clean = cargo.for_wasm("clean");
    for package in &local_packages {
        if package.manifest_path.starts_with(workspace_root) {
            clean.args(["--package", package.name.as_str()]);
        }
    }
    tool::run(&mut clean).await?;
    let wasm = cargo.build_component(&manifest).await?;

    let dep_info = String::from_utf8(read(&wasm.with_extension("d"))?).context("a source's path is not UTF-8")?;
    let mut inputs = dep_info_sources(&dep_info, workspace_root);
    for package in local_packages {
        inputs.push(package.manifest_path.with_file_name("build.rs").into());
        inputs.push(package.manifest_path.clone().into());
    }
    inputs.extend(["Cargo.toml", "Cargo.lock"].map(|name| workspace_root.join(name)));
    for above in project.ancestors() {
        inputs.extend([".cargo/config.toml", "rust-toolchain.toml"].map(|name| above.join(name)));
    }
    // The SDK is part of the record's key, and generated files depend only on the other inputs.
    inputs.retain(|input| !input.starts_with(builder.cache.path("tools")) && !input.starts_with(&cargo.target_dir));
    Ok(BuildOutput { code: component::import_linked(&builder.cache, &wasm).await?, inputs })
}

/// The paths in a dep-info file: `output: input input`, with a backslash before each space in a path.
fn dep_info_sources(dep_info: &str, root: &Path) -> Vec<PathBuf> {
    let escaped = dep_info.lines().next().unwrap_or_default().replace("\\ ", "\0");
    let paths = escaped.split(' ').skip(1).map(|path| root.join(path.replace('\0', " ")));
    // A build script may name a whole folder.
    paths.flat_map(|path| WalkDir::new(path).into_iter().flatten().map(walkdir::DirEntry::into_path)).collect()
}

struct Cargo<'a> {
    toolchain: Toolchain,
    project: &'a Path,
    target_dir: PathBuf,
    /// A `--config` value that replaces the SDK on crates.io with the embedded one.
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
        let output = tool::run(self.command("metadata").args(["--format-version=1", scope])).await?;
        Ok(serde_json::from_slice(&output)?)
    }

    /// Builds the package with this manifest, and returns the path of its `.wasm` file.
    async fn build_component(&self, manifest: &Path) -> Result<PathBuf> {
        let flags = ["--lib", "--crate-type=cdylib", "--message-format=json-render-diagnostics"];
        let output = tool::run(self.for_wasm("rustc").args(flags)).await?;
        for message in Message::parse_stream(&output[..]) {
            if let Message::CompilerArtifact(artifact) = message?
                && artifact.manifest_path == manifest
                && let Some(wasm) = artifact.filenames.into_iter().find(|file| file.extension() == Some("wasm"))
            {
                return Ok(wasm.into());
            }
        }
        bail!("Cargo made no .wasm file")
    }
}
