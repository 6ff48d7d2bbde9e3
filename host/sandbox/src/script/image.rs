//! Core modules that hold the contents of an interpreter's memory, and next to no code.

use std::ops::Range;

use osier_graph::Digest;
use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, ExportKind, ExportSection, Function, FunctionSection, ImportSection, MemArg,
    MemorySection, MemoryType, Module, RawSection, Section, SectionId, TypeSection, ValType,
};

use crate::limits::MIB;

/// The name under which an interpreter imports the module that defines its memory.
pub const MEMORY: &str = "osier-memory";
pub const MEMORY_EXPORT: &str = "memory";
pub const DUMP_EXPORT: &str = "dump";

pub const PAGE_BYTES: usize = 64 << 10;
/// A patch may cover at most one part in `PATCH_PART` of the memory, and at most `PATCH_BYTES`.
const PATCH_PART: usize = 16;
const PATCH_BYTES: usize = MIB;
/// A task copies each page of the host's memory that a patch touches, however little of the page changes.
const PATCH_HOST_PAGES: usize = 384;
const HOST_PAGE_BYTES: usize = 4 << 10;
/// Memory is compared in blocks of this size.
const BLOCK_BYTES: usize = 256;
/// The dump's address and length are returned at address 0, which programs leave unused as their null.
const RETURN_AREA: usize = 8;

pub fn memory_type(pages: u64) -> MemoryType {
    MemoryType { minimum: pages, maximum: None, memory64: false, shared: false, page_size_log2: None }
}

/// A module that defines a memory, given the contents of a data section.
pub fn with_data(pages: u64, data: &[u8]) -> Vec<u8> {
    define(pages, &RawSection { id: SectionId::Data.into(), data }, None)
}

/// The image of a script that turned the memory `before` into `after`.
///
/// A whole image costs a task nothing, but takes as much disk as the interpreter's own. A patch is
/// small, but each task must copy it in. So a patch is for a small change to a large memory.
pub fn between(before: &[u8], after: &[u8]) -> Vec<u8> {
    if before.len() == after.len() {
        let changes = changes(before, after);
        let is_small = changes.iter().map(Range::len).sum::<usize>() <= PATCH_BYTES.min(after.len() / PATCH_PART);
        if is_small && host_pages(&changes) <= PATCH_HOST_PAGES {
            return patch(after, &changes);
        }
    }
    whole(after, None)
}

/// A whole image on which patches can be based. They suit no other memory, so it carries the digest of its own.
pub fn base(dump: &[u8]) -> Vec<u8> {
    whole(dump, Some(&Digest::of(dump).hex()))
}

/// What tells one [`base`] from any other.
pub fn base_id(base: &wasmtime::Module) -> &str {
    base.exports().last().map_or("", |export| export.name())
}

/// A module that defines a memory which starts as `dump`.
fn whole(dump: &[u8], id: Option<&str>) -> Vec<u8> {
    let used = |block: &[u8]| block != &[0; BLOCK_BYTES][..block.len()];
    let mut blocks = dump[RETURN_AREA..].chunks(BLOCK_BYTES);
    let first = blocks.position(used).unwrap_or(0);
    let last = first + blocks.rposition(used).map_or(0, |later| later + 1);
    let offset = |block: usize| (RETURN_AREA + block * BLOCK_BYTES).min(dump.len());
    let used_range = offset(first)..offset(last + 1);
    define((dump.len() / PAGE_BYTES) as u64, &segments(dump, std::slice::from_ref(&used_range)), id)
}

/// Where `after` differs from `before`, which is as long.
fn changes(before: &[u8], after: &[u8]) -> Vec<Range<usize>> {
    let mut changes: Vec<Range<usize>> = Vec::new();
    let blocks = before.chunks(BLOCK_BYTES).zip(after.chunks(BLOCK_BYTES));
    for (index, _) in blocks.enumerate().filter(|(_, (before, after))| before != after) {
        let block = index * BLOCK_BYTES..(index + 1) * BLOCK_BYTES;
        match changes.last_mut() {
            Some(last) if last.end == block.start => last.end = block.end,
            _ => changes.push(block),
        }
    }
    changes
}

/// How many pages of the host's memory `ranges`, which are in order, touch.
fn host_pages(ranges: &[Range<usize>]) -> usize {
    let mut pages: Vec<usize> =
        ranges.iter().flat_map(|range| range.start / HOST_PAGE_BYTES..range.end.div_ceil(HOST_PAGE_BYTES)).collect();
    pages.dedup();
    pages.len()
}

/// A module that copies `ranges` of `dump` into the memory that it imports.
pub fn patch(dump: &[u8], ranges: &[Range<usize>]) -> Vec<u8> {
    let mut module = Module::new();
    module.section(ImportSection::new().import(MEMORY, MEMORY_EXPORT, memory_type(0)));
    module.section(&segments(dump, ranges));
    module.finish()
}

fn segments(dump: &[u8], ranges: &[Range<usize>]) -> DataSection {
    let mut data = DataSection::new();
    for range in ranges {
        data.active(0, &ConstExpr::i32_const(range.start as i32), dump[range.clone()].to_vec());
    }
    data
}

fn define(pages: u64, data: &impl Section, id: Option<&str>) -> Vec<u8> {
    let mut types = TypeSection::new();
    types.ty().function([], [ValType::I32]);
    let mut exports = ExportSection::new();
    exports.export(MEMORY_EXPORT, ExportKind::Memory, 0).export(DUMP_EXPORT, ExportKind::Func, 0);
    if let Some(id) = id {
        exports.export(id, ExportKind::Func, 0);
    }
    let word = |offset| MemArg { offset, align: 2, memory_index: 0 };
    let mut dump = Function::new([]);
    dump.instructions().i32_const(0).i32_const(0).i32_store(word(0));
    dump.instructions().i32_const(0).memory_size(0).i32_const(PAGE_BYTES as i32).i32_mul().i32_store(word(4));
    dump.instructions().i32_const(0).end();
    let mut module = Module::new();
    module.section(&types).section(FunctionSection::new().function(0));
    module.section(MemorySection::new().memory(memory_type(pages))).section(&exports);
    module.section(CodeSection::new().function(&dump)).section(data);
    module.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether changing one byte in each of `pages` pages of a large memory gives a patch.
    fn is_patched(pages: usize) -> bool {
        let before = vec![0; 32 * MIB];
        let mut after = before.clone();
        (0..pages).for_each(|page| after[page * HOST_PAGE_BYTES + 100] = 1);
        let image = between(&before, &after);
        image.windows(MEMORY.len()).any(|window| window == MEMORY.as_bytes())
    }

    #[test]
    fn changes_that_are_small_but_scattered_get_a_whole_image() {
        assert!(is_patched(PATCH_HOST_PAGES));
        assert!(!is_patched(PATCH_HOST_PAGES + 1));
    }
}
