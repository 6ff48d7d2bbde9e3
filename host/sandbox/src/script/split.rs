//! Rewrites an interpreter so that its memory comes from outside, and can be read back.
//!
//! The result imports two core modules and instantiates them before all else: [`MEMORY`] defines the
//! memory, and [`PATCH`] may write to it. No function body changes. The input may be a stranger's, so
//! this is one linear pass, and whether the result is valid is left to the compiler.

use anyhow::{Context, Result, bail, ensure};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, Component, ComponentAliasSection, ComponentExportKind,
    ComponentExportSection, ComponentImportSection, ComponentSectionId, ComponentTypeRef, ComponentTypeSection,
    ComponentValType, CoreTypeSection, Encode, EntityType, ExportKind, InstanceSection, Module, ModuleArg,
    ModuleSection, ModuleType, PrimitiveValType, RawSection, SectionId, ValType,
};
use wasmparser::{
    BinaryReader, CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentOuterAliasKind, ExternalKind,
    FromReader, Instance, Parser, Payload, SectionLimited,
};

use super::image;
use crate::pool::TABLES_PER_SLOT;

/// The names of the imported modules.
pub const MEMORY: &str = "osier-memory";
pub const PATCH: &str = "osier-patch";
/// The added export, `func() -> list<u8>`: all of the memory.
pub const DUMP: &str = "osier-dump";

/// The imported modules, and their instances, come first and move all others along.
const ADDED: u32 = 2;
const MEMORY_INSTANCE: u32 = 0;
const HEADER_BYTES: usize = Component::HEADER.len();

pub struct Split {
    pub component: Vec<u8>,
    /// A [`MEMORY`] module with the interpreter's own starting memory.
    pub memory: Vec<u8>,
}

pub fn split(interpreter: &[u8]) -> Result<Split> {
    ensure!(Parser::is_component(interpreter), "it is not a component");
    let mut rewriter = Rewriter::default();
    for section in sections(interpreter) {
        let (id, data) = section?;
        rewriter.section(id, data)?;
    }
    rewriter.finish()
}

/// The memory as the interpreter defined it.
struct Memory {
    owner: u32,
    pages: u64,
    module: Vec<u8>,
}

#[derive(Default)]
struct Rewriter {
    out: Component,
    memory: Option<Memory>,
    /// For each core module, whether it has been instantiated.
    instantiated: Vec<bool>,
    tables: u32,
    // The sizes of the index spaces that the added export goes at the end of.
    types: u32,
    funcs: u32,
    core_funcs: u32,
}

