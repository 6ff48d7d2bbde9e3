//! Rewrites an interpreter so that it imports its memory, and so that the memory can be read back.
//!
//! The result imports two core modules and instantiates them first: [`MEMORY`] defines the memory, and
//! [`PATCH`] may write to it. The input is untrusted and is parsed inside the host, so this is one
//! linear pass with no recursion. Sections that refer to no renumbered item, such as types and function
//! bodies, are copied without being parsed. The compiler checks later whether the result is valid.

use std::convert::Infallible;

use anyhow::{Context, Result, bail, ensure};
use wasm_encoder::reencode::{Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, Component, ComponentAliasSection, ComponentExportKind,
    ComponentExportSection, ComponentImportSection, ComponentSectionId, ComponentTypeRef, ComponentTypeSection,
    ComponentValType, CoreTypeSection, EntityType, ExportKind, ImportSection, InstanceSection, Module, ModuleArg,
    ModuleSection, ModuleType, PrimitiveValType, RawSection, SectionId, ValType,
};
use wasmparser::{
    BinaryReader, CanonicalFunction, ComponentAlias, ComponentExport, ComponentExternalKind, ComponentImport,
    ComponentOuterAliasKind, ExternalKind, FromReader, Instance, MemoryType, Parser, SectionLimited,
};

use super::image::{self, MEMORY};
use crate::engine::{TABLES_PER_SLOT, is_core_module};

/// The name of the imported module that may write to the memory.
pub const PATCH: &str = "osier-patch";
/// The added export, `func() -> list<u8>`, which returns all of the memory.
pub const DUMP: &str = "osier-dump";

/// How many core modules, and how many core instances, are added in front of the interpreter's own.
const ADDED: u32 = 2;
const MEMORY_INSTANCE: u32 = 0;
const HEADER_BYTES: usize = Component::HEADER.len();
/// The contents of a section with no items.
const EMPTY_SECTION: &[u8] = &[0];

pub struct SplitInterpreter {
    pub component: Vec<u8>,
    /// A [`MEMORY`] module with the interpreter's own starting memory.
    pub memory: Vec<u8>,
}

pub fn split(interpreter: &[u8]) -> Result<SplitInterpreter> {
    ensure!(Parser::is_component(interpreter), "it is not a component");
    let mut splitter = Splitter::default();
    for section in sections(interpreter) {
        splitter.section(section?)?;
    }
    splitter.finish()
}

/// Re-encodes references to core modules and core instances, to make room for the added ones.
struct Renumber;

impl Reencode for Renumber {
    type Error = Infallible;
}

impl ReencodeComponent for Renumber {
    fn module_index(&mut self, index: u32) -> u32 {
        index.saturating_add(ADDED)
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index.saturating_add(ADDED)
    }
}

/// The memory as the interpreter defined it.
struct ExtractedMemory {
    /// The index, before renumbering, of the core module that defined it.
    owner: u32,
    pages: u64,
    module: Vec<u8>,
}

#[derive(Default)]
struct Splitter {
    output: Component,
    memory: Option<ExtractedMemory>,
    /// For each core module, whether it has been instantiated.
    instantiated: Vec<bool>,
    tables: u32,
    // The sizes of the index spaces to which `finish` appends.
    types: u32,
    funcs: u32,
    core_funcs: u32,
}

impl Splitter {
    fn section(&mut self, section: RawSection<'_>) -> Result<()> {
        use ComponentSectionId as Id;
        let data = section.data;
        let is = |kind: Id| section.id == u8::from(kind);
        if is(Id::CoreCustom) {
            return Ok(());
        } else if is(Id::CoreModule) {
            return self.module(data);
        } else if is(Id::CoreInstance) {
            return self.instances(data);
        } else if is(Id::Alias) {
            return self.aliases(data);
        } else if is(Id::Component) {
            // Toolchains nest a component only to name exports. One with instances could use more of the pool.
            for inner in sections(data) {
                let id = inner?.id;
                ensure!(id != u8::from(Id::CoreInstance) && id != u8::from(Id::Component), "it nests components");
            }
        } else if is(Id::Type) {
            self.types = self.types.saturating_add(item_count(data)?);
        } else if is(Id::CanonicalFunction) {
            for function in items(data)? {
                match function? {
                    CanonicalFunction::Lift { .. } => self.funcs += 1,
                    _ => self.core_funcs += 1,
                }
            }
        } else if is(Id::Import) {
            for import in items::<ComponentImport>(data)? {
                self.count(import?.ty.kind())?;
            }
        } else if is(Id::Export) {
            for export in items::<ComponentExport>(data)? {
                self.count(export?.kind)?;
            }
        }
        self.output.section(&section);
        Ok(())
    }

