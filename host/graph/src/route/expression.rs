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
pub struct RouteInputs<'a> {
    pub state: &'a View<'a>,
    pub context: &'a Json,
    pub input: &'a Json,
}

#[derive(Debug)]
pub struct Expression {
    pub text: String,
    tree: IdedExpr,
    paths: Vec<LiftedPath>,
}

/// A path such as `state.user.name`, taken out of an expression.
#[derive(Debug)]
struct LiftedPath {
    root: PathRoot,
    segments: Vec<PathSegment>,
    query: PathQuery,
}

#[derive(Debug)]
enum PathRoot {
    Key(String),
    Context,
    Input,
}

#[derive(Debug)]
enum PathSegment {
    Field(String),
    Index(IdedExpr),
}

/// What the expression wants of a path: its value, `size(path)` or `has(path)`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PathQuery {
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

    pub(super) fn holds(&self, inputs: &RouteInputs<'_>) -> Result<bool, EvalError> {
        match self.evaluation(inputs).value(&self.tree)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(self.failure(format!("it gave a value of type {}, not true or false", other.type_of()))),
        }
    }

    pub(super) fn items(&self, inputs: &RouteInputs<'_>) -> Result<Vec<Json>, EvalError> {
        let evaluation = self.evaluation(inputs);
        let list = match self.lifted(&self.tree) {
            Some(path) if path.query == PathQuery::Value => evaluation.look_up(path)?,
            _ => {
                let value = evaluation.value(&self.tree)?;
                let sources = self.paths.iter().filter(|path| path.query == PathQuery::Value);
                let sources = sources.filter_map(|path| evaluation.look_up(path).ok()?);
                Some(convert::to_json(&value, sources.map(|cell| cell.json())).map_err(|why| self.failure(why))?.into())
            }
        };
        let kind = list.as_ref().map_or(JsonType::Null, Cell::kind);
        list.and_then(|list| list.tail(usize::MAX)).ok_or_else(|| self.failure(format!("it gave {kind}, not a list")))
    }

    fn evaluation<'a>(&'a self, inputs: &'a RouteInputs<'a>) -> Evaluation<'a> {
        Evaluation { expression: self, inputs, found: self.paths.iter().map(|_| OnceLock::new()).collect() }
    }

    fn lifted(&self, tree: &IdedExpr) -> Option<&LiftedPath> {
        let Expr::Ident(name) = &tree.expr else { return None };
        self.paths.get(path_index(name)?)
    }

    fn failure(&self, why: impl std::fmt::Display) -> EvalError {
        FailureKind::Graph.because(format!("the route `{}` failed: {why}", self.text)).into()
    }
}

fn path_index(variable: &str) -> Option<usize> {
    variable.strip_prefix(LIFTED)?.parse().ok()
}

struct Evaluation<'a> {
    expression: &'a Expression,
    inputs: &'a RouteInputs<'a>,
    /// The value of each path, once evaluation has needed it.
    found: Vec<OnceLock<Result<Box<dyn Val>, EvalError>>>,
}

impl Evaluation<'_> {
    fn value(&self, tree: &IdedExpr) -> Result<Value, EvalError> {
        let mut context = Context::with_env(CEL.clone());
        context.set_variable_resolver(self);
        let value = context.resolve(tree);
        let mut errors = self.found.iter().filter_map(|found| found.get()?.as_ref().err());
        // `||` and `&&` absorb errors, but a key that is not yet known might have changed the answer.
        if errors.clone().any(|error| *error == EvalError::Blocked) {
            return Err(EvalError::Blocked);
        }
        value.map_err(|error| match errors.next() {
            Some(EvalError::Failed(failure)) => failure.clone().into(),
            _ => self.expression.failure(error),
        })
    }

    /// What is at the end of `path`. Only an unset key, or what `has` asks about, may be missing.
    fn look_up(&self, path: &LiftedPath) -> Result<Option<Cell>, EvalError> {
        let mut at = match &path.root {
            PathRoot::Key(key) => (self.inputs.state)(key)?,
            PathRoot::Context => Some(self.inputs.context.clone().into()),
            PathRoot::Input => Some(self.inputs.input.clone().into()),
        };
        for segment in &path.segments {
            let index = match segment {
                PathSegment::Field(name) => name.as_str().into(),
                PathSegment::Index(index) => self.value(index)?,
            };
            let found = at.as_ref().and_then(|cell| match &index {
                Value::String(name) if cell.kind() == JsonType::Object => cell.named(name),
                Value::Int(index) => cell.item(usize::try_from(*index).ok()?),
                Value::UInt(index) => cell.item(usize::try_from(*index).ok()?),
                _ => None,
            });
            if found.is_none() && path.query != PathQuery::Has {
                let index = convert::to_json(&index, []).map_err(|why| self.expression.failure(why))?;
                let holder = at.map_or("an unset key".to_owned(), |cell| cell.kind().to_string());
                return Err(self.expression.failure(format!("there is no {index} in {holder}")));
            }
            at = found.map(Cell::from);
        }
        Ok(at)
    }

    fn evaluate_path(&self, path: &LiftedPath) -> Result<Box<dyn Val>, EvalError> {
        let value = match (path.query, self.look_up(path)?) {
            (PathQuery::Has, found) => Ok(Value::Bool(found.is_some())),
            (PathQuery::Value, None) => Ok(Value::Null),
            (PathQuery::Value, Some(cell)) => convert::to_cel(&cell.json()),
            (PathQuery::Size, None) => {
                Err("an unset key has no size; test it with `has`, or give it a `default`".to_owned())
            }
            (PathQuery::Size, Some(cell)) => size_of_value(&cell).map(|size| Value::Int(size as i64)),
        };
        value.map_err(|why| self.expression.failure(why))?.try_into().map_err(|error| self.expression.failure(error))
    }
}

