//! What instantiating a series of core modules would create, with each import traced to its definition.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use wasmparser::{
    ConstExpr, Element, ElementItems, ElementKind, ExternalKind, FuncType, FunctionBody, Operator, Parser, Payload,
    TypeRef, ValType,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Func {
    /// An index into [`Program::functions`].
    Defined(usize),
    /// A function that the component provides, such as a lowered import.
    Host(usize),
}

#[derive(Clone, Copy)]
pub enum CoreItem {
    Func(Func),
    /// Where it starts within [`Program::table`].
    Table(u32),
    Memory,
    /// An index into [`Program::globals`].
    Global(usize),
}

pub type Exports<'a> = HashMap<&'a str, CoreItem>;

/// What the indices in one module's code stand for.
#[derive(Default)]
pub struct IndexSpace {
    pub types: Vec<FuncType>,
    pub funcs: Vec<Func>,
    /// Where each table starts within [`Program::table`].
    pub table_offsets: Vec<u32>,
    pub globals: Vec<usize>,
}

pub struct FunctionDefinition<'a> {
    /// An index into [`Program::index_spaces`].
    pub module: usize,
    pub ty: u32,
    pub code: FunctionBody<'a>,
}

#[derive(Default)]
pub struct Program<'a> {
    pub index_spaces: Vec<IndexSpace>,
    pub functions: Vec<FunctionDefinition<'a>>,
    pub host_types: HashMap<usize, FuncType>,
    /// All the tables, end to end.
    pub table: Vec<Option<Func>>,
    /// The initial value of each global. All are `i32`.
    pub globals: Vec<i32>,
    pub pages: Option<u64>,
    /// The contents of the data section.
    pub data: Option<&'a [u8]>,
}

impl<'a> Program<'a> {
    pub fn instantiate(&mut self, wasm: &'a [u8], imports: &HashMap<&str, &Exports<'a>>) -> Result<Exports<'a>> {
        let mut space = IndexSpace::default();
        let mut exports = Exports::new();
        let mut function_types = Vec::new().into_iter();
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::TypeSection(types) => {
                    space.types = types.into_iter_err_on_gc_types().collect::<Result<_, _>>()?
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let import = import?;
                        let item = imports.get(import.module).and_then(|exports| exports.get(import.name));
                        self.import(&mut space, *item.context("an import has no definition")?, import.ty);
                    }
                }
                Payload::FunctionSection(types) => {
                    space.funcs.extend((self.functions.len()..).take(types.count() as usize).map(Func::Defined));
                    function_types = types.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter();
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        space.table_offsets.push(self.table.len() as u32);
                        self.table.resize(self.table.len() + table?.ty.initial as usize, None);
                    }
                }
                Payload::MemorySection(memories) => {
                    for memory in memories {
                        ensure!(self.pages.replace(memory?.initial).is_none(), "cannot link two memories");
                    }
                }
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        let global = global?;
                        ensure!(global.ty.content_type == ValType::I32, "cannot link a global of {:?}", global.ty);
                        self.globals.push(self.evaluate(&space, &global.init_expr)?);
                        space.globals.push(self.globals.len() - 1);
                    }
                }
                Payload::ExportSection(section) => {
                    for export in section {
                        let export = export?;
                        exports.insert(export.name, space.item(export.kind, export.index as usize)?);
                    }
                }
                Payload::ElementSection(elements) => {
                    for element in elements {
                        self.fill_table(&space, element?)?;
                    }
                }
                Payload::CodeSectionEntry(code) => {
                    let ty = function_types.next().context("a function has no type")?;
                    self.functions.push(FunctionDefinition { module: self.index_spaces.len(), ty, code });
                }
                Payload::DataSection(data) if data.count() > 0 => {
                    let contents = &wasm[data.range().start as usize..data.range().end as usize];
                    ensure!(self.data.replace(contents).is_none(), "cannot link two data sections");
                }
                Payload::StartSection { .. } | Payload::TagSection(_) => bail!("cannot link start functions or tags"),
                _ => {}
            }
        }
        self.index_spaces.push(space);
        Ok(exports)
    }

    fn import(&mut self, space: &mut IndexSpace, item: CoreItem, ty: TypeRef) {
        match item {
            CoreItem::Func(func) => {
                if let (Func::Host(host), TypeRef::Func(ty)) = (func, ty) {
                    self.host_types.insert(host, space.types[ty as usize].clone());
                }
                space.funcs.push(func);
            }
            CoreItem::Table(start) => space.table_offsets.push(start),
            CoreItem::Global(global) => space.globals.push(global),
            CoreItem::Memory => {}
        }
    }

    fn fill_table(&mut self, space: &IndexSpace, element: Element) -> Result<()> {
        let (ElementKind::Active { table_index, offset_expr }, ElementItems::Functions(funcs)) =
            (element.kind, element.items)
        else {
            bail!("cannot link this kind of element segment");
        };
        let start = space.table_offsets[table_index.unwrap_or(0) as usize] + self.evaluate(space, &offset_expr)? as u32;
        for (slot, func) in self.table[start as usize..].iter_mut().zip(funcs) {
            *slot = Some(space.funcs[func? as usize]);
        }
        Ok(())
    }

    /// Evaluates a constant expression. The toolchains only ever write sums.
    fn evaluate(&self, space: &IndexSpace, expression: &ConstExpr) -> Result<i32> {
        let mut sum = 0_i32;
        for operator in expression.get_operators_reader() {
            let term = match operator? {
                Operator::I32Const { value } => value,
                Operator::GlobalGet { global_index } => self.globals[space.globals[global_index as usize]],
                Operator::I32Add | Operator::End => continue,
                other => bail!("cannot evaluate {other:?}"),
            };
            sum = sum.wrapping_add(term);
        }
        Ok(sum)
    }
}

impl IndexSpace {
    fn item(&self, kind: ExternalKind, index: usize) -> Result<CoreItem> {
        Ok(match kind {
            ExternalKind::Func => CoreItem::Func(self.funcs[index]),
            ExternalKind::Table => CoreItem::Table(self.table_offsets[index]),
            ExternalKind::Memory => CoreItem::Memory,
            ExternalKind::Global => CoreItem::Global(self.globals[index]),
            other => bail!("cannot link an export of {other:?}"),
        })
    }
}
