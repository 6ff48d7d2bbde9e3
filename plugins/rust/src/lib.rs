//! Write Osier nodes in Rust.
//!
//! A node reads state and returns a delta:
//!
//! ```no_run
//! use osier_sdk::{Ctx, Result, State, Value, json};
//!
//! fn step(state: &State, _ctx: &Ctx) -> Result<Value> {
//!     let n: u64 = state.get("n")?;
//!     Ok(json!({ "n": n + 1 }))
//! }
//!
//! osier_sdk::export!(step);
//! # fn main() {}
//! ```
//!
//! The delta can be of any type that implements `Serialize`, and `()` is an empty one. Build the crate as a
//! `cdylib`, for `wasm32-wasip2` or `wasm32-unknown-unknown`.

#[cfg(all(feature = "allocator", target_family = "wasm", not(target_feature = "atomics")))]
mod allocator;
mod ctx;
#[doc(hidden)]
pub mod export;
mod finite;
mod http;
mod memory;
mod model;
mod pending;
mod state;
mod value;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "plugin",
        pub_export_macro: true,
        export_macro_name: "export_plugin",
        default_bindings_module: "osier_sdk::bindings",
    });
}

/// The one export that the world `graphs` adds, apart, so that only a plugin with graphs has it.
#[doc(hidden)]
pub mod graph_bindings {
    wit_bindgen::generate!({
        inline: "package osier:sdk; world describer { export describe: func(name: string) -> result<string, string>; }",
        pub_export_macro: true,
        export_macro_name: "export_describer",
        default_bindings_module: "osier_sdk::graph_bindings",
    });
}

use bindings::osier::node::host;
pub use ctx::Ctx;
pub use http::{RawRequest, RawResponse, Request, Response};
pub use memory::{Item, Memory, Namespace, ScoredItem, Search};
pub use model::{EmbedOptions, ModelError};
pub use pending::Pending;
pub use serde_json::{self, Map, Value};
pub use state::State;
pub use value::to_value;

/// Any error. `?` converts to it, as does `"text".into()`.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;
