//! Joins all the core modules of a component into one.
//!
//! An interpreter comes as a dozen shared libraries, and wasmtime must then wire up thousands of imports and
//! table entries for each new instance, which is most of the cost of a task. Even a Rust node comes as three
//! modules. One that has its own table needs none of that. This follows the component's instantiations without running them
//! (here), then writes out all that they reach as one module (`merge`).
//!
//! It handles what the toolchains are known to produce, and refuses the rest.

mod merge;
mod program;

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, Component, ComponentAliasSection, ComponentSectionId, ExportKind,
    InstanceSection, ModuleArg, ModuleSection, RawSection,
};
use wasmparser::{BinaryReader, CanonicalFunction, ComponentAlias, ExternalKind, Instance, SectionLimited};

use self::merge::{HOST, MEMORY, Merged, PROGRAM};
use self::program::{Exports, Func, Item, Program};
use crate::component::sections;

/// A component with the same imports, exports and behaviour.
pub fn link(component: &[u8]) -> Result<Vec<u8>> {
    const MODULE: u8 = ComponentSectionId::CoreModule as u8;
    const INSTANCE: u8 = ComponentSectionId::CoreInstance as u8;
    const CANONICAL: u8 = ComponentSectionId::CanonicalFunction as u8;
    const CUSTOM: u8 = ComponentSectionId::CoreCustom as u8;
    let mut walk = Walk::default();
    for section in sections(component) {
        let reader = BinaryReader::new(section.data, 0);
        match section.id {
            MODULE => walk.modules.push(section.data),
            INSTANCE => SectionLimited::new(reader)?.into_iter().try_for_each(|instance| walk.instance(instance?))?,
            ALIAS => walk.aliases(section.data)?,
            CANONICAL => SectionLimited::new(reader)?.into_iter().try_for_each(|canon| walk.canonical(canon?))?,
            CUSTOM => {}
            id => walk.kept.push(Kept::Section(id, section.data.to_vec())),
        }
    }
    walk.finish()
}

const ALIAS: u8 = ComponentSectionId::Alias as u8;

/// The parts of the component that lie outside its core, and keep their order and indices.
enum Kept {
    Section(u8, Vec<u8>),
    Lift(CanonicalFunction),
}

#[derive(Default)]
struct Walk<'a> {
    program: Program<'a>,
    kept: Vec<Kept>,
    /// What each [`Func::Host`] stands for.
    host: Vec<CanonicalFunction>,
    // The component's core index spaces.
    modules: Vec<&'a [u8]>,
    instances: Vec<Exports<'a>>,
    items: HashMap<u8, Vec<Item>>,
}

impl<'a> Walk<'a> {
    fn space(&mut self, kind: ExternalKind) -> &mut Vec<Item> {
        self.items.entry(kind as u8).or_default()
    }

    fn instance(&mut self, instance: Instance<'a>) -> Result<()> {
        let exports = match instance {
            Instance::Instantiate { module_index, args } => {
                let imports = args.iter().map(|arg| (arg.name, &self.instances[arg.index as usize])).collect();
                self.program.instantiate(self.modules[module_index as usize], &imports)?
            }
            Instance::FromExports(exports) => {
                exports.iter().map(|export| (export.name, self.space(export.kind)[export.index as usize])).collect()
            }
        };
        self.instances.push(exports);
        Ok(())
    }

    fn aliases(&mut self, section: &[u8]) -> Result<()> {
        let mut reader = BinaryReader::new(section, 0);
        for _ in 0..reader.read_var_u32()? {
            let start = reader.current_position();
            if let ComponentAlias::CoreInstanceExport { kind, instance_index, name } = reader.read()? {
                let item = *self.instances[instance_index as usize].get(name).context("an alias has no target")?;
                self.space(kind).push(item);
            } else {
                self.kept.push(Kept::Section(ALIAS, [&[1], &section[start..reader.current_position()]].concat()));
            }
        }
        Ok(())
    }

