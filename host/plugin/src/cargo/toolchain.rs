//! Finds a Rust toolchain that builds components: an installed one, else conda-forge's, else through rustup.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::{Builder, tool};

const WASI: &str = "wasm32-wasip2";
/// The only wasm target that conda-forge packages.
const UNKNOWN: &str = "wasm32-unknown-unknown";
const CONDA_VERSION: &str = "1.96.0";

pub struct Toolchain {
    pub target: &'static str,
    cargo: PathBuf,
    env: Vec<(&'static str, OsString)>,
}

impl Toolchain {
    /// `project` may choose its own toolchain, with a `rust-toolchain.toml`.
    pub async fn find(builder: &Builder, project: &Path) -> Result<Self> {
        for target in [WASI, UNKNOWN] {
            if has_target(project, target).await {
                return Self::installed(target);
            }
        }
        let conda = format!("rust-{CONDA_VERSION}");
        if which::which("micromamba").is_ok() || builder.cache.is_set_up(&conda) {
            let prefix = builder.cache.set_up_once(&conda, |root| install_conda(builder, root)).await;
            return Self::conda(&prefix.context("cannot install Rust from conda-forge")?.join("env/bin"));
        }
        let advice = format!(
            "Rust nodes need `cargo` and the {WASI} target: install Rust from https://rustup.rs, \
             then run `rustup target add {WASI}`"
        );
        let rustup = tool::find(&["rustup"], &advice)?;
        builder.report(&format!("adding Rust's {WASI} target (first use only)"));
        tool::run(Command::new(rustup).current_dir(project).args(["target", "add", WASI]))
            .await
            .with_context(|| format!("Rust nodes need the {WASI} target, but `rustup target add {WASI}` failed"))?;
        Self::installed(WASI)
    }

    fn installed(target: &'static str) -> Result<Self> {
        let cargo = tool::find(&["cargo"], "Rust nodes are built with it; get it from https://rustup.rs")?;
        Ok(Self { target, cargo, env: Vec::new() })
    }

    fn conda(bin: &Path) -> Result<Self> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin.to_owned()].into_iter().chain(env::split_paths(&inherited)))?;
        let env = vec![("PATH", path), ("RUSTC", bin.join("rustc").into())];
        Ok(Self { target: UNKNOWN, cargo: bin.join("cargo"), env })
    }

    pub fn cargo(&self) -> Command {
        let mut command = Command::new(&self.cargo);
        // Flags in the environment are meant for native code.
        command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS").envs(self.env.iter().cloned());
        command.env("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER", "wasm-component-ld");
        command
    }
}

async fn has_target(project: &Path, target: &str) -> bool {
    let mut rustc = Command::new("rustc");
    rustc.current_dir(project).args(["--print=target-libdir", "--target", target]);
    match tool::run(&mut rustc).await {
        Ok(output) => str::from_utf8(&output).is_ok_and(|folder| Path::new(folder.trim()).is_dir()),
        Err(error) => {
            tracing::debug!(target, "the installed rustc cannot be used: {error:#}");
            false
        }
    }
}

async fn install_conda(builder: &Builder, root: PathBuf) -> Result<()> {
    builder.report("installing Rust for WebAssembly (first use only)");
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"]);
    micromamba
        .arg(root.join("env"))
        .args([format!("rust={CONDA_VERSION}"), format!("rust-std-{UNKNOWN}={CONDA_VERSION}")]);
    tool::run(&mut micromamba).await?;
    Ok(())
}
