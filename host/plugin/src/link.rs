//! Joins all the core modules of a component into one.
//!
//! An interpreter comes as a dozen shared libraries. For each new instance wasmtime must then wire up thousands of
//! imports and table entries, which is most of the cost of a task. A single module with its own table needs none of
//! that.
//!
//! This module reads the component's sections, `program` works out what instantiating its core modules would create,
//! and `merge` writes all that is reachable as one module. They handle what the toolchains are known to produce, and
//! refuse the rest.

mod merge;
mod program;

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use indexmap::IndexSet;
use wasm_encoder::reencode::{self, Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, Component, ComponentAliasSection, ComponentSectionId, ExportKind, InstanceSection,
    ModuleArg, ModuleSection, RawSection,
};
use wasmparser::{BinaryReader, CanonicalFunction, ComponentAlias, ExternalKind, Instance, SectionLimited};

use self::merge::{HOST, MEMORY, Merged, PROGRAM};
use self::program::{CoreItem, Exports, Func, Program};
use crate::component::sections;

/// A component with the same imports, exports and behaviour.
pub fn link(component: &[u8]) -> Result<Vec<u8>> {
    const MODULE: u8 = ComponentSectionId::CoreModule as u8;
    const INSTANCE: u8 = ComponentSectionId::CoreInstance as u8;
    const ALIAS: u8 = ComponentSectionId::Alias as u8;
    const CANONICAL: u8 = ComponentSectionId::CanonicalFunction as u8;
    const CUSTOM: u8 = ComponentSectionId::CoreCustom as u8;
    let mut linker = CoreLinker::default();
    for section in sections(component) {
        let reader = BinaryReader::new(section.data, 0);
        match section.id {
            MODULE => linker.modules.push(section.data),
            INSTANCE => {
                for instance in SectionLimited::new(reader)? {
                    linker.add_instance(instance?)?;
                }
            }
            ALIAS => {
                for alias in SectionLimited::new(reader)? {
                    linker.add_alias(alias?)?;
                }
            }
            CANONICAL => {
                for function in SectionLimited::new(reader)? {
                    linker.add_canonical(function?);
                }
            }
            CUSTOM => {}
            id => linker.outer.push(OuterItem::Section(RawSection { id, data: section.data })),
        }
    }
    linker.finish()
}

