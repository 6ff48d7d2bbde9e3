//! CEL over state, at the cost of what an expression looks at.
//!
//! Handing CEL the state would convert all of it for every route. So each path such as
//! `state.messages[size(state.messages) - 1].role` is lifted out of the expression when it is compiled,
//! and stands in it as a variable that is looked up in the stored JSON only if evaluation gets there.

use std::sync::{Arc, LazyLock, OnceLock};

use cel::common::ast::{EntryExpr, Expr, operators};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Env, IdedExpr, Value};

use super::convert;
use crate::state::{Cell, EvalError, View};
use crate::{FailureKind, Json, JsonType, suggest};

static CEL: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

const ROOTS: [&str; 3] = ["state", "context", "input"];
/// Not a character that CEL lets a name begin with, so a lifted path never meets a user's variable.
const LIFTED: char = '#';

/// What an expression can see.
pub struct Scope<'a> {
    pub state: &'a View<'a>,
    pub context: &'a Json,
    pub input: &'a Json,
}

#[derive(Debug)]
pub struct Expression {
    pub text: String,
    tree: IdedExpr,
    paths: Vec<Path>,
}

#[derive(Debug)]
struct Path {
    root: Root,
    steps: Vec<Step>,
    asks: Asks,
}

#[derive(Debug)]
enum Root {
    Key(String),
    Context,
    Input,
}

#[derive(Debug)]
enum Step {
    Field(String),
    Index(IdedExpr),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Asks {
    Value,
    Size,
    Has,
}

impl Expression {
    pub(crate) fn compile(text: &str, keys: &[&str]) -> Result<Self, String> {
        let program = CEL.compile(text).map_err(|errors| {
            let first = errors.errors.first().map_or(String::new(), |error| error.msg.clone());
            format!("this is not valid CEL: {first}")
        })?;
        let mut lifter = Lifter { keys, paths: Vec::new(), bound: Vec::new() };
        let mut tree = program.expression().clone();
        lifter.lift(&mut tree)?;
        Ok(Self { text: text.to_owned(), tree, paths: lifter.paths })
    }

    pub(super) fn holds(&self, scope: &Scope<'_>) -> Result<bool, EvalError> {
        match self.evaluation(scope).value(&self.tree)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(self.fails(format!("it gave a value of type {}, not true or false", other.type_of()))),
        }
    }

    pub(super) fn items(&self, scope: &Scope<'_>) -> Result<Vec<Json>, EvalError> {
        let evaluation = self.evaluation(scope);
        let list = match self.lifted(&self.tree) {
            Some(path) if path.asks == Asks::Value => evaluation.walk(path)?,
            _ => {
                let value = evaluation.value(&self.tree)?;
                let sources = self.paths.iter().filter(|path| path.asks == Asks::Value);
                let sources = sources.filter_map(|path| evaluation.walk(path).ok()?);
                Some(convert::to_json(&value, sources.map(|cell| cell.json())).map_err(|why| self.fails(why))?.into())
            }
        };
        let kind = list.as_ref().map_or(JsonType::Null, Cell::kind);
        list.and_then(|list| list.tail(usize::MAX)).ok_or_else(|| self.fails(format!("it gave {kind}, not a list")))
    }

    fn evaluation<'a>(&'a self, scope: &'a Scope<'a>) -> Evaluation<'a> {
        Evaluation { expression: self, scope, found: self.paths.iter().map(|_| OnceLock::new()).collect() }
    }

    fn lifted(&self, tree: &IdedExpr) -> Option<&Path> {
        let Expr::Ident(name) = &tree.expr else { return None };
        self.paths.get(place(name)?)
    }

    fn fails(&self, why: impl std::fmt::Display) -> EvalError {
        FailureKind::Graph.because(format!("the route `{}` failed: {why}", self.text)).into()
    }
}

fn place(variable: &str) -> Option<usize> {
    variable.strip_prefix(LIFTED)?.parse().ok()
}

