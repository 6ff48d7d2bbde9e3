//! The rules of `osier-graph`, tested without wasm, a store or a clock.

mod approval;
mod change;
mod deltas;
mod eager;
mod graph_file;
mod handoffs;
mod joins;
mod malformed;
mod mcp;
mod reducers;
mod replay;
mod routes;
mod schema;
mod simulation;
mod support;
