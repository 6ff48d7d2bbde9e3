//! Runs the graph that it is given, and answers its question.

use osier::{Json, Options, Resume, Run, Runtime};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let graph = std::env::args().nth(1).ok_or("name a graph")?;
    // The installed command compiles components, which this unoptimised build would take minutes to do.
    let runtime = Runtime::open_with(graph, Options { compiler: Some("osier".into()), ..Options::default() })?;

    let paused = runtime.run(Run::new(Json::empty_object()).thread("t1")).await?;
    println!("{}", paused.interrupts[0].value);
    let done = runtime.resume(Resume::new("t1").answer(Json::of("Ada"))).await?;
    println!("{}", done.state.get("greeting").ok_or("it has no greeting")?);
    Ok(())
}
