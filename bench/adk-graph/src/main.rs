//! `adk-graph-loop STORE` is `graphs/loop-rust` as a native function with no sandbox. It answers `run` as
//! `osier-bench` does.

use std::io;
use std::time::Instant;

use adk_graph::checkpoint::SqliteCheckpointer;
use adk_graph::prelude::{END, ExecutionConfig, NodeOutput, START, State, StateGraph};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MAX_STEPS: usize = 1_000_000_000;

fn number(state: &State, key: &str) -> i64 {
    state.get(key).and_then(Value::as_i64).unwrap_or_default()
}

#[tokio::main]
async fn main() -> Result<()> {
    let store = SqliteConnectOptions::new()
        .filename(std::env::args_os().nth(1).context("usage: adk-graph-loop STORE")?)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full);
    // One connection, which is not pinged before each use, is the fastest pool for one writer.
    let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false).connect_with(store).await?;
    let route = |state: &State| if number(state, "n") < number(state, "limit") { "step" } else { END }.to_owned();
    let graph = StateGraph::with_channels(&["n", "limit"])
        .add_node_fn("step", |ctx| async move { Ok(NodeOutput::new().with_update("n", number(&ctx.state, "n") + 1)) })
        .add_edge(START, "step")
        .add_conditional_edges("step", route, [("step", "step"), (END, END)])
        .compile()?
        .with_recursion_limit(MAX_STEPS)
        .with_checkpointer(SqliteCheckpointer::from_pool(pool).await?);
    for line in io::stdin().lines() {
        let mut request: Value = serde_json::from_str(&line?)?;
        let input = serde_json::from_value(request["run"]["input"].take())?;
        let thread = request["run"]["thread"].as_str().context("a run names its thread")?;
        let started = Instant::now();
        let state = graph.invoke(input, ExecutionConfig::new(thread).with_recursion_limit(MAX_STEPS)).await?;
        println!("{}", json!({"seconds": started.elapsed().as_secs_f64(), "value": {"state": state}}));
    }
    Ok(())
}
