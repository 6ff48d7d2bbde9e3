//! Direct tests of the store. Each runs on real databases: a SQLite file, memory and Postgres.

mod batching;
mod fencing;
mod in_memory;
mod liveness;
mod memory;
mod read_limits;
mod schema;
mod search;
mod sharing;
mod similarity;
mod spy;
mod support;