    /// Counts an item that an import, an export or an alias adds to its index space.
    fn count(&mut self, kind: ComponentExternalKind) -> Result<()> {
        match kind {
            ComponentExternalKind::Type => self.types = self.types.saturating_add(1),
            ComponentExternalKind::Func => self.funcs += 1,
            ComponentExternalKind::Module => bail!("it passes core modules around"),
            _ => {}
        }
        Ok(())
    }

    fn module(&mut self, wasm: &[u8]) -> Result<()> {
        ensure!(is_core_module(wasm), "it has a malformed core module");
        let mut pages = None;
        for section in sections(wasm) {
            let RawSection { id, data } = section?;
            if id == u8::from(SectionId::Table) {
                self.tables = self.tables.saturating_add(item_count(data)?);
            } else if id == u8::from(SectionId::Memory) {
                for memory in items::<MemoryType>(data)? {
                    ensure!(pages.is_none() && self.memory.is_none(), "it has several memories");
                    pages = Some(memory?.initial);
                }
            }
        }
        ensure!(self.tables <= TABLES_PER_SLOT, "it has more than {TABLES_PER_SLOT} tables");
        if let Some(pages) = pages {
            ensure!(pages > 0, "its memory is empty");
            let module = image::with_data(pages, find_section(wasm, SectionId::Data)?);
            self.memory = Some(ExtractedMemory { owner: self.instantiated.len() as u32, pages, module });
            self.output.section(&ModuleSection(&importing_memory(wasm, pages)?));
        } else {
            self.output.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: wasm });
        }
        self.instantiated.push(false);
        Ok(())
    }

    fn instances(&mut self, data: &[u8]) -> Result<()> {
        let mut section = InstanceSection::new();
        for instance in items(data)? {
            let instance = instance?;
            if let Instance::Instantiate { module_index, args } = &instance {
                let used = self.instantiated.get_mut(*module_index as usize).context("it lacks a core module")?;
                ensure!(!*used, "it instantiates a core module twice");
                *used = true;
                if self.memory.as_ref().is_some_and(|memory| memory.owner == *module_index) {
                    // This module now imports its memory, so it takes one more argument.
                    let own = args.iter().map(|arg| (arg.name, Renumber.instance_index(arg.index)));
                    let all: Vec<_> = own.chain([(MEMORY, MEMORY_INSTANCE)]).collect();
                    let all = all.into_iter().map(|(name, index)| (name, ModuleArg::Instance(index)));
                    section.instantiate(Renumber.module_index(*module_index), all);
                    continue;
                }
            }
            Renumber.parse_instance(&mut section, instance)?;
        }
        self.output.section(&section);
        Ok(())
    }

    fn aliases(&mut self, data: &[u8]) -> Result<()> {
        let mut section = ComponentAliasSection::new();
        for alias in items(data)? {
            let alias = alias?;
            match alias {
                ComponentAlias::CoreInstanceExport { kind: ExternalKind::Func | ExternalKind::FuncExact, .. } => {
                    self.core_funcs += 1;
                }
                ComponentAlias::CoreInstanceExport { .. } => {}
                ComponentAlias::InstanceExport { kind, .. } => self.count(kind)?,
                ComponentAlias::Outer { kind: ComponentOuterAliasKind::Type, .. } => {
                    self.count(ComponentExternalKind::Type)?;
                }
                ComponentAlias::Outer { .. } => bail!("it aliases its own modules or components"),
            }
            section.alias(Renumber.component_alias(alias)?);
        }
        self.output.section(&section);
        Ok(())
    }

    /// Appends the [`DUMP`] export, and puts the imports in front.
    fn finish(mut self) -> Result<SplitInterpreter> {
        let memory = self.memory.take().context("it has no memory")?;
        let core_dump = self.core_funcs;
        let bytes_type = self.types;
        let dump_type = bytes_type.saturating_add(1);

        let mut aliases = ComponentAliasSection::new();
        let name = image::DUMP_EXPORT;
        aliases.alias(Alias::CoreInstanceExport { instance: MEMORY_INSTANCE, kind: ExportKind::Func, name });
        let mut types = ComponentTypeSection::new();
        types.defined_type().list(PrimitiveValType::U8);
        types.function().params::<_, ComponentValType>([]).result(Some(ComponentValType::Type(bytes_type)));
        let mut lifts = CanonicalFunctionSection::new();
        lifts.lift(core_dump, dump_type, [CanonicalOption::Memory(0)]);
        let mut exports = ComponentExportSection::new();
        exports.export(DUMP, ComponentExportKind::Func, self.funcs, None);
        self.output.section(&aliases).section(&types).section(&lifts).section(&exports);

        let component = [&prelude(memory.pages), &self.output.as_slice()[HEADER_BYTES..]].concat();
        Ok(SplitInterpreter { component, memory: memory.module })
    }
}

