//! `.wasm` files. A standalone script is its interpreter with the script in a last, custom section.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use osier_graph::{Blob, Code};
use wasm_encoder::{ComponentSection, CustomSection};
use wasmparser::{BinaryReader, Parser};

use crate::Builder;
use crate::cache::{Cache, blocking, read};
use crate::record::{Built, remember};

/// Where a language's set-up leaves its interpreter, within its folder of tools.
pub const INTERPRETER: &str = "interpreter.wasm";

const MAX_BYTES: u64 = 256 << 20;
const SCRIPT_SECTION: &str = "osier:script";

pub async fn build(builder: &Builder, file: &Path) -> Result<Code> {
    check_file(file)?;
    import_once(&builder.cache, file).await
}

pub async fn interpreter(cache: &Cache, tools: &Path) -> Result<Blob> {
    Ok(import_once(cache, &tools.join(INTERPRETER)).await?.component)
}

async fn import_once(cache: &Cache, file: &Path) -> Result<Code> {
    let build = |file: PathBuf| async move { Ok(Built { code: import(cache, &file).await?, inputs: vec![file] }) };
    remember(cache, "component", file, build).await
}

/// Copies a component into the cache. Whether it is a valid one is for the sandbox to say.
pub async fn import(cache: &Cache, file: &Path) -> Result<Code> {
    check_file(file)?;
    let (cache, file) = (cache.clone(), file.to_owned());
    blocking(move || {
        let bytes = read(&file)?;
        let (component, script) = split(&bytes).map_or((&bytes[..], None), |(rest, script)| (rest, Some(script)));
        Ok(Code { component: cache.put(component)?, script: script.map(|script| cache.put(script)).transpose()? })
    })
    .await
}

fn check_file(file: &Path) -> Result<()> {
    let metadata = fs::metadata(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(metadata.is_file(), "{} is not a file", file.display());
    check_size(metadata.len()).with_context(|| file.display().to_string())
}

pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "it is {bytes} bytes, past the size limit of {} MiB for a component", MAX_BYTES >> 20);
    Ok(())
}

pub fn join(code: &Code) -> Result<Vec<u8>> {
    let mut bytes = read(&code.component.path)?;
    if let Some(script) = &code.script {
        CustomSection { name: SCRIPT_SECTION.into(), data: read(&script.path)?.into() }.append_to_component(&mut bytes);
    }
    Ok(bytes)
}

/// The interpreter and the script, if [`join`] made `bytes` from those.
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    Parser::is_component(bytes).then_some(())?;
    let mut reader = BinaryReader::new(bytes, 0);
    reader.read_bytes(wasm_encoder::Component::HEADER.len()).ok()?;
    loop {
        let start = reader.current_position();
        let (id, mut section) = (reader.read_u8().ok()?, reader.read_reader().ok()?);
        if reader.eof() {
            let is_script = id == 0 && section.read_string().ok()? == SCRIPT_SECTION;
            return is_script.then_some((&bytes[..start], section.read_bytes(section.bytes_remaining()).ok()?));
        }
    }
}
