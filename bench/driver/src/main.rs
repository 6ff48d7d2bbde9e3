//! `osier-bench GRAPH STORE` opens a graph with the library's defaults, then answers each line of JSON on
//! standard input with one on standard output. It only keeps time; `bench/workloads` says what to run.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use osier::{EventKind, Json, Options, Run, Runtime, Status};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Times a run for each input, one after another.
    Run { thread: String, inputs: Vec<Json> },
    /// Times a run on each thread, all at once.
    Together { threads: Vec<String>, input: Json },
    /// Times each node's update, from the start of the run.
    Stream { thread: String, input: Json },
    /// Times reading the whole state as JSON.
    State { thread: String },
}

#[derive(Serialize)]
struct Reply {
    seconds: Vec<f64>,
    value: Json,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args_os().skip(1);
    let (graph, store) = args.next().zip(args.next()).context("usage: osier-bench GRAPH STORE")?;
    let runtime = Runtime::open_with(graph, Options { store: Some(store.into()), ..Options::default() })?;
    runtime.build().await?;
    for line in io::stdin().lines() {
        let reply = tokio::spawn(answer(runtime.clone(), serde_json::from_str(&line?)?)).await??;
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

async fn answer(runtime: Runtime, request: Request) -> Result<Reply> {
    let started = Instant::now();
    let mut seconds = Vec::new();
    let value = match request {
        Request::Run { thread, inputs } => {
            let mut last = None;
            for input in inputs {
                let started = Instant::now();
                last = Some(finish(&runtime, Run::new(input).thread(&thread)).await?);
                seconds.push(started.elapsed().as_secs_f64());
            }
            Json::of(&last)
        }
        Request::Together { threads, input } => {
            let start = |thread| {
                let (runtime, run) = (runtime.clone(), Run::new(input.clone()).thread(thread));
                async move { finish(&runtime, run).await }
            };
            let outputs = threads.into_iter().map(start).collect::<JoinSet<_>>().join_all().await;
            seconds.push(started.elapsed().as_secs_f64());
            Json::of(&outputs.into_iter().collect::<Result<Vec<_>>>()?)
        }
        Request::Stream { thread, input } => {
            let (sender, mut events) = osier::events();
            let run = Run::new(input).thread(thread).events(sender.only(EventKind::Update));
            let mut nodes = Vec::new();
            let read = async {
                while let Some(event) = events.next().await {
                    seconds.push(started.elapsed().as_secs_f64());
                    nodes.push(event.node);
                }
            };
            tokio::join!(finish(&runtime, run), read).0?;
            Json::of(&nodes)
        }
        Request::State { thread } => {
            let state = Json::of(&runtime.state(&thread)?.state);
            seconds.push(started.elapsed().as_secs_f64());
            state
        }
    };
    Ok(Reply { seconds, value })
}

async fn finish(runtime: &Runtime, run: Run) -> Result<osier::Values> {
    let thread = runtime.run(run).await?;
    ensure!(thread.status == Status::Done, "the run is {:?}: {:?}", thread.status, thread.error);
    Ok(thread.state)
}
