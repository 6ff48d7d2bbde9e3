//! End-to-end tests: a small graph, the commands a person would type, and what they must see.
//!
//! One binary with a file per topic, so that wasmtime is linked once. Start from [`support::Project`].

mod examples;
pub mod support;
