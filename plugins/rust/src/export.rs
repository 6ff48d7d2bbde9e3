//! What [`export!`](crate::export!) expands to.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::value::{decode, encode};
use crate::{Ctx, Error, Result, State, host};

/// Makes the crate a plugin, with these nodes and reducers.
///
/// ```no_run
/// use osier_sdk::{Ctx, Result, State};
///
/// fn fetch(_: &State, _: &Ctx) -> Result<()> { Ok(()) }
/// fn rank_all(_: &State, _: &Ctx) -> Result<()> { Ok(()) }
/// fn longest(current: Option<String>, write: String) -> Result<String> {
///     Ok(current.filter(|current| current.len() >= write.len()).unwrap_or(write))
/// }
///
/// osier_sdk::export!(fetch, rank_all as "rank-all"; reducers: longest);
/// # fn main() {}
/// ```
///
/// A graph picks one with `#name`, which it can leave out if there is only one node.
#[macro_export]
macro_rules! export {
    (@name $function:ident) => { stringify!($function) };
    (@name $function:ident $name:literal) => { $name };
    (reducers: $($reducers:tt)*) => { $crate::export!(; reducers: $($reducers)*); };
    (
        $($node:ident $(as $node_name:literal)?),* $(,)?
        $(; reducers: $($reducer:ident $(as $reducer_name:literal)?),* $(,)?)?
    ) => {
        const _: () = {
            use ::std::{option::Option, result::Result, string::String, vec::Vec};

            const OSIER_NODES: &[(&str, $crate::export::Node)] =
                &[$(($crate::export!(@name $node $($node_name)?), || $crate::export::run($node))),*];
            const OSIER_REDUCERS: &[(&str, $crate::export::Reducer)] = &[$($((
                $crate::export!(@name $reducer $($reducer_name)?),
                |current, write| $crate::export::reduce($reducer, current, write),
            )),*)?];

            struct OsierPlugin;

            impl $crate::bindings::Guest for OsierPlugin {
                fn run(function: String) -> Result<String, String> {
                    $crate::export::call("node", OSIER_NODES, &function, |node| node())
                }

                fn reduce(function: String, current: Option<String>, write: String) -> Result<String, String> {
                    $crate::export::call("reducer", OSIER_REDUCERS, &function, |f| f(current.as_deref(), &write))
                }

                fn functions() -> Vec<String> {
                    $crate::export::functions(OSIER_NODES, OSIER_REDUCERS)
                }
            }

            #[cfg(target_family = "wasm")]
            $crate::bindings::export_plugin!(OsierPlugin with_types_in $crate::bindings);
            // A native build, for unit tests, has no host to export to.
            let _ = <OsierPlugin as $crate::bindings::Guest>::run;
        };
    };
}

/// Lets a graph file take a whole graph from the plugin, with `from = "PROJECT#NAME"`.
///
/// ```no_run
/// use osier_sdk::{Ctx, Result, State, Value, json};
///
/// fn count(_: &State, _: &Ctx) -> Result<Value> { Ok(json!({ "n": 1 })) }
/// fn graph(_name: &str, _: &Ctx) -> Result<Value> {
///     Ok(json!({ "start": "count", "state": { "n": "sum" }, "nodes": { "count": { "run": "#count" } } }))
/// }
///
/// osier_sdk::export!(count);
/// osier_sdk::describe!(graph);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! describe {
    ($function:ident) => {
        const _: () = {
            use ::std::result::Result;
            use ::std::string::String;

            struct OsierGraphs;

            impl $crate::graph_bindings::Guest for OsierGraphs {
                fn describe(name: String) -> Result<String, String> {
                    $crate::export::describe($function, &name)
                }
            }

            #[cfg(target_family = "wasm")]
    $crate::graph_bindings::export_describer!(OsierGraphs with_types_in $crate::graph_bindings);
            let _ = <OsierGraphs as $crate::graph_bindings::Guest>::describe;
        };
    };
}

pub type Node = fn() -> Result<String>;
pub type Reducer = fn(Option<&str>, &str) -> Result<String>;

/// Listing this name tells the host that a graph file need not name the node.
const DEFAULT: &str = "default";

const MAX_CAUSES: usize = 16;

pub fn functions(nodes: &[(&str, Node)], reducers: &[(&str, Reducer)]) -> Vec<String> {
    let names = nodes.iter().map(|(name, _)| *name).chain(reducers.iter().map(|(name, _)| *name));
    let default = (nodes.len() == 1 && !reducers.is_empty()).then_some(DEFAULT);
    names.chain(default).map(String::from).collect()
}

/// Finds the function called `name`, and reports its error or panic to the host.
pub fn call<F>(
    kind: &str,
    functions: &[(&str, F)],
    name: &str,
    call: impl FnOnce(&F) -> Result<String>,
) -> Result<String, String> {
    std::panic::set_hook(Box::new(|panic| host::log(&panic.to_string())));
    let is_only = matches!(name, "" | DEFAULT) && functions.len() == 1;
    let Some((_, function)) = functions.iter().find(|(known, _)| is_only || *known == name) else {
        let known: Vec<&str> = functions.iter().map(|(name, _)| *name).collect();
        return Err(format!("the plugin has no {kind} `{name}`; after `#`, name one of {known:?}"));
    };
    call(function).map_err(|error| messages(&error).collect::<Vec<_>>().join(": "))
}

pub fn run<T: Serialize, E: Into<Error>>(node: impl FnOnce(&State, &Ctx) -> Result<T, E>) -> Result<String> {
    let delta = match node(&State(()), &Ctx(())) {
        Ok(delta) => encode("the delta", &delta)?,
        Err(error) => {
            let error = error.into();
            // The host looks for its own errors among these, to give the failure a kind.
            host::report_causes(&messages(&error).take(MAX_CAUSES).collect::<Vec<_>>());
            return Err(error);
        }
    };
    Ok(if delta == "null" { "{}".to_owned() } else { delta })
}

pub fn reduce<C: DeserializeOwned, W: DeserializeOwned, T: Serialize, E: Into<Error>>(
    reducer: impl FnOnce(Option<C>, W) -> Result<T, E>,
    current: Option<&str>,
    write: &str,
) -> Result<String> {
    let current = current.map(|current| decode("the current value", current)).transpose()?;
    encode("the reducer's result", &reducer(current, decode("the write", write)?).map_err(Into::into)?)
}

pub fn describe<T: Serialize, E: Into<Error>>(
    graph: impl Fn(&str, &Ctx) -> Result<T, E>,
    name: &str,
) -> Result<String, String> {
    call("graph", &[(name, graph)], name, |graph| {
        encode("the description", &graph(name, &Ctx(())).map_err(Into::into)?)
    })
}

/// The message of an error, followed by those of its causes.
fn messages(error: &Error) -> impl Iterator<Item = String> {
    let error: &(dyn std::error::Error + 'static) = &**error;
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)
}
