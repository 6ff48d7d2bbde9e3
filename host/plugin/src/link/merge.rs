//! Writes a [`Program`] out as one module, with only the functions and globals that can be reached.
//!
//! A host function needs the module's memory, so the module cannot import it. It calls it through a slot
//! at the end of its table instead, and a second, tiny module (the filler) fills those slots in.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use indexmap::IndexSet;
use wasm_encoder::reencode::{self, Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ConstExpr, ElementSection, Elements, EntityType, ExportKind, ExportSection, Function, FunctionSection,
    GlobalSection, GlobalType, ImportSection, MemorySection, MemoryType, Module, RawSection, RefType, SectionId,
    TableSection, TableType, TypeSection, ValType,
};
use wasmparser::{FuncType, Operator};

use super::Unsupported;
use super::program::{Func, FunctionDefinition, IndexSpace, Program};

pub const MEMORY: &str = "memory";
const TABLE: &str = "table";
/// The instances that the filler imports from.
pub const PROGRAM: &str = "program";
pub const HOST: &str = "host";

pub struct Merged {
    /// Imports nothing. Exports its memory, and each entry point under its number.
    pub module: Module,
    pub filler: Module,
    /// The host functions that the filler imports, each under its number.
    pub imports: Vec<usize>,
}

pub fn merge(program: &Program, entry_points: &IndexSet<Func>) -> Result<Merged> {
    let mut merger = Merger::default();
    let mut exports = ExportSection::new();
    exports.export(MEMORY, ExportKind::Memory, 0).export(TABLE, ExportKind::Table, 0);
    for (number, &entry_point) in entry_points.iter().enumerate() {
        exports.export(&number.to_string(), ExportKind::Func, merger.function_index(entry_point));
    }
    let mut elements = ElementSection::new();
    let mut start = 0;
    for segment in program.table.split(Option::is_none) {
        let funcs: Vec<_> = segment.iter().flatten().map(|&func| merger.function_index(func)).collect();
        if !funcs.is_empty() {
            elements.active(None, &ConstExpr::i32_const(start), Elements::Functions(funcs.into()));
        }
        start += segment.len() as i32 + 1;
    }

    let mut functions = FunctionSection::new();
    let mut code = CodeSection::new();
    // Writing a function adds the functions that it calls to the list.
    while let Some(&func) = merger.funcs.get_index(functions.len() as usize) {
        let (ty, body) = match func {
            Func::Defined(body) => merger.renumber(program, &program.functions[body])?,
            Func::Host(host) => merger.call_host(program, host),
        };
        functions.function(ty);
        code.function(&body);
    }

    let mut globals = GlobalSection::new();
    for global in &merger.globals {
        // Most globals are addresses that no function writes. Declared immutable, they compile to constants.
        let ty = GlobalType { val_type: ValType::I32, mutable: merger.written_globals.contains(global), shared: false };
        globals.global(ty, &ConstExpr::i32_const(program.globals[*global]));
    }
    let size = (program.table.len() + merger.host_slots.len()) as u64;
    let table =
        TableType { element_type: RefType::FUNCREF, table64: false, minimum: size, maximum: Some(size), shared: false };
    let minimum = program.pages.context("it has no memory")?;
    let memory = MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let types = merger.type_section()?;

    let mut module = Module::new();
    module.section(&types).section(&functions).section(TableSection::new().table(table));
    module.section(MemorySection::new().memory(memory)).section(&globals).section(&exports);
    module.section(&elements).section(&code);
    module.section(&RawSection { id: SectionId::Data.into(), data: program.data.context("it has no data")? });
    let filler = merger.filler(&types, table, program.table.len());
    Ok(Merged { module, filler, imports: merger.host_slots.into_iter().map(|(host, _)| host).collect() })
}

/// Assigns the merged module's indices, in the order in which items are first reached.
#[derive(Default)]
struct Merger {
    types: IndexSet<FuncType>,
    funcs: IndexSet<Func>,
    globals: IndexSet<usize>,
    written_globals: HashSet<usize>,
    /// For each slot at the end of the table, its host function and that function's type.
    host_slots: Vec<(usize, u32)>,
}

impl Merger {
    fn function_index(&mut self, func: Func) -> u32 {
        self.funcs.insert_full(func).0 as u32
    }

