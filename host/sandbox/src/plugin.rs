//! A component that was checked against the node contract and is ready to instantiate.

use std::fmt;
use std::sync::Arc;

use osier_graph::{Code, Digest, Failure, FailureKind};
use tokio::sync::OnceCell;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Linker, Lower};

use crate::guest::Guest;
use crate::log::clip;
use crate::pool::TABLES_PER_SLOT;
use crate::script::Interpreter;

const CONTRACT: &str = "osier:node@0.1";

/// What `run` and `reduce` return.
pub(crate) type Returned = (Result<String, String>,);

/// Loaded code. Cloning is cheap, and the code is unloaded with the last clone.
#[derive(Clone)]
pub struct Plugin(Arc<Loaded>);

struct Loaded {
    code: Code,
    digest: Digest,
    functions: Option<Vec<String>>,
    linked: Arc<Linked>,
    /// The same code in the overflow engine, once a task has needed it there.
    overflow: OnceCell<Arc<Linked>>,
}

pub(crate) struct Linked {
    pub pre: InstancePre<Guest>,
    pub run: ComponentExportIndex,
    pub functions: Option<ComponentExportIndex>,
    pub reduce: Option<ComponentExportIndex>,
    pub needs: Needs,
    /// Stays loaded for other scripts while this one is.
    _interpreter: Option<Interpreter>,
}

pub(crate) struct Needs {
    /// How many of the pool's slots an instance takes.
    pub slots: u32,
    /// The starting memory that is not charged to the pool.
    pub shared_bytes: usize,
}

impl Plugin {
    pub(crate) fn new(code: Code, linked: Arc<Linked>, functions: Option<Vec<String>>) -> Self {
        Self(Arc::new(Loaded { digest: code.digest(), code, functions, linked, overflow: OnceCell::new() }))
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    pub fn code(&self) -> &Code {
        &self.0.code
    }

    /// The names of its nodes and reducers, if it lists them.
    pub fn functions(&self) -> Option<&[String]> {
        self.0.functions.as_deref()
    }

    pub(crate) fn linked(&self) -> &Arc<Linked> {
        &self.0.linked
    }

    pub(crate) fn overflow(&self) -> &OnceCell<Arc<Linked>> {
        &self.0.overflow
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.0.digest).finish()
    }
}

impl Linked {
    pub fn new(linker: &Linker<Guest>, component: &Component) -> Result<Self, Failure> {
        let needs = component.resources_required().ok_or_else(|| refuse("imports a core module"))?;
        let slots = needs.num_memories.max(needs.num_tables.div_ceil(TABLES_PER_SLOT)).max(1);
        Self::with_needs(linker, component, Needs { slots, shared_bytes: 0 })
    }

    pub fn keeping(self, interpreter: Interpreter) -> Self {
        Self { _interpreter: Some(interpreter), ..self }
    }

    pub fn with_needs(linker: &Linker<Guest>, component: &Component, needs: Needs) -> Result<Self, Failure> {
        check_version(component)?;
        let pre = linker.instantiate_pre(component).map_err(|error| {
            refuse(format_args!("may import only {CONTRACT} and WASI 0.2, but: {}", clip(&format!("{error:#}"), 1000)))
        })?;
        let run = "func(function: string) -> result<string, string>";
        let reduce = "func(function: string, current: option<string>, write: string) -> result<string, string>";
        Ok(Self {
            run: export::<(&str,), Returned>(&pre, "run", run)?
                .ok_or_else(|| refuse(format_args!("is not a node: {CONTRACT} needs it to export `run: {run}`")))?,
            functions: export::<(), (Vec<String>,)>(&pre, "functions", "func() -> list<string>")?,
            reduce: export::<(&str, Option<&str>, &str), Returned>(&pre, "reduce", reduce)?,
            needs,
            _interpreter: None,
            pre,
        })
    }
}

fn check_version(component: &Component) -> Result<(), Failure> {
    for (name, _) in component.component_type().imports(component.engine()) {
        let version = name.strip_prefix("osier:node/").and_then(|rest| rest.split_once('@'));
        if let Some((_, version)) = version.filter(|(_, version)| !version.starts_with("0.1.")) {
            return Err(refuse(format_args!(
                "was built for osier:node@{}, and this host needs {CONTRACT}; rebuild it against that contract",
                clip(version, 100)
            )));
        }
    }
    Ok(())
}

/// Finds an exported function, which must have the contract's type if it is there.
fn export<Params, Results>(
    pre: &InstancePre<Guest>,
    name: &str,
    signature: &str,
) -> Result<Option<ComponentExportIndex>, Failure>
where
    Params: ComponentNamedList + Lower,
    Results: ComponentNamedList + Lift,
{
    match pre.component().get_export(None, name) {
        None => Ok(None),
        Some((ComponentItem::ComponentFunc(function), index))
            if function.typecheck::<Params, Results>(&pre.instance_type()).is_ok() =>
        {
            Ok(Some(index))
        }
        Some(_) => Err(refuse(format_args!("exports a `{name}` of the wrong type: {CONTRACT} needs `{signature}`"))),
    }
}

pub(crate) fn refuse(why: impl fmt::Display) -> Failure {
    FailureKind::Graph.because(format_args!("the plugin {why}"))
}
