//! What instantiating a series of core modules would create, with each import traced to its definition.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use wasmparser::{
    ConstExpr, Element, ElementItems, ElementKind, ExternalKind, FuncType, FunctionBody, Operator, Parser, Payload,
    TypeRef, ValType,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Func {
    /// An index into [`Program::bodies`].
    Defined(usize),
    /// One that the component provides.
    Host(usize),
}

#[derive(Clone, Copy)]
pub enum Item {
    Func(Func),
    /// Where it starts within [`Program::table`].
    Table(u32),
    Memory,
    /// An index into [`Program::globals`].
    Global(usize),
}

pub type Exports<'a> = HashMap<&'a str, Item>;

/// What the indices in one module's code stand for.
#[derive(Default)]
pub struct Scope {
    pub types: Vec<FuncType>,
    pub funcs: Vec<Func>,
    pub tables: Vec<u32>,
    pub globals: Vec<usize>,
}

pub struct Body<'a> {
    pub scope: usize,
    pub ty: u32,
    pub code: FunctionBody<'a>,
}

#[derive(Default)]
pub struct Program<'a> {
    pub scopes: Vec<Scope>,
    pub bodies: Vec<Body<'a>>,
    pub host_types: HashMap<usize, FuncType>,
    /// All the tables, end to end.
    pub table: Vec<Option<Func>>,
    /// Their starting values. All are `i32`.
    pub globals: Vec<i32>,
    pub pages: Option<u64>,
    /// The contents of the data section.
    pub data: Option<&'a [u8]>,
}

impl<'a> Program<'a> {
    pub fn instantiate(&mut self, wasm: &'a [u8], imports: &HashMap<&str, &Exports<'a>>) -> Result<Exports<'a>> {
        let (mut scope, mut exports) = (Scope::default(), Exports::new());
        let mut declared = Vec::new().into_iter();
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::TypeSection(types) => {
                    scope.types = types.into_iter_err_on_gc_types().collect::<Result<_, _>>()?
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let import = import?;
                        let item = imports.get(import.module).and_then(|exports| exports.get(import.name));
                        self.import(&mut scope, *item.context("an import has no definition")?, import.ty);
                    }
                }
                Payload::FunctionSection(types) => {
                    scope.funcs.extend((self.bodies.len()..).take(types.count() as usize).map(Func::Defined));
                    declared = types.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter();
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        scope.tables.push(self.table.len() as u32);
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
                        self.globals.push(self.evaluate(&scope, &global.init_expr)?);
                        scope.globals.push(self.globals.len() - 1);
                    }
                }
                Payload::ExportSection(section) => {
                    for export in section {
                        let export = export?;
                        exports.insert(export.name, scope.item(export.kind, export.index as usize)?);
                    }
                }
                Payload::ElementSection(elements) => {
                    elements.into_iter().try_for_each(|element| self.fill_table(&scope, element?))?;
                }
                Payload::CodeSectionEntry(code) => {
                    let ty = declared.next().context("a function has no type")?;
                    self.bodies.push(Body { scope: self.scopes.len(), ty, code });
                }
                Payload::DataSection(data) if data.count() > 0 => {
                    ensure!(self.data.replace(&wasm[data.range()]).is_none(), "cannot link two data sections");
                }
                Payload::StartSection { .. } | Payload::TagSection(_) => bail!("cannot link start functions or tags"),
                _ => {}
            }
        }
        self.scopes.push(scope);
        Ok(exports)
    }

    fn import(&mut self, scope: &mut Scope, item: Item, ty: TypeRef) {
        match item {
            Item::Func(func) => {
                if let (Func::Host(host), TypeRef::Func(ty)) = (func, ty) {
                    self.host_types.insert(host, scope.types[ty as usize].clone());
                }
                scope.funcs.push(func);
            }
            Item::Table(start) => scope.tables.push(start),
            Item::Global(global) => scope.globals.push(global),
            Item::Memory => {}
        }
    }

    fn fill_table(&mut self, scope: &Scope, element: Element) -> Result<()> {
        let (ElementKind::Active { table_index, offset_expr }, ElementItems::Functions(funcs)) =
            (element.kind, element.items)
        else {
            bail!("cannot link this kind of element segment");
        };
        let start = scope.tables[table_index.unwrap_or(0) as usize] + self.evaluate(scope, &offset_expr)? as u32;
        for (slot, func) in self.table[start as usize..].iter_mut().zip(funcs) {
            *slot = Some(scope.funcs[func? as usize]);
        }
        Ok(())
    }

    /// A constant expression, which here is always a sum.
    fn evaluate(&self, scope: &Scope, expression: &ConstExpr) -> Result<i32> {
        let term = |operator: Result<Operator, _>| match operator? {
            Operator::I32Const { value } => Ok(value),
            Operator::GlobalGet { global_index } => Ok(self.globals[scope.globals[global_index as usize]]),
            Operator::I32Add | Operator::End => Ok(0),
            other => bail!("cannot evaluate {other:?}"),
        };
        expression.get_operators_reader().into_iter().map(term).sum()
    }
}

impl Scope {
    fn item(&self, kind: ExternalKind, index: usize) -> Result<Item> {
        Ok(match kind {
            ExternalKind::Func => Item::Func(self.funcs[index]),
            ExternalKind::Table => Item::Table(self.tables[index]),
            ExternalKind::Memory => Item::Memory,
            ExternalKind::Global => Item::Global(self.globals[index]),
            other => bail!("cannot link an export of {other:?}"),
        })
    }
}
