//! `.wasm` files. A standalone script is its interpreter with the script in a last, custom section.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use osier_graph::{Blob, Code};
use wasm_encoder::{Component, ComponentSection, ComponentSectionId, CustomSection};
use wasmparser::{BinaryReader, CustomSectionReader};

use crate::Builder;
use crate::cache::{Cache, blocking, read};
use crate::link::link;
use crate::record::{Built, remember};

/// Within a language's folder of tools: what its toolchain makes, and the interpreter that comes of that.
pub const UNLINKED: &str = "unlinked.wasm";
const INTERPRETER: &str = "interpreter.wasm";

const MAX_BYTES: u64 = 256 << 20;
const SCRIPT_SECTION: &str = "osier:script";

pub async fn build(builder: &Builder, file: &Path) -> Result<Code> {
    check_file(file)?;
    import_once(&builder.cache, file).await
}

/// Ends a language's set-up. `pick` finds the interpreter within what the toolchain made.
pub async fn link_interpreter(tools: PathBuf, pick: fn(&[u8]) -> Result<&[u8]>) -> Result<()> {
    blocking(move || {
        fs::write(tools.join(INTERPRETER), link(pick(&read(&tools.join(UNLINKED))?)?)?)?;
        Ok(fs::remove_file(tools.join(UNLINKED))?)
    })
    .await
}

pub async fn interpreter(cache: &Cache, tools: &Path) -> Result<Blob> {
    Ok(import_once(cache, &tools.join(INTERPRETER)).await?.component)
}

async fn import_once(cache: &Cache, file: &Path) -> Result<Code> {
    let build = |file: PathBuf| async move { Ok(Built { code: import(cache, &file).await?, inputs: vec![file] }) };
    remember(cache, "component", file, build).await
}

/// Copies a component into the cache. Whether it is a valid one is for the sandbox to say.
async fn import(cache: &Cache, file: &Path) -> Result<Code> {
    check_file(file)?;
    let (cache, file) = (cache.clone(), file.to_owned());
    blocking(move || {
        let bytes = read(&file)?;
        let (component, script) = split(&bytes).map_or((&bytes[..], None), |(rest, script)| (rest, Some(script)));
        Ok(Code { component: cache.put(component)?, script: script.map(|script| cache.put(script)).transpose()? })
    })
    .await
}

/// As [`import`], for a component that the user's own toolchain made. Linking only makes its instances cheaper,
/// so one that the linker cannot handle stays as it is.
pub async fn import_linked(cache: &Cache, file: &Path) -> Result<Code> {
    check_file(file)?;
    let (cache, file) = (cache.clone(), file.to_owned());
    blocking(move || {
        let built = read(&file)?;
        let linked = link(&built).ok().filter(|linked| wasmparser::validate(linked).is_ok());
        Ok(Code { component: cache.put(&linked.unwrap_or(built))?, script: None })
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
    let last = sections(bytes).last().filter(|last| last.id == u8::from(ComponentSectionId::CoreCustom))?;
    let custom = CustomSectionReader::new(BinaryReader::new(last.data, 0)).ok()?;
    (custom.name() == SCRIPT_SECTION).then(|| (&bytes[..last.start], custom.data()))
}

pub struct Section<'a> {
    pub id: u8,
    start: usize,
    pub data: &'a [u8],
}

/// A component's outermost sections, as far as they are well formed.
pub fn sections(bytes: &[u8]) -> impl Iterator<Item = Section<'_>> {
    let mut reader =
        BinaryReader::new(bytes.strip_prefix(&Component::HEADER).unwrap_or_default(), Component::HEADER.len());
    std::iter::from_fn(move || {
        let start = reader.original_position();
        let (id, size) = (reader.read_u8().ok()?, reader.read_var_u32().ok()?);
        Some(Section { id, start, data: reader.read_bytes(size as usize).ok()? })
    })
}