impl Rewriter {
    fn section(&mut self, id: u8, data: &[u8]) -> Result<()> {
        use ComponentSectionId as Id;
        let is = |kind: Id| id == u8::from(kind);
        if is(Id::CoreCustom) {
            return Ok(());
        } else if is(Id::CoreModule) {
            return self.module(data);
        } else if is(Id::CoreInstance) {
            return self.instances(data);
        } else if is(Id::Alias) {
            return self.aliases(data);
        } else if is(Id::Component) {
            // Such a component only gives names to exports. With instances, it could take more of the pool.
            for section in sections(data) {
                let inner = section?.0;
                ensure!(inner != u8::from(Id::CoreInstance) && inner != u8::from(Id::Component), "it nests components");
            }
        } else if is(Id::Type) {
            self.types = self.types.saturating_add(BinaryReader::new(data, 0).read_var_u32()?);
        } else if is(Id::CanonicalFunction) {
            for function in items(data)? {
                match function? {
                    CanonicalFunction::Lift { .. } => self.funcs += 1,
                    _ => self.core_funcs += 1,
                }
            }
        } else if is(Id::Import) {
            for import in items::<wasmparser::ComponentImport>(data)? {
                self.count(import?.ty.kind())?;
            }
        } else if is(Id::Export) {
            for export in items::<wasmparser::ComponentExport>(data)? {
                self.count(export?.kind)?;
            }
        }
        self.out.section(&RawSection { id, data });
        Ok(())
    }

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
        let mut pages = None;
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::TableSection(tables) => self.tables = self.tables.saturating_add(tables.count()),
                Payload::MemorySection(memories) => {
                    for memory in memories {
                        let initial = memory?.initial;
                        ensure!(pages.replace(initial).is_none() && self.memory.is_none(), "it has several memories");
                        ensure!(initial > 0, "its memory is empty");
                    }
                }
                _ => {}
            }
        }
        ensure!(self.tables <= TABLES_PER_SLOT, "it has more than {TABLES_PER_SLOT} tables");
        if let Some(pages) = pages {
            let (module, data) = without_memory(wasm, pages)?;
            self.memory =
                Some(Memory { owner: self.instantiated.len() as u32, pages, module: image::with_data(pages, data) });
            self.out.section(&ModuleSection(&module));
        } else {
            self.out.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: wasm });
        }
        self.instantiated.push(false);
        Ok(())
    }

    fn instances(&mut self, data: &[u8]) -> Result<()> {
        let mut section = InstanceSection::new();
        for instance in items(data)? {
            match instance? {
                Instance::Instantiate { module_index, args } => {
                    let used = self.instantiated.get_mut(module_index as usize).context("it lacks a core module")?;
                    ensure!(!std::mem::replace(used, true), "it instantiates a core module twice");
                    let mut args: Vec<_> = args.iter().map(|arg| (arg.name, arg.index.saturating_add(ADDED))).collect();
                    if self.memory.as_ref().is_some_and(|memory| memory.owner == module_index) {
                        args.push((MEMORY, MEMORY_INSTANCE));
                    }
                    let args = args.into_iter().map(|(name, instance)| (name, ModuleArg::Instance(instance)));
                    section.instantiate(module_index + ADDED, args);
                }
                Instance::FromExports(exports) => {
                    section.export_items(exports.iter().map(|item| (item.name, export_kind(item.kind), item.index)));
                }
            }
        }
        self.out.section(&section);
        Ok(())
    }

    fn aliases(&mut self, data: &[u8]) -> Result<()> {
        let mut reader = BinaryReader::new(data, 0);
        for _ in 0..reader.read_var_u32()? {
            let start = reader.current_position();
            match reader.read()? {
                ComponentAlias::CoreInstanceExport { kind, instance_index, name } => {
                    self.alias_core(instance_index.saturating_add(ADDED), export_kind(kind), name);
                    continue;
                }
                ComponentAlias::InstanceExport { kind, .. } => self.count(kind)?,
                ComponentAlias::Outer { kind: ComponentOuterAliasKind::Type, .. } => {
                    self.count(ComponentExternalKind::Type)?;
                }
                ComponentAlias::Outer { .. } => bail!("it aliases its own modules or components"),
            }
            let alone = [&[1], &data[start..reader.current_position()]].concat();
            self.out.section(&RawSection { id: ComponentSectionId::Alias.into(), data: &alone });
        }
        Ok(())
    }

    fn alias_core(&mut self, instance: u32, kind: ExportKind, name: &str) {
        self.core_funcs += u32::from(kind == ExportKind::Func);
        self.out.section(ComponentAliasSection::new().alias(Alias::CoreInstanceExport { instance, kind, name }));
    }

    fn finish(mut self) -> Result<Split> {
        let memory = self.memory.take().context("it has no memory")?;
        let (dump, bytes) = (self.core_funcs, self.types);
        self.alias_core(MEMORY_INSTANCE, ExportKind::Func, image::DUMP_EXPORT);
        let mut types = ComponentTypeSection::new();
        types.defined_type().list(PrimitiveValType::U8);
        types.function().params::<_, ComponentValType>([]).result(Some(ComponentValType::Type(bytes)));
        let mut lifts = CanonicalFunctionSection::new();
        lifts.lift(dump, bytes.saturating_add(1), [CanonicalOption::Memory(0)]);
        let mut exports = ComponentExportSection::new();
        exports.export(DUMP, ComponentExportKind::Func, self.funcs, None);
        self.out.section(&types).section(&lifts).section(&exports);
        let component = [&prelude(memory.pages), &self.out.as_slice()[HEADER_BYTES..]].concat();
        Ok(Split { component, memory: memory.module })
    }
}