struct Evaluation<'a> {
    expression: &'a Expression,
    scope: &'a Scope<'a>,
    found: Vec<OnceLock<Result<Box<dyn Val>, EvalError>>>,
}

impl Evaluation<'_> {
    fn value(&self, tree: &IdedExpr) -> Result<Value, EvalError> {
        let mut context = Context::with_env(CEL.clone());
        context.set_variable_resolver(self);
        let value = context.resolve(tree);
        let mut halts = self.found.iter().filter_map(|found| found.get()?.as_ref().err());
        // `||` and `&&` absorb errors, but a key that is not yet known might have changed the answer.
        if halts.clone().any(|halt| *halt == EvalError::Blocked) {
            return Err(EvalError::Blocked);
        }
        value.map_err(|error| match halts.next() {
            Some(EvalError::Failed(failure)) => failure.clone().into(),
            _ => self.expression.fails(error),
        })
    }

    /// What is at the end of `path`. Only an unset key, or what `has` asks about, may be missing.
    fn walk(&self, path: &Path) -> Result<Option<Cell>, EvalError> {
        let mut at = match &path.root {
            Root::Key(key) => (self.scope.state)(key)?,
            Root::Context => Some(self.scope.context.clone().into()),
            Root::Input => Some(self.scope.input.clone().into()),
        };
        for step in &path.steps {
            let index = match step {
                Step::Field(name) => name.as_str().into(),
                Step::Index(index) => self.value(index)?,
            };
            let found = at.as_ref().and_then(|cell| match &index {
                Value::String(name) if cell.kind() == JsonType::Object => cell.named(name),
                Value::Int(index) => cell.item(usize::try_from(*index).ok()?),
                Value::UInt(index) => cell.item(usize::try_from(*index).ok()?),
                _ => None,
            });
            if found.is_none() && path.asks != Asks::Has {
                let index = convert::to_json(&index, []).map_err(|why| self.expression.fails(why))?;
                let holder = at.map_or("an unset key".to_owned(), |cell| cell.kind().to_string());
                return Err(self.expression.fails(format!("there is no {index} in {holder}")));
            }
            at = found.map(Cell::from);
        }
        Ok(at)
    }

    fn answer(&self, path: &Path) -> Result<Box<dyn Val>, EvalError> {
        let value = match (path.asks, self.walk(path)?) {
            (Asks::Has, found) => Ok(Value::Bool(found.is_some())),
            (Asks::Value, None) => Ok(Value::Null),
            (Asks::Value, Some(cell)) => convert::to_cel(&cell.json()),
            (Asks::Size, None) => {
                Err("an unset key has no size; test it with `has`, or give it a `default`".to_owned())
            }
            (Asks::Size, Some(cell)) => (cell.count().or_else(|| Some(cell.json().string()?.chars().count())))
                .map(|size| Value::Int(size as i64))
                .ok_or_else(|| format!("{} has no size", cell.kind())),
        };
        value.map_err(|why| self.expression.fails(why))?.try_into().map_err(|error| self.expression.fails(error))
    }
}

impl VariableResolver for Evaluation<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let place = place(variable)?;
        let found = self.found[place].get_or_init(|| self.answer(&self.expression.paths[place]));
        Some(CowVal::Borrowed(found.as_ref().ok()?.as_ref()))
    }
}

struct Lifter<'a> {
    keys: &'a [&'a str],
    paths: Vec<Path>,
    /// The variables of the comprehensions around the place being lifted.
    bound: Vec<String>,
}

