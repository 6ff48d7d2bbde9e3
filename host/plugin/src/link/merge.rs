//! Writes a [`Program`] out as one module, with only the functions and globals that can be reached.
//!
//! A host function needs the module's memory, so the module cannot import it. It calls it through a slot
//! at the end of its table instead, and a second, tiny module fills those slots in.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use indexmap::IndexSet;
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, ElementSection, Elements, EntityType, ExportKind, ExportSection,
    FunctionSection, GlobalSection, GlobalType, ImportSection, InstructionSink, MemorySection, MemoryType, Module,
    RawSection, RefType, SectionId, TableSection, TableType, TypeSection, ValType,
};
use wasmparser::{FuncType, Operator};

use super::program::{Body, Func, Program, Scope};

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

pub fn merge(program: &Program, entries: &[Func]) -> Result<Merged> {
    let mut merger = Merger::default();
    let mut exports = ExportSection::new();
    exports.export(MEMORY, ExportKind::Memory, 0).export(TABLE, ExportKind::Table, 0);
    for (number, &entry) in entries.iter().enumerate() {
        exports.export(&number.to_string(), ExportKind::Func, merger.func(entry));
    }
    let mut elements = ElementSection::new();
    let mut start = 0;
    for run in program.table.split(Option::is_none) {
        let funcs: Vec<_> = run.iter().flatten().map(|&func| merger.func(func)).collect();
        if !funcs.is_empty() {
            elements.active(None, &ConstExpr::i32_const(start), Elements::Functions(funcs.into()));
        }
        start += run.len() as i32 + 1;
    }

    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    // Writing a function may reach more of them.
    while let Some(&func) = merger.funcs.get_index(functions.len() as usize) {
        let (ty, body) = match func {
            Func::Defined(body) => merger.renumber(program, &program.bodies[body])?,
            Func::Host(host) => merger.call_host(program, host),
        };
        functions.function(ty);
        code.raw(&body);
    }

    let mut globals = GlobalSection::new();
    for global in &merger.globals {
        // Most are addresses that were written only while linking, and now compile to constants.
        let ty = GlobalType { val_type: ValType::I32, mutable: merger.written.contains(global), shared: false };
        globals.global(ty, &ConstExpr::i32_const(program.globals[*global]));
    }
    let size = (program.table.len() + merger.host.len()) as u64;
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
    Ok(Merged { module, filler, imports: merger.host.into_iter().map(|(host, _)| host).collect() })
}

/// Gives out the new indices, in the order that things are reached.
#[derive(Default)]
struct Merger {
    types: IndexSet<FuncType>,
    funcs: IndexSet<Func>,
    globals: IndexSet<usize>,
    written: HashSet<usize>,
    /// For each slot at the end of the table, its host function and that one's type.
    host: Vec<(usize, u32)>,
}

impl Merger {
    fn func(&mut self, func: Func) -> u32 {
        self.funcs.insert_full(func).0 as u32
    }

    fn ty(&mut self, ty: &FuncType) -> u32 {
        self.types.insert_full(ty.clone()).0 as u32
    }

    fn call_host(&mut self, program: &Program, host: usize) -> (u32, Vec<u8>) {
        let signature = &program.host_types[&host];
        let (ty, slot) = (self.ty(signature), program.table.len() + self.host.len());
        self.host.push((host, ty));
        let mut body = vec![0];
        let mut sink = InstructionSink::new(&mut body);
        for parameter in 0..signature.params().len() {
            sink.local_get(parameter as u32);
        }
        sink.i32_const(slot as i32).call_indirect(0, ty).end();
        (ty, body)
    }