    fn type_index(&mut self, ty: &FuncType) -> u32 {
        self.types.insert_full(ty.clone()).0 as u32
    }

    /// Makes a function that calls a host function through a new table slot. Returns its type and its code.
    fn call_host(&mut self, program: &Program, host: usize) -> (u32, Function) {
        let signature = &program.host_types[&host];
        let ty = self.type_index(signature);
        let slot = program.table.len() + self.host_slots.len();
        self.host_slots.push((host, ty));
        let mut body = Function::new([]);
        let mut sink = body.instructions();
        for parameter in 0..signature.params().len() {
            sink.local_get(parameter as u32);
        }
        sink.i32_const(slot as i32).call_indirect(0, ty).end();
        (ty, body)
    }

    /// Copies a function with the merged module's indices. Returns its type and its code.
    fn renumber(&mut self, program: &Program, body: &FunctionDefinition) -> Result<(u32, Function)> {
        let space = &program.index_spaces[body.module];
        let mut renumberer = Renumberer { merger: self, space };
        let mut function = renumberer.new_function_with_parsed_locals(&body.code)?;
        for operator in body.code.get_operators_reader()? {
            let operator = operator?;
            match operator {
                // The tables are laid end to end, so an index into one needs that table's offset added.
                Operator::CallIndirect { type_index, table_index } => {
                    let offset = space.table_offsets[table_index as usize];
                    if offset != 0 {
                        function.instructions().i32_const(offset as i32).i32_add();
                    }
                    function.instructions().call_indirect(0, renumberer.type_index(type_index)?);
                    continue;
                }
                Operator::GlobalSet { global_index } => {
                    renumberer.merger.written_globals.insert(space.globals[global_index as usize]);
                }
                // A module must declare each function that it takes a reference to, and the merged one declares none.
                Operator::RefFunc { .. } => bail!("cannot link `ref.func`"),
                _ => {}
            }
            function.instruction(&renumberer.instruction(operator)?);
        }
        Ok((renumberer.type_index(body.ty)?, function))
    }

    fn type_section(&self) -> Result<TypeSection> {
        let mut section = TypeSection::new();
        for ty in &self.types {
            section.ty().func_type(&RoundtripReencoder.func_type(ty.clone())?);
        }
        Ok(section)
    }

    fn filler(&self, types: &TypeSection, table: TableType, first_slot: usize) -> Module {
        let mut imports = ImportSection::new();
        imports.import(PROGRAM, TABLE, table);
        for (slot, (_, ty)) in self.host_slots.iter().enumerate() {
            imports.import(HOST, &slot.to_string(), EntityType::Function(*ty));
        }
        let funcs = Elements::Functions((0..self.host_slots.len() as u32).collect());
        let mut filler = Module::new();
        filler.section(types).section(&imports);
        filler.section(ElementSection::new().active(None, &ConstExpr::i32_const(first_slot as i32), funcs));
        filler
    }
}

/// Translates one module's indices to the merged module's, and marks what they refer to as reachable.
struct Renumberer<'a> {
    merger: &'a mut Merger,
    space: &'a IndexSpace,
}

type Renumbered = Result<u32, reencode::Error<Unsupported>>;

impl Reencode for Renumberer<'_> {
    type Error = Unsupported;

    fn type_index(&mut self, ty: u32) -> Renumbered {
        Ok(self.merger.type_index(&self.space.types[ty as usize]))
    }

    fn function_index(&mut self, func: u32) -> Renumbered {
        Ok(self.merger.function_index(self.space.funcs[func as usize]))
    }

    fn global_index(&mut self, global: u32) -> Renumbered {
        let (index, _) = self.merger.globals.insert_full(self.space.globals[global as usize]);
        Ok(index as u32)
    }

    fn table_index(&mut self, _: u32) -> Renumbered {
        Unsupported::error("instructions that use a table, other than `call_indirect`")
    }

    fn element_index(&mut self, _: u32) -> Renumbered {
        Unsupported::error("instructions that use an element segment")
    }

    fn data_index(&mut self, _: u32) -> Renumbered {
        Unsupported::error("instructions that use a data segment")
    }

    fn tag_index(&mut self, _: u32) -> Renumbered {
        Unsupported::error("exceptions")
    }
}
