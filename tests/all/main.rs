//! End-to-end tests: a small graph, the commands a person would type, and what they must see.
//!
//! One binary with a file per topic, so that wasmtime is linked once. Start from `support::Project`.

mod agent;
mod authoring;
mod branches;
mod cache;
mod capabilities;
mod cli;
mod conformance;
mod crashes;
mod defaults;
mod deltas;
mod docs;
mod eager;
mod examples;
mod explain;
mod failures;
mod format_1;
mod http;
mod journal;
mod languages;
mod library;
mod memory;
mod models;
mod oci;
mod other_languages;
mod pauses;
mod postgres;
mod proxies;
mod pruning;
mod ready_made;
mod rebuild;
mod reducers;
mod run_queue;
mod saved_files;
mod setup;
mod state;
mod store;
mod streaming;
mod subgraph_edits;
mod subgraphs;
mod support;
mod swaps;
mod time_travel;
mod untrusted;