/// The start of the component, which imports and instantiates the two modules.
fn prelude(pages: u64) -> Vec<u8> {
    let memory = EntityType::Memory(image::memory_type(pages));
    let (mut defines, mut patches) = (ModuleType::new(), ModuleType::new());
    defines.ty().function([], [ValType::I32]);
    defines.export(image::MEMORY_EXPORT, memory).export(image::DUMP_EXPORT, EntityType::Function(0));
    patches.import(MEMORY, image::MEMORY_EXPORT, memory);
    let mut types = CoreTypeSection::new();
    types.ty().module(&defines);
    types.ty().module(&patches);
    let mut imports = ComponentImportSection::new();
    imports.import(MEMORY, ComponentTypeRef::Module(0)).import(PATCH, ComponentTypeRef::Module(1));
    let mut instances = InstanceSection::new();
    instances.instantiate::<_, &str>(0, []).instantiate(1, [(MEMORY, ModuleArg::Instance(MEMORY_INSTANCE))]);
    let mut prelude = Component::new();
    prelude.section(&types).section(&imports).section(&instances);
    prelude.finish()
}

/// A module that imports the memory that `wasm` defines, and the data section that it gave up.
fn without_memory(wasm: &[u8], pages: u64) -> Result<(Module, &[u8])> {
    const EMPTY: &[u8] = &[0];
    let all: Vec<_> = sections(wasm).collect::<Result<_>>()?;
    let find = |kind: SectionId| all.iter().find(|(id, _)| *id == u8::from(kind)).map(|&(_, data)| data);

    let mut old = BinaryReader::new(find(SectionId::Import).unwrap_or(EMPTY), 0);
    let mut imports = Vec::new();
    old.read_var_u32()?.saturating_add(1).encode(&mut imports);
    imports.extend(old.read_bytes(old.bytes_remaining())?);
    MEMORY.encode(&mut imports);
    image::MEMORY_EXPORT.encode(&mut imports);
    EntityType::Memory(image::memory_type(pages)).encode(&mut imports);

    let mut module = Module::new();
    module.section(&RawSection { id: SectionId::Type.into(), data: find(SectionId::Type).unwrap_or(EMPTY) });
    module.section(&RawSection { id: SectionId::Import.into(), data: &imports });
    let replaced = [SectionId::Type, SectionId::Import, SectionId::Memory, SectionId::DataCount, SectionId::Data];
    for &(id, data) in all.iter().filter(|(id, _)| !replaced.map(u8::from).contains(id)) {
        module.section(&RawSection { id, data });
    }
    Ok((module, find(SectionId::Data).unwrap_or(EMPTY)))
}

/// The id and contents of each section of a module or component, without looking inside.
fn sections(wasm: &[u8]) -> impl Iterator<Item = Result<(u8, &[u8])>> {
    let mut reader = BinaryReader::new(wasm.get(HEADER_BYTES..).unwrap_or_default(), HEADER_BYTES);
    std::iter::from_fn(move || {
        (!reader.eof()).then(|| {
            let (id, size) = (reader.read_u8()?, reader.read_var_u32()?);
            Ok((id, reader.read_bytes(size as usize)?))
        })
    })
}

fn items<'a, T: FromReader<'a>>(data: &'a [u8]) -> Result<SectionLimited<'a, T>> {
    Ok(SectionLimited::new(BinaryReader::new(data, 0))?)
}

fn export_kind(kind: ExternalKind) -> ExportKind {
    match kind {
        ExternalKind::Func | ExternalKind::FuncExact => ExportKind::Func,
        ExternalKind::Table => ExportKind::Table,
        ExternalKind::Memory => ExportKind::Memory,
        ExternalKind::Global => ExportKind::Global,
        ExternalKind::Tag => ExportKind::Tag,
    }
}