    fn canonical(&mut self, function: CanonicalFunction) -> Result<()> {
        if let CanonicalFunction::Lift { .. } = function {
            self.kept.push(Kept::Lift(function));
        } else {
            let func = Item::Func(Func::Host(self.host.len()));
            self.space(ExternalKind::Func).push(func);
            self.host.push(function);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<u8>> {
        let mut entries = Entries { old: std::mem::take(self.space(ExternalKind::Func)), used: Vec::new() };
        let host: Vec<_> = self.host.iter().map(|function| entries.rewrite(function)).collect::<Result<_>>()?;
        // The core goes ahead of the first lift, by when all that it imports has been declared.
        let (mut before, mut after) = (Component::new(), None::<Component>);
        for kept in &self.kept {
            match kept {
                Kept::Section(id, data) => after.as_mut().unwrap_or(&mut before).section(&RawSection { id: *id, data }),
                Kept::Lift(lift) => after.get_or_insert_default().section(&entries.rewrite(lift)?),
            };
        }
        let after = after.context("it exports nothing")?;
        let Merged { module, filler, imports } = merge::merge(&self.program, &entries.used)?;

        before.section(&ModuleSection(&module)).section(&ModuleSection(&filler));
        before.section(InstanceSection::new().instantiate::<_, &str>(0, []));
        let mut aliases = ComponentAliasSection::new();
        aliases.alias(Alias::CoreInstanceExport { instance: 0, kind: ExportKind::Memory, name: MEMORY });
        for entry in 0..entries.used.len() {
            aliases.alias(Alias::CoreInstanceExport { instance: 0, kind: ExportKind::Func, name: &entry.to_string() });
        }
        before.section(&aliases);
        for &import in &imports {
            before.section(&host[import]);
        }
        let names: Vec<_> = (0..imports.len()).map(|slot| slot.to_string()).collect();
        let lowered =
            names.iter().enumerate().map(|(slot, name)| (name, ExportKind::Func, (entries.used.len() + slot) as u32));
        let mut instances = InstanceSection::new();
        instances.export_items(lowered);
        instances.instantiate(1, [(PROGRAM, ModuleArg::Instance(0)), (HOST, ModuleArg::Instance(1))]);
        before.section(&instances);
        Ok([before.as_slice(), &after.as_slice()[Component::HEADER.len()..]].concat())
    }
}

/// The core functions that are called from outside. They come first in the new component, in this order.
struct Entries {
    old: Vec<Item>,
    used: Vec<Func>,
}

impl Entries {
    fn index(&mut self, old: u32) -> Result<u32> {
        let Item::Func(func) = self.old[old as usize] else { bail!("an entry point is not a function") };
        if !self.used.contains(&func) {
            self.used.push(func);
        }
        Ok(self.used.iter().take_while(|&&used| used != func).count() as u32)
    }

    fn rewrite(&mut self, function: &CanonicalFunction) -> Result<CanonicalFunctionSection> {
        let mut section = CanonicalFunctionSection::new();
        match function {
            CanonicalFunction::Lift { core_func_index, type_index, options } => {
                section.lift(self.index(*core_func_index)?, *type_index, self.options(options)?)
            }
            CanonicalFunction::Lower { func_index, options } => section.lower(*func_index, self.options(options)?),
            CanonicalFunction::ResourceDrop { resource } => section.resource_drop(*resource),
            other => bail!("cannot link {other:?}"),
        };
        Ok(section)
    }

    fn options(&mut self, options: &[wasmparser::CanonicalOption]) -> Result<Vec<CanonicalOption>> {
        let rewrite = |option: &wasmparser::CanonicalOption| match *option {
            wasmparser::CanonicalOption::UTF8 => Ok(CanonicalOption::UTF8),
            wasmparser::CanonicalOption::Memory(_) => Ok(CanonicalOption::Memory(0)),
            wasmparser::CanonicalOption::Realloc(func) => self.index(func).map(CanonicalOption::Realloc),
            wasmparser::CanonicalOption::PostReturn(func) => self.index(func).map(CanonicalOption::PostReturn),
            other => bail!("cannot link {other:?}"),
        };
        options.iter().map(rewrite).collect()
    }
}
