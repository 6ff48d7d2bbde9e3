//! Reads a plugin's files, and checks their size and digest.

use osier_graph::{Blob, Digest, Failure};

use crate::engine::is_core_module;
use crate::instance::invalid_plugin;
use crate::limits::{self, size};

const WASM_MAGIC: &[u8] = b"\0asm";

/// Runs a step of loading a plugin on a thread where it may block.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| invalid_plugin(format_args!("could not be loaded: {error}")))?
}

pub fn read_blob(blob: &Blob) -> Result<Vec<u8>, Failure> {
    let path = blob.path.display();
    let unreadable = |error| invalid_plugin(format_args!("cannot be read from {path}: {error}"));
    if blob.path.metadata().map_err(unreadable)?.len() > limits::COMPONENT_BYTES as u64 {
        let limit = size(limits::COMPONENT_BYTES);
        return Err(invalid_plugin(format_args!("is past the component size limit of {limit}")));
    }
    let bytes = std::fs::read(&blob.path).map_err(unreadable)?;
    if Digest::of(&bytes) != blob.digest {
        return Err(invalid_plugin(format_args!("at {path} is damaged: its digest is not {}; delete it", blob.digest)));
    }
    Ok(bytes)
}

pub fn read_component(blob: &Blob) -> Result<Vec<u8>, Failure> {
    let wasm = read_blob(blob)?;
    if is_core_module(&wasm) {
        Err(invalid_plugin(
            "is a core WebAssembly module, and a component is needed; \
             build for `wasm32-wasip2`, or wrap it with `wasm-tools component new`",
        ))
    } else if !wasm.starts_with(WASM_MAGIC) {
        Err(invalid_plugin("is not WebAssembly; a component in the binary format is needed"))
    } else {
        Ok(wasm)
    }
}
