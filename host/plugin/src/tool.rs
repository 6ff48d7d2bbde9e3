//! Finding and running other programs.

use std::fmt::Write as _;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWriteExt as _};
use tokio::process::{Child, Command};

/// The most that a tool may write to standard output. Cargo's metadata for a large workspace is a few MiB.
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// How much of a failed tool's output goes into the error.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// The first of `names` on the PATH. `advice` says what it is for and how to get it.
pub fn find(names: &[&str], advice: &str) -> Result<PathBuf> {
    let found = names.iter().find_map(|name| which::which(name).ok());
    found.with_context(|| format!("`{}` is not on the PATH. {advice}", names[0]))
}

/// Runs `command` and returns its standard output. If it fails, the error is what it printed.
pub async fn run(command: &mut Command) -> Result<Vec<u8>> {
    let (child, program) = start(command.stdin(Stdio::null()))?;
    output(child, &program).await
}

/// As [`run`], for a program that reads `input`, which is not trusted. The limit on its memory holds on Linux only.
pub async fn run_limited(command: &mut Command, input: &[u8], memory_bytes: u64) -> Result<Vec<u8>> {
    let (mut child, program) = start(command.stdin(Stdio::piped()))?;
    limit_memory(&child, memory_bytes).with_context(|| format!("cannot limit the memory of {program}"))?;
    let mut stdin = child.stdin.take().context("standard input is not piped")?;
    let write = async move { stdin.write_all(input).await };
    let (written, output) = tokio::join!(write, output(child, &program));
    // If the program failed before it had read everything, its own error says more.
    let output = output?;
    written?;
    Ok(output)
}

#[cfg(target_os = "linux")]
fn limit_memory(child: &Child, bytes: u64) -> Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("it has ended")?;
    let limit = Some(getrlimit(Resource::Data).current.map_or(bytes, |current| current.min(bytes)));
    prlimit(Some(pid), Resource::Data, Rlimit { current: limit, maximum: limit })?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_: &Child, _: u64) -> Result<()> {
    Ok(())
}

/// Also returns the program's name.
fn start(command: &mut Command) -> Result<(Child, String)> {
    let program = Path::new(command.as_std().get_program()).display().to_string();
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    Ok((command.spawn().with_context(|| format!("cannot start {program}"))?, program))
}

async fn output(mut child: Child, program: &str) -> Result<Vec<u8>> {
    let stdout = child.stdout.take().context("standard output is not piped")?;
    let stderr = child.stderr.take().context("standard error is not piped")?;

    let read_stdout = async {
        let bytes = read_start(stdout, MAX_OUTPUT_BYTES).await?;
        let limit = MAX_OUTPUT_BYTES >> 20;
        ensure!(bytes.len() <= MAX_OUTPUT_BYTES, "the output of {program} passes the size limit of {limit} MiB");
        Ok(bytes)
    };
    let read_stderr = async {
        let mut stderr = stderr;
        let bytes = read_start(&mut stderr, MAX_ERROR_BYTES).await?;
        // A build may print any number of warnings, and would block if they were not read.
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
        Ok(bytes)
    };
    let (stdout, stderr) = tokio::try_join!(read_stdout, read_stderr)?;
    let status = child.wait().await?;
    if status.success() {
        return Ok(stdout);
    }
    let printed = if stderr.trim_ascii().is_empty() { stdout } else { stderr };
    if printed.trim_ascii().is_empty() {
        bail!("{program} ended with {status}");
    }
    bail!("\n{}", excerpt(&printed, MAX_ERROR_BYTES))
}

/// Reads at most one byte more than `limit`, so that the caller can tell whether the limit was passed.
async fn read_start(reader: impl AsyncRead + Unpin, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// The first `limit` bytes of some output, for an error message. Bytes that are not UTF-8 are shown as escapes.
pub fn excerpt(output: &[u8], limit: usize) -> String {
    let mut text = String::new();
    for chunk in output[..output.len().min(limit)].trim_ascii().utf8_chunks() {
        write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()).expect("writing to a string cannot fail");
    }
    if output.len() > limit {
        text.push_str("… (the rest is left out)");
    }
    text
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    async fn error_of(script: &str) -> String {
        run(Command::new("sh").args(["-c", script])).await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn endless_output_ends_at_the_limit() {
        assert!(error_of("exec yes").await.contains("size limit of 64 MiB"));
    }

    #[tokio::test]
    async fn an_error_shows_the_start_of_what_was_printed_with_nothing_replaced() {
        let error = error_of(r"printf 'caf\351\n' >&2; yes | head -c 1000000 >&2; exit 1").await;
        assert!(error.starts_with("\ncaf\\xe9\ny\n") && error.ends_with("left out)"));
        assert!(error.len() < MAX_ERROR_BYTES + 100);
    }
}