impl Lifter<'_> {
    fn lift(&mut self, tree: &mut IdedExpr) -> Result<(), String> {
        let path = match &tree.expr {
            Expr::Call(call) if call.func_name == "size" => match (call.target.as_deref(), &call.args[..]) {
                (Some(list), []) | (None, [list]) => self.path(list)?.map(|path| Path { asks: Asks::Size, ..path }),
                _ => None,
            },
            Expr::Select(select) if select.test => {
                let path = self.step(&select.operand, Step::Field(select.field.clone()))?;
                path.map(|path| Path { asks: Asks::Has, ..path })
            }
            _ => self.path(tree)?,
        };
        match path {
            Some(path) => {
                tree.expr = Expr::Ident(format!("{LIFTED}{}", self.paths.len()));
                self.paths.push(path);
                Ok(())
            }
            None => self.lift_within(&mut tree.expr),
        }
    }

    fn lift_within(&mut self, expr: &mut Expr) -> Result<(), String> {
        match expr {
            Expr::Call(call) => {
                // A name before a call may be a namespace of functions, as in `optional.of(x)`.
                let is_namespace =
                    |target: &IdedExpr| matches!(&target.expr, Expr::Ident(name) if !ROOTS.contains(&&**name));
                let target = call.target.as_deref_mut().filter(|target| !is_namespace(target));
                target.into_iter().chain(&mut call.args).try_for_each(|part| self.lift(part))
            }
            Expr::Comprehension(each) => {
                self.lift(&mut each.iter_range)?;
                let outer = self.bound.len();
                self.bound.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
                let parts = [&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result];
                parts.into_iter().try_for_each(|part| self.lift(part))?;
                self.bound.truncate(outer);
                Ok(())
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.lift(item)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self.lift(&mut entry.key).and_then(|()| self.lift(&mut entry.value)),
                EntryExpr::StructField(field) => self.lift(&mut field.value),
            }),
            Expr::Select(select) => self.lift(&mut select.operand),
            Expr::Ident(name) if !self.bound.contains(name) => self.check_free(name),
            _ => Ok(()),
        }
    }

    fn check_free(&self, name: &str) -> Result<(), String> {
        match name {
            "bool" | "bytes" | "double" | "int" | "list" | "map" | "null_type" | "string" | "type" | "uint" => Ok(()),
            "state" => Err("a route reads the state one key at a time, as in `state.name`".to_owned()),
            _ if self.keys.contains(&name) => Err(format!("unknown name `{name}`; did you mean `state.{name}`?")),
            _ => Err(format!("unknown name `{name}`; {}", suggest(name, ROOTS))),
        }
    }

    fn path(&mut self, tree: &IdedExpr) -> Result<Option<Path>, String> {
        let whole = |root| Ok(Some(Path { root, steps: Vec::new(), asks: Asks::Value }));
        match &tree.expr {
            Expr::Ident(name) if self.bound.contains(name) => Ok(None),
            Expr::Ident(name) if name == "context" => whole(Root::Context),
            Expr::Ident(name) if name == "input" => whole(Root::Input),
            Expr::Select(select) if !select.test => self.step(&select.operand, Step::Field(select.field.clone())),
            Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[..] {
                [operand, IdedExpr { expr: Expr::Literal(cel::common::ast::LiteralValue::String(name)), .. }] => {
                    self.step(operand, Step::Field(name.inner().to_owned()))
                }
                // Inside a comprehension an index may use its variables, which only CEL can see.
                [operand, index] if self.bound.is_empty() => self.step(operand, Step::Index(index.clone())),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn step(&mut self, operand: &IdedExpr, mut step: Step) -> Result<Option<Path>, String> {
        if let (Expr::Ident(name), Step::Field(key)) = (&operand.expr, &step)
            && name == "state"
            && !self.bound.contains(name)
        {
            if !self.keys.contains(&key.as_str()) {
                return Err(format!("unknown state key `{key}`; {}", suggest(key, self.keys.iter().copied())));
            }
            return Ok(Some(Path { root: Root::Key(key.clone()), steps: Vec::new(), asks: Asks::Value }));
        }
        let Some(mut path) = self.path(operand)? else { return Ok(None) };
        if let Step::Index(index) = &mut step {
            self.lift(index)?;
        }
        path.steps.push(step);
        Ok(Some(path))
    }
}
