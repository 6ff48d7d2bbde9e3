//! A component that was checked against the node contract and is ready to instantiate.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Linker, Lower};

use super::guest::Guest;
use crate::engine::TABLES_PER_SLOT;
use crate::text::clip;

const CONTRACT: &str = "osier:node@0.1";

/// What `run`, `reduce` and `describe` return.
pub type GuestResult = (Result<String, String>,);

pub struct LinkedPlugin {
    pub pre: InstancePre<Guest>,
    pub run: ComponentExportIndex,
    pub functions: Option<ComponentExportIndex>,
    pub reduce: Option<ComponentExportIndex>,
    pub describe: Option<ComponentExportIndex>,
    pub needs: InstanceNeeds,
    /// Dropped with the plugin. A script keeps its interpreter loaded in this way, for other scripts to share.
    _kept_alive: Option<Arc<dyn Any + Send + Sync>>,
}

pub struct InstanceNeeds {
    /// How many of the pool's slots an instance takes.
    pub slots: u32,
    /// The starting memory that is not charged to the pool.
    pub shared_bytes: usize,
    /// The size of the memory that a script's instance starts with.
    pub image_bytes: usize,
}

impl LinkedPlugin {
    pub fn new(linker: &Linker<Guest>, component: &Component) -> Result<Self, Failure> {
        let needs = component.resources_required().ok_or_else(|| invalid_plugin("imports a core module"))?;
        let slots = needs.num_memories.max(needs.num_tables.div_ceil(TABLES_PER_SLOT)).max(1);
        Self::with_needs(linker, component, InstanceNeeds { slots, shared_bytes: 0, image_bytes: 0 })
    }

    pub fn keeping_alive(self, value: Arc<dyn Any + Send + Sync>) -> Self {
        Self { _kept_alive: Some(value), ..self }
    }

    pub fn with_needs(linker: &Linker<Guest>, component: &Component, needs: InstanceNeeds) -> Result<Self, Failure> {
        check_version(component)?;
        let pre = linker.instantiate_pre(component).map_err(|error| {
            invalid_plugin(format_args!(
                "may import only {CONTRACT} and WASI 0.2, but: {}",
                clip(&format!("{error:#}"), 1000)
            ))
        })?;
        let run = "func(function: string) -> result<string, string>";
        let reduce = "func(function: string, current: option<string>, write: string) -> result<string, string>";
        Ok(Self {
            run: export::<(&str,), GuestResult>(&pre, "run", run)?.ok_or_else(|| {
                invalid_plugin(format_args!("is not a node: {CONTRACT} needs it to export `run: {run}`"))
            })?,
            functions: export::<(), (Vec<String>,)>(&pre, "functions", "func() -> list<string>")?,
            reduce: export::<(&str, Option<&str>, &str), GuestResult>(&pre, "reduce", reduce)?,
            describe: export::<(&str,), GuestResult>(&pre, "describe", "func(name: string) -> result<string, string>")?,
            needs,
            _kept_alive: None,
            pre,
        })
    }
}

fn check_version(component: &Component) -> Result<(), Failure> {
    for (name, _) in component.component_type().imports(component.engine()) {
        let version = name.strip_prefix("osier:node/").and_then(|rest| rest.split_once('@'));
        if let Some((_, version)) = version
            && !version.starts_with("0.1.")
        {
            return Err(invalid_plugin(format_args!(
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
        Some(_) => {
            Err(invalid_plugin(format_args!("exports a `{name}` of the wrong type: {CONTRACT} needs `{signature}`")))
        }
    }
}

pub fn invalid_plugin(why: impl fmt::Display) -> Failure {
    FailureKind::Graph.because(format_args!("the plugin {why}"))
}
