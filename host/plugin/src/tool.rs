//! Finding and running other programs.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::process::Command;

/// The first of `names` on the PATH. `advice` says what it is for and how to get it.
pub fn find(names: &[&str], advice: &str) -> Result<PathBuf> {
    let found = names.iter().find_map(|name| which::which(name).ok());
    found.with_context(|| format!("`{}` is not on the PATH. {advice}", names[0]))
}

/// Runs `command` and returns its standard output. If it fails, the error is what it printed.
pub async fn run(command: &mut Command) -> Result<String> {
    let program = Path::new(command.as_std().get_program()).display().to_string();
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = running.await.with_context(|| format!("cannot start {program}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    match [stderr.trim(), stdout.trim()].into_iter().find(|text| !text.is_empty()) {
        Some(printed) => bail!("\n{printed}"),
        None => bail!("{program} ended with {}", output.status),
    }
}
