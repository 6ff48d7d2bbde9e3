//! Turns a component into native code.
//!
//! A crafted component can make the compiler hang or exhaust memory, so it runs as a child process:
//! the component goes to its standard input, and the code or the error comes back.

use std::io::{self, Read as _, Write as _};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use osier_graph::{Blob, Digest, Failure, FailureKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Command;

use crate::engine;
use crate::limits::{self, MIB, size};
use crate::log::clip;
use crate::plugin::refuse;

const TIME: Duration = Duration::from_secs(180);
const MEMORY_BYTES: usize = 4096 * MIB;
/// Ends a worker whose parent died and so no longer watches the time.
const CPU_SECONDS: u64 = 1800;

const WASM_MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// Compiles `wasm` in a child that runs `worker`, or else in this process.
pub async fn compile(wasm: Vec<u8>, worker: Option<&Path>) -> Result<Vec<u8>, Failure> {
    match worker {
        Some(worker) => compile_in_child(Command::new(worker).arg("compile-worker"), wasm, TIME).await,
        None => off_thread(move || precompile(&wasm).map_err(|error| invalid(&format!("{error:#}")))).await,
    }
}

/// Runs `work` where it can block.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| FailureKind::Graph.because(format_args!("the plugin could not be loaded: {error}")))?
}

/// The whole of the child process that [`Options::compiler`](crate::Options::compiler) names.
pub fn compile_worker() -> ExitCode {
    let work = || -> wasmtime::Result<()> {
        lower_limit(Resource::Core, 0)?;
        lower_limit(Resource::Cpu, CPU_SECONDS)?;
        // Only Linux counts mapped memory against this limit.
        if cfg!(target_os = "linux") {
            lower_limit(Resource::Data, MEMORY_BYTES as u64)?;
        }
        let mut wasm = Vec::new();
        io::stdin().read_to_end(&mut wasm)?;
        let mut output = io::stdout().lock();
        output.write_all(&precompile(&wasm)?)?;
        Ok(output.flush()?)
    };
    match work() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).current.map_or(limit, |current| current.min(limit)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

fn precompile(wasm: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let engine = engine::for_compiling()?;
    if wasm.starts_with(CORE_MODULE_HEADER) {
        engine.precompile_module(wasm)
    } else {
        engine.precompile_component(wasm)
    }
}

pub fn read_blob(blob: &Blob) -> Result<Vec<u8>, Failure> {
    let unreadable = |error| refuse(format!("cannot be read from {}: {error}", blob.path.display()));
    if blob.path.metadata().map_err(unreadable)?.len() > limits::COMPONENT_BYTES as u64 {
        return Err(refuse(format!("is past the component size limit of {}", size(limits::COMPONENT_BYTES))));
    }
    let wasm = std::fs::read(&blob.path).map_err(unreadable)?;
    if Digest::of(&wasm) != blob.digest {
        Err(refuse(format!("at {} is damaged: its digest is not {}; delete it", blob.path.display(), blob.digest)))
    } else {
        Ok(wasm)
    }
}

pub fn read_component(blob: &Blob) -> Result<Vec<u8>, Failure> {
    let wasm = read_blob(blob)?;
    if wasm.starts_with(CORE_MODULE_HEADER) {
        Err(refuse(
            "is a core WebAssembly module, and a component is needed; \
             build for `wasm32-wasip2`, or wrap it with `wasm-tools component new`",
        ))
    } else if !wasm.starts_with(WASM_MAGIC) {
        Err(refuse("is not WebAssembly; a component in the binary format is needed"))
    } else {
        Ok(wasm)
    }
}

async fn compile_in_child(command: &mut Command, wasm: Vec<u8>, time: Duration) -> Result<Vec<u8>, Failure> {
    let worker = command.as_std().get_program().to_owned();
    let broken = |error| FailureKind::Graph.because(format_args!("cannot run {}: {error}", worker.display()));
    // The child gets no secrets, only what it takes to find it by name.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(broken)?;
    let mut input = child.stdin.take().expect("standard input is piped");
    // If the child stops reading, its exit status says why.
    let feed = async move { input.write_all(&wasm).await.ok() };
    let exchange = async { tokio::join!(feed, child.wait_with_output()).1 };
    let too_costly = |limit: String| FailureKind::Graph.because(format_args!("compiling the plugin {limit}"));
    let output = tokio::time::timeout(time, exchange).await;
    let output = output.map_err(|_| too_costly(format!("passed the time limit of {time:?}")))?.map_err(broken)?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(_) => Err(invalid(&String::from_utf8_lossy(&output.stderr))),
        None => Err(too_costly(format!(
            "was stopped ({}), most likely at the memory limit of {}",
            output.status,
            size(MEMORY_BYTES)
        ))),
    }
}

fn invalid(why: &str) -> Failure {
    FailureKind::Graph.because(format_args!("the plugin is not a valid component: {}", clip(why.trim(), 1000)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_compiler_that_hangs_is_stopped() {
        let time = Duration::from_millis(100);
        let failure = compile_in_child(Command::new("sleep").arg("600"), vec![0; MIB], time).await.unwrap_err();
        assert_eq!(failure.message, "compiling the plugin passed the time limit of 100ms");
    }
}