/// Something in a component that the linker cannot handle.
#[derive(Debug, thiserror::Error)]
#[error("cannot link {0}")]
struct Unsupported(&'static str);

impl Unsupported {
    fn error<T>(what: &'static str) -> Result<T, reencode::Error<Self>> {
        Err(reencode::Error::UserError(Self(what)))
    }
}

/// A part of the component that is outside its core modules. These keep their order, and so their indices.
enum OuterItem<'a> {
    Section(RawSection<'a>),
    Alias(ComponentAlias<'a>),
    Lift(CanonicalFunction),
}

#[derive(Default)]
struct CoreLinker<'a> {
    program: Program<'a>,
    outer: Vec<OuterItem<'a>>,
    /// The definition of each [`Func::Host`].
    host_functions: Vec<CanonicalFunction>,
    // The component's core index spaces.
    modules: Vec<&'a [u8]>,
    instances: Vec<Exports<'a>>,
    items_by_kind: HashMap<u8, Vec<CoreItem>>,
}

impl<'a> CoreLinker<'a> {
    fn items(&mut self, kind: ExternalKind) -> &mut Vec<CoreItem> {
        self.items_by_kind.entry(kind as u8).or_default()
    }

    fn add_instance(&mut self, instance: Instance<'a>) -> Result<()> {
        let exports = match instance {
            Instance::Instantiate { module_index, args } => {
                let imports = args.iter().map(|arg| (arg.name, &self.instances[arg.index as usize])).collect();
                self.program.instantiate(self.modules[module_index as usize], &imports)?
            }
            Instance::FromExports(exports) => {
                exports.iter().map(|export| (export.name, self.items(export.kind)[export.index as usize])).collect()
            }
        };
        self.instances.push(exports);
        Ok(())
    }

    fn add_alias(&mut self, alias: ComponentAlias<'a>) -> Result<()> {
        if let ComponentAlias::CoreInstanceExport { kind, instance_index, name } = alias {
            let item = *self.instances[instance_index as usize].get(name).context("an alias has no target")?;
            self.items(kind).push(item);
        } else {
            self.outer.push(OuterItem::Alias(alias));
        }
        Ok(())
    }

    fn add_canonical(&mut self, function: CanonicalFunction) {
        if let CanonicalFunction::Lift { .. } = function {
            self.outer.push(OuterItem::Lift(function));
        } else {
            let func = CoreItem::Func(Func::Host(self.host_functions.len()));
            self.items(ExternalKind::Func).push(func);
            self.host_functions.push(function);
        }
    }

    fn finish(mut self) -> Result<Vec<u8>> {
        let core_funcs = std::mem::take(self.items(ExternalKind::Func));
        let mut entry_points = EntryPoints { core_funcs, used: IndexSet::new() };
        let mut host_sections = Vec::new();
        for function in &self.host_functions {
            host_sections.push(entry_points.canonical_section(function)?);
        }

        // The merged core goes just before the first lift. By then, everything that it imports has been declared.
        let first_lift = self.outer.iter().position(|item| matches!(item, OuterItem::Lift(_)));
        let (before_core, after_core) = self.outer.split_at(first_lift.context("it exports nothing")?);
        let mut component = entry_points.encode(before_core)?;
        let after_core = entry_points.encode(after_core)?;

        let merged = merge::merge(&self.program, &entry_points.used)?;
        append_core(&mut component, &merged, entry_points.used.len(), &host_sections);
        Ok([component.as_slice(), &after_core.as_slice()[Component::HEADER.len()..]].concat())
    }
}

/// Instantiates the merged module, lowers the host functions that it calls, and has the filler put them in its table.
fn append_core(component: &mut Component, merged: &Merged, entry_points: usize, host: &[CanonicalFunctionSection]) {
    component.section(&ModuleSection(&merged.module)).section(&ModuleSection(&merged.filler));
    component.section(InstanceSection::new().instantiate::<_, &str>(0, []));

    let mut aliases = ComponentAliasSection::new();
    aliases.alias(Alias::CoreInstanceExport { instance: 0, kind: ExportKind::Memory, name: MEMORY });
    for entry_point in 0..entry_points {
        let name = &entry_point.to_string();
        aliases.alias(Alias::CoreInstanceExport { instance: 0, kind: ExportKind::Func, name });
    }
    component.section(&aliases);

    let mut lowered = Vec::new();
    for (slot, &import) in merged.imports.iter().enumerate() {
        component.section(&host[import]);
        lowered.push((slot.to_string(), ExportKind::Func, (entry_points + slot) as u32));
    }
    let mut instances = InstanceSection::new();
    instances.export_items(lowered);
    instances.instantiate(1, [(PROGRAM, ModuleArg::Instance(0)), (HOST, ModuleArg::Instance(1))]);
    component.section(&instances);
}

/// Renumbers the core functions that are called from outside the core. They become the new component's first ones.
struct EntryPoints {
    /// The old component's core function index space.
    core_funcs: Vec<CoreItem>,
    used: IndexSet<Func>,
}

impl EntryPoints {
    fn encode(&mut self, items: &[OuterItem]) -> Result<Component> {
        let mut component = Component::new();
        for item in items {
            match item {
                OuterItem::Section(section) => component.section(section),
                OuterItem::Alias(alias) => {
                    let alias = RoundtripReencoder.component_alias(alias.clone())?;
                    component.section(ComponentAliasSection::new().alias(alias))
                }
                OuterItem::Lift(lift) => component.section(&self.canonical_section(lift)?),
            };
        }
        Ok(component)
    }

    fn canonical_section(&mut self, function: &CanonicalFunction) -> Result<CanonicalFunctionSection> {
        use CanonicalFunction::{Lift, Lower, ResourceDrop};
        if !matches!(function, Lift { .. } | Lower { .. } | ResourceDrop { .. }) {
            bail!("cannot link {function:?}");
        }
        let mut section = CanonicalFunctionSection::new();
        self.parse_component_canonical(&mut section, function.clone())?;
        Ok(section)
    }
}

impl Reencode for EntryPoints {
    type Error = Unsupported;

    fn function_index(&mut self, old: u32) -> Result<u32, reencode::Error<Unsupported>> {
        let CoreItem::Func(func) = self.core_funcs[old as usize] else {
            return Unsupported::error("an entry point that is not a function");
        };
        let (index, _) = self.used.insert_full(func);
        Ok(index as u32)
    }

    /// There is only one memory, though the old component may have had several aliases for it.
    fn memory_index(&mut self, _: u32) -> Result<u32, reencode::Error<Unsupported>> {
        Ok(0)
    }
}

impl ReencodeComponent for EntryPoints {}