/// The start of the component, which imports and instantiates the two added modules.
fn prelude(pages: u64) -> Vec<u8> {
    let memory = EntityType::Memory(image::memory_type(pages));
    let mut memory_module = ModuleType::new();
    memory_module.ty().function([], [ValType::I32]);
    memory_module.export(image::MEMORY_EXPORT, memory).export(image::DUMP_EXPORT, EntityType::Function(0));
    let mut patch_module = ModuleType::new();
    patch_module.import(MEMORY, image::MEMORY_EXPORT, memory);

    let mut types = CoreTypeSection::new();
    types.ty().module(&memory_module);
    types.ty().module(&patch_module);
    let mut imports = ComponentImportSection::new();
    imports.import(MEMORY, ComponentTypeRef::Module(0)).import(PATCH, ComponentTypeRef::Module(1));
    let mut instances = InstanceSection::new();
    instances.instantiate::<_, &str>(0, []).instantiate(1, [(MEMORY, ModuleArg::Instance(MEMORY_INSTANCE))]);
    let mut prelude = Component::new();
    prelude.section(&types).section(&imports).section(&instances);
    prelude.finish()
}

/// The core module `wasm`, with an import in place of its memory and its data.
fn importing_memory(wasm: &[u8], pages: u64) -> Result<Module> {
    let mut imports = ImportSection::new();
    RoundtripReencoder.parse_import_section(&mut imports, items(find_section(wasm, SectionId::Import)?)?)?;
    imports.import(MEMORY, image::MEMORY_EXPORT, image::memory_type(pages));

    let mut module = Module::new();
    module.section(&RawSection { id: SectionId::Type.into(), data: find_section(wasm, SectionId::Type)? });
    module.section(&imports);
    let replaced = [SectionId::Type, SectionId::Import, SectionId::Memory, SectionId::DataCount, SectionId::Data];
    for section in sections(wasm) {
        let section = section?;
        if !replaced.map(u8::from).contains(&section.id) {
            module.section(&section);
        }
    }
    Ok(module)
}

/// The contents of a core module's section. A section that is absent counts as empty.
fn find_section(wasm: &[u8], id: SectionId) -> Result<&[u8]> {
    for section in sections(wasm) {
        let section = section?;
        if section.id == u8::from(id) {
            return Ok(section.data);
        }
    }
    Ok(EMPTY_SECTION)
}

/// The sections of a module or a component, unparsed.
fn sections(wasm: &[u8]) -> impl Iterator<Item = Result<RawSection<'_>>> {
    let mut reader = BinaryReader::new(wasm.get(HEADER_BYTES..).unwrap_or_default(), 0);
    std::iter::from_fn(move || if reader.eof() { None } else { Some(read_section(&mut reader)) })
}

fn read_section<'a>(reader: &mut BinaryReader<'a>) -> Result<RawSection<'a>> {
    let id = reader.read_u8()?;
    let size = reader.read_var_u32()?;
    Ok(RawSection { id, data: reader.read_bytes(size as usize)? })
}

fn items<'a, T: FromReader<'a>>(data: &'a [u8]) -> Result<SectionLimited<'a, T>> {
    Ok(SectionLimited::new(BinaryReader::new(data, 0))?)
}

fn item_count(data: &[u8]) -> Result<u32> {
    Ok(BinaryReader::new(data, 0).read_var_u32()?)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt as _, SeedableRng as _};

    use super::*;
    use crate::engine;

    fn interpreter() -> Vec<u8> {
        let text = include_str!("../../tests/all/node.wat").replace("(data (i32.const", ";; (data (i32.const");
        wat::parse_str(text).unwrap()
    }

    #[test]
    fn both_halves_of_a_valid_component_compile() {
        let SplitInterpreter { component, memory } = split(&interpreter()).unwrap();
        engine::precompile(&component).unwrap();
        engine::precompile(&memory).unwrap();
    }

    #[test]
    fn malformed_input_gives_an_error_or_output_of_bounded_size() {
        const HUGE_COUNT: [u8; 5] = [0xff, 0xff, 0xff, 0xff, 0x0f];
        let original = interpreter();
        let mut random = chacha20::ChaCha12Rng::seed_from_u64(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut wasm = original.clone();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..wasm.len());
                let end = wasm.len().min(at + random.random_range(1..40));
                match random.random_range(0..8) {
                    0 => wasm.truncate(at + 1),
                    1 => drop(wasm.drain(at + 1..end)),
                    2 => drop(wasm.splice(at..at, wasm[at..end].to_vec())),
                    3 => drop(wasm.splice(at..wasm.len().min(at + HUGE_COUNT.len()), HUGE_COUNT)),
                    4 | 5 => wasm[at] = random.random_range(0..13),
                    _ => wasm[at] = random.random(),
                }
            }
            if let Ok(SplitInterpreter { component, memory }) = split(&wasm) {
                assert!(component.len() + memory.len() <= 2 * wasm.len() + 1024);
                accepted += 1;
            }
        }
        assert!((1000..19_000).contains(&accepted), "the mutations must reach both outcomes: {accepted}");
    }
}
