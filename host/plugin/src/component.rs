//! `.wasm` files. A standalone script is its interpreter with the script in a last, custom section.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use osier_graph::{Blob, Code};
use wasm_encoder::{Component, ComponentSection, ComponentSectionId, CustomSection};
use wasmparser::{BinaryReader, CustomSectionReader};

use crate::Builder;
use crate::cache::{Cache, MAX_FILE_BYTES, blocking, read};
use crate::link::link;
use crate::record::{BuildOutput, cached_build};

/// The interpreter as a language's toolchain makes it, in that language's folder of tools.
pub const UNLINKED: &str = "unlinked.wasm";
/// The same after linking.
const INTERPRETER: &str = "interpreter.wasm";

const SCRIPT_SECTION: &str = "osier:script";

pub async fn build(builder: &Builder, file: &Path) -> Result<Code> {
    check_file(file)?;
    import_cached(&builder.cache, file).await
}

/// The last step of a language's set-up. `extract` finds the interpreter within what the toolchain made.
pub async fn link_interpreter(tools: PathBuf, extract: fn(&[u8]) -> Result<&[u8]>) -> Result<()> {
    blocking(move || {
        let unlinked = read(&tools.join(UNLINKED))?;
        fs::write(tools.join(INTERPRETER), link(extract(&unlinked)?)?)?;
        Ok(fs::remove_file(tools.join(UNLINKED))?)
    })
    .await
}

pub async fn interpreter(cache: &Cache, tools: &Path) -> Result<Blob> {
    Ok(import_cached(cache, &tools.join(INTERPRETER)).await?.component)
}

async fn import_cached(cache: &Cache, file: &Path) -> Result<Code> {
    let build =
        |file: PathBuf| async move { Ok(BuildOutput { code: import(cache, &file).await?, inputs: vec![file] }) };
    cached_build(cache, "component", file, build).await
}

/// Copies a component into the cache. The sandbox validates it later.
async fn import(cache: &Cache, file: &Path) -> Result<Code> {
    check_file(file)?;
    let cache = cache.clone();
    let file = file.to_owned();
    blocking(move || {
        let bytes = read(&file)?;
        match split_standalone(&bytes) {
            Some((interpreter, script)) => {
                Ok(Code { component: cache.put(interpreter)?, script: Some(cache.put(script)?) })
            }
            None => Ok(Code { component: cache.put(&bytes)?, script: None }),
        }
    })
    .await
}

/// As [`import`], for a component that the user's own toolchain made. Linking only makes its instances cheaper,
/// so one that the linker cannot handle stays as it is.
pub async fn import_linked(cache: &Cache, file: &Path) -> Result<Code> {
    check_file(file)?;
    let cache = cache.clone();
    let file = file.to_owned();
    blocking(move || {
        let built = read(&file)?;
        let linked = link(&built).and_then(|linked| {
            wasmparser::validate(&linked)?;
            Ok(linked)
        });
        let component = linked.unwrap_or_else(|error| {
            tracing::info!("{} is used as it was built, since it cannot be linked: {error:#}", file.display());
            built
        });
        Ok(Code { component: cache.put(&component)?, script: None })
    })
    .await
}

fn check_file(file: &Path) -> Result<()> {
    let metadata = fs::metadata(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(metadata.is_file(), "{} is not a file", file.display());
    check_size(metadata.len()).with_context(|| file.display().to_string())
}

pub fn check_size(bytes: u64) -> Result<()> {
    let limit = MAX_FILE_BYTES >> 20;
    ensure!(bytes <= MAX_FILE_BYTES, "it is {bytes} bytes, past the size limit of {limit} MiB for a component");
    Ok(())
}

pub fn to_standalone(code: &Code) -> Result<Vec<u8>> {
    let mut bytes = read(&code.component.path)?;
    if let Some(script) = &code.script {
        CustomSection { name: SCRIPT_SECTION.into(), data: read(&script.path)?.into() }.append_to_component(&mut bytes);
    }
    Ok(bytes)
}

/// The interpreter and the script, if [`to_standalone`] made `bytes` from those.
fn split_standalone(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let last = sections(bytes).last().filter(|last| last.id == u8::from(ComponentSectionId::CoreCustom))?;
    let custom = CustomSectionReader::new(BinaryReader::new(last.data, 0)).ok()?;
    (custom.name() == SCRIPT_SECTION).then(|| (&bytes[..last.start], custom.data()))
}

pub struct TopLevelSection<'a> {
    pub id: u8,
    start: usize,
    pub data: &'a [u8],
}

/// A component's outermost sections, up to the first that is malformed.
pub fn sections(bytes: &[u8]) -> impl Iterator<Item = TopLevelSection<'_>> {
    let mut reader =
        BinaryReader::new(bytes.strip_prefix(&Component::HEADER).unwrap_or_default(), Component::HEADER.len() as u64);
    std::iter::from_fn(move || {
        let start = reader.original_position() as usize;
        let id = reader.read_u8().ok()?;
        let size = reader.read_var_u32().ok()?;
        Some(TopLevelSection { id, start, data: reader.read_bytes(size as usize).ok()? })
    })
}