/// How many items, entries or characters a value has.
fn size_of_value(cell: &Cell) -> Result<usize, String> {
    if let Some(count) = cell.count() {
        return Ok(count);
    }
    match cell.json().string() {
        Some(text) => Ok(text.chars().count()),
        None => Err(format!("{} has no size", cell.kind())),
    }
}

impl VariableResolver for Evaluation<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let index = path_index(variable)?;
        let found = self.found[index].get_or_init(|| self.evaluate_path(&self.expression.paths[index]));
        Some(CowVal::Borrowed(found.as_ref().ok()?.as_ref()))
    }
}

/// Replaces each path in an expression with a variable, and collects the paths.
struct Lifter<'a> {
    keys: &'a [&'a str],
    paths: Vec<LiftedPath>,
    /// The variables of the comprehensions around the place being lifted.
    bound: Vec<String>,
}

impl Lifter<'_> {
    fn lift(&mut self, tree: &mut IdedExpr) -> Result<(), String> {
        let path = match &tree.expr {
            Expr::Call(call) if call.func_name == "size" => match (call.target.as_deref(), &call.args[..]) {
                (Some(list), []) | (None, [list]) => {
                    self.path(list)?.map(|path| LiftedPath { query: PathQuery::Size, ..path })
                }
                _ => None,
            },
            Expr::Select(select) if select.test => {
                let path = self.segment(&select.operand, PathSegment::Field(select.field.clone()))?;
                path.map(|path| LiftedPath { query: PathQuery::Has, ..path })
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

    fn path(&mut self, tree: &IdedExpr) -> Result<Option<LiftedPath>, String> {
        let whole = |root| Ok(Some(LiftedPath { root, segments: Vec::new(), query: PathQuery::Value }));
        match &tree.expr {
            Expr::Ident(name) if self.bound.contains(name) => Ok(None),
            Expr::Ident(name) if name == "context" => whole(PathRoot::Context),
            Expr::Ident(name) if name == "input" => whole(PathRoot::Input),
            Expr::Select(select) if !select.test => {
                self.segment(&select.operand, PathSegment::Field(select.field.clone()))
            }
            Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[..] {
                [operand, IdedExpr { expr: Expr::Literal(cel::common::ast::LiteralValue::String(name)), .. }] => {
                    self.segment(operand, PathSegment::Field(name.inner().to_owned()))
                }
                // Inside a comprehension an index may use its variables, which only CEL can see.
                [operand, index] if self.bound.is_empty() => self.segment(operand, PathSegment::Index(index.clone())),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn segment(&mut self, operand: &IdedExpr, mut segment: PathSegment) -> Result<Option<LiftedPath>, String> {
        if let (Expr::Ident(name), PathSegment::Field(key)) = (&operand.expr, &segment)
            && name == "state"
            && !self.bound.contains(name)
        {
            if !self.keys.contains(&key.as_str()) {
                return Err(format!("unknown state key `{key}`; {}", suggest(key, self.keys.iter().copied())));
            }
            return Ok(Some(LiftedPath {
                root: PathRoot::Key(key.clone()),
                segments: Vec::new(),
                query: PathQuery::Value,
            }));
        }
        let Some(mut path) = self.path(operand)? else { return Ok(None) };
        if let PathSegment::Index(index) = &mut segment {
            self.lift(index)?;
        }
        path.segments.push(segment);
        Ok(Some(path))
    }
}