    /// Copies a function's bytes, but for the instructions that hold an index.
    fn renumber(&mut self, program: &Program, Body { scope, ty, code }: &Body) -> Result<(u32, Vec<u8>)> {
        let (scope, bytes, origin) = (&program.scopes[*scope], code.as_bytes(), code.range().start);
        let mut operators = code.get_operators_reader()?;
        let (mut body, mut replacement, mut copied) = (Vec::with_capacity(bytes.len()), Vec::new(), 0);
        while !operators.eof() {
            let (operator, at) = operators.read_with_offset()?;
            self.replace(scope, &operator, &mut InstructionSink::new(&mut replacement))?;
            if !replacement.is_empty() {
                body.extend_from_slice(&bytes[copied..at - origin]);
                body.append(&mut replacement);
                copied = operators.original_position() - origin;
            }
        }
        body.extend_from_slice(&bytes[copied..]);
        Ok((self.ty(&scope.types[*ty as usize]), body))
    }

    /// Writes nothing for an instruction that can stay as it is.
    fn replace(&mut self, scope: &Scope, operator: &Operator, sink: &mut InstructionSink) -> Result<()> {
        use Operator::*;
        use wasmparser::BlockType::FuncType as Typed;
        let mut ty = |index: u32| self.ty(&scope.types[index as usize]);
        match *operator {
            Block { blockty: Typed(index) } => sink.block(BlockType::FunctionType(ty(index))),
            Loop { blockty: Typed(index) } => sink.loop_(BlockType::FunctionType(ty(index))),
            If { blockty: Typed(index) } => sink.if_(BlockType::FunctionType(ty(index))),
            CallIndirect { type_index, table_index } => match scope.tables[table_index as usize] {
                0 => sink.call_indirect(0, ty(type_index)),
                start => sink.i32_const(start as i32).i32_add().call_indirect(0, ty(type_index)),
            },
            Call { function_index } => sink.call(self.func(scope.funcs[function_index as usize])),
            GlobalGet { global_index } => {
                sink.global_get(self.globals.insert_full(scope.globals[global_index as usize]).0 as u32)
            }
            GlobalSet { global_index } => {
                let global = scope.globals[global_index as usize];
                self.written.insert(global);
                sink.global_set(self.globals.insert_full(global).0 as u32)
            }
            ReturnCall { .. }
            | ReturnCallIndirect { .. }
            | RefFunc { .. }
            | TryTable { .. }
            | MemoryInit { .. }
            | DataDrop { .. }
            | ElemDrop { .. }
            | TableInit { .. }
            | TableCopy { .. }
            | TableFill { .. }
            | TableGet { .. }
            | TableSet { .. }
            | TableGrow { .. }
            | TableSize { .. } => {
                bail!("cannot link {operator:?}")
            }
            _ => sink,
        };
        Ok(())
    }

    fn type_section(&self) -> Result<TypeSection> {
        let convert = |ty: &wasmparser::ValType| match ty {
            wasmparser::ValType::I32 => Ok(ValType::I32),
            wasmparser::ValType::I64 => Ok(ValType::I64),
            wasmparser::ValType::F32 => Ok(ValType::F32),
            wasmparser::ValType::F64 => Ok(ValType::F64),
            wasmparser::ValType::V128 => Ok(ValType::V128),
            wasmparser::ValType::Ref(_) => bail!("cannot link a function over references"),
        };
        let convert_all = |types: &[wasmparser::ValType]| types.iter().map(convert).collect::<Result<Vec<_>>>();
        let mut section = TypeSection::new();
        for ty in &self.types {
            section.ty().function(convert_all(ty.params())?, convert_all(ty.results())?);
        }
        Ok(section)
    }

    fn filler(&self, types: &TypeSection, table: TableType, first_slot: usize) -> Module {
        let mut imports = ImportSection::new();
        imports.import(PROGRAM, TABLE, table);
        for (slot, (_, ty)) in self.host.iter().enumerate() {
            imports.import(HOST, &slot.to_string(), EntityType::Function(*ty));
        }
        let funcs = Elements::Functions((0..self.host.len() as u32).collect());
        let mut filler = Module::new();
        filler.section(types).section(&imports);
        filler.section(ElementSection::new().active(None, &ConstExpr::i32_const(first_slot as i32), funcs));
        filler
    }
}
