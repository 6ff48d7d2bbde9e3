//! `osier-bench GRAPH STORE` opens a graph with the library's defaults, then answers each line of JSON on
//! standard input, such as `{"run": {"thread": "t", "input": {}}}`, with one on standard output. It only keeps
//! time; `bench/workloads` says what to run.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use osier::{EventKind, Json, Options, Resume, Run, Runtime, Update};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// All but the last two are the commands of the same name.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Run {
        thread: String,
        input: Json,
    },
    Resume {
        thread: String,
        answer: Option<Json>,
    },
    Update {
        thread: String,
        checkpoint: String,
        delta: Json,
    },
    State {
        thread: String,
    },
    History {
        thread: String,
    },
    Explain {
        thread: String,
        key: String,
    },
    Prune {
        keep: usize,
    },
    /// A run on each thread, all at once.
    Together {
        threads: Vec<String>,
        input: Json,
    },
    /// A run, which gives the seconds to each node's update.
    Stream {
        thread: String,
        input: Json,
    },
}

#[derive(Serialize)]
struct Reply {
    seconds: f64,
    value: Json,
}

impl Reply {
    fn since(started: Instant, value: impl Serialize) -> Self {
        Self { seconds: started.elapsed().as_secs_f64(), value: Json::of(&value) }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let (graph, store) = args.next().zip(args.next()).context("usage: osier-bench GRAPH STORE")?;
    let runtime = Runtime::open_with(graph, Options { store: Some(store.into()), ..Options::default() })?;
    runtime.build().await?;
    for line in io::stdin().lines() {
        let reply = tokio::spawn(answer(runtime.clone(), serde_json::from_str(&line?)?)).await??;
        println!("{}", Json::of(&reply));
    }
    Ok(())
}

async fn answer(runtime: Runtime, request: Request) -> Result<Reply> {
    let started = Instant::now();
    // A state becomes JSON only when it is asked for, so that is timed too.
    Ok(match request {
        Request::Run { thread, input } => {
            Reply::since(started, Json::of(&runtime.run(Run::new(input).thread(thread)).await?))
        }
        Request::Resume { thread, answer } => {
            let resume = answer.into_iter().fold(Resume::new(thread), Resume::answer);
            Reply::since(started, Json::of(&runtime.resume(resume).await?))
        }
        Request::Update { thread, checkpoint, delta } => {
            Reply::since(started, runtime.update(Update::new(thread, delta).checkpoint(checkpoint)).await?)
        }
        Request::State { thread } => Reply::since(started, Json::of(&runtime.state(&thread)?)),
        Request::History { thread } => Reply::since(started, runtime.history(&thread)?),
        Request::Explain { thread, key } => Reply::since(started, runtime.explain(&thread, &key)?),
        Request::Prune { keep } => Reply::since(started, runtime.prune(keep).await?),
        Request::Together { threads, input } => {
            let start = |thread| {
                let runtime = runtime.clone();
                let run = Run::new(input.clone()).thread(thread);
                async move { runtime.run(run).await }
            };
            let states = threads.into_iter().map(start).collect::<JoinSet<_>>().join_all().await;
            Reply::since(started, states.into_iter().collect::<Result<Vec<_>, _>>()?)
        }
        Request::Stream { thread, input } => {
            let (sender, mut events) = osier::events();
            let run = Run::new(input).thread(thread).events(sender.only(EventKind::Update));
            let mut arrivals = HashMap::new();
            let read = async {
                while let Some(event) = events.next().await {
                    arrivals.insert(event.node, started.elapsed().as_secs_f64());
                }
            };
            tokio::join!(runtime.run(run), read).0?;
            Reply::since(started, arrivals)
        }
    })
}
