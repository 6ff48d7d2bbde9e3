//! What each command does.

use std::process::ExitCode;
use std::sync::Arc;

use osier::{Call, Engine, Error, FailureKind, Json, Location, Options, Resume, Run, Runtime, Update};
use serde::Serialize;
use serde_json::json;

use crate::args::{Command, GraphArg, ThreadArgs};
use crate::live::LiveRun;
use crate::terminal::{self, Terminal, inert};
use crate::{graph_files, input, show};

/// The options that every command takes.
pub struct Session {
    pub json: bool,
    pub store: Option<Location>,
    pub max_memory: Option<bytesize::ByteSize>,
    pub terminal: Terminal,
}

impl Session {
    pub async fn execute(&self, command: Command) -> Result<ExitCode, Error> {
        match command {
            Command::Run { graph, input, thread, context, stream, abandon } => {
                let runtime = self.open(&graph)?;
                let input = input::optional("input", input)?.unwrap_or_else(Json::empty_object);
                let mut run = Run::new(input).abandon(abandon);
                if let Some(thread) = thread {
                    run = run.thread(thread);
                }
                if let Some(context) = input::optional("context", context)? {
                    run = run.context(context);
                }
                self.build(&runtime).await?;
                return LiveRun::new(runtime, self.json, stream).run(run).await;
            }
            Command::Resume { at: ThreadArgs { graph, thread }, answer, interrupt, checkpoint, stream } => {
                let runtime = self.open(&graph)?;
                let mut resume = match (input::optional("answer", answer)?, interrupt) {
                    (Some(answer), Some(id)) => Resume::new(thread).answer_to(id, answer),
                    (Some(answer), None) => Resume::new(thread).answer(answer),
                    (None, _) => Resume::new(thread),
                };
                if let Some(checkpoint) = checkpoint {
                    resume = resume.checkpoint(checkpoint);
                }
                self.build(&runtime).await?;
                return LiveRun::new(runtime, self.json, stream).resume(resume).await;
            }
            Command::Update { at, delta, as_node, goto, checkpoint } => {
                let runtime = self.open(&at.graph)?;
                let mut update = Update::new(at.thread, input::json("delta", &delta)?);
                if let Some(node) = as_node {
                    update = update.as_node(node);
                }
                for node in goto {
                    update = update.goto(&node, None);
                }
                if let Some(checkpoint) = checkpoint {
                    update = update.checkpoint(checkpoint);
                }
                self.report(&runtime.update(update).await?, |state| show::thread(state, runtime.graph()));
            }
            Command::State { at, checkpoint } => {
                let runtime = self.open(&at.graph)?;
                let state = match checkpoint {
                    Some(checkpoint) => runtime.state_at(&at.thread, &checkpoint)?,
                    None => runtime.state(&at.thread)?,
                };
                self.report(&state, |state| show::thread(state, runtime.graph()));
            }
            Command::History { at, all } => {
                let runtime = self.open(&at.graph)?;
                let history = if all { runtime.history_with_forks(&at.thread) } else { runtime.history(&at.thread) };
                self.report(&history?[..], show::history);
            }
            Command::Threads(graph) => self.report(&self.open(&graph)?.threads()?[..], show::threads),
            Command::Explain { graph, thread, key } => {
                self.report(&self.open(&GraphArg { graph })?.explain(&thread, &key)?[..], |writes| {
                    show::explain(&key, writes)
                });
            }
            Command::Prune { graph, keep } => self.report(&self.open(&graph)?.prune(keep).await?, show::pruned),
            Command::Delete { graph, thread: Some(thread), .. } => {
                self.open(&graph)?.delete(&thread).await?;
                self.report(&json!({"deleted": thread}), |_| inert(format!("Deleted thread {thread}.")));
            }
            Command::Delete { graph, thread: None, older_than } => {
                let age = older_than.expect("clap requires one of the two");
                let count = self.open(&graph)?.delete_older_than(age).await?;
                self.report(&json!({"threads": count}), |_| format!("Deleted {count} threads."));
            }
            Command::Stores(stores) => stores.execute(self)?,
            Command::Check { graph, no_build } => {
                let runtime = self.open(&graph)?;
                runtime.graph().check_files()?;
                if !no_build {
                    self.build(&runtime).await?;
                }
                self.report(&show::CheckReport::of(runtime.graph()), show::CheckReport::text);
            }
            Command::Build { graph, out } => {
                let runtime = self.open(&graph)?;
                let graph =
                    runtime.write_standalone(&out.unwrap_or_else(|| runtime.graph().folder().join("dist"))).await?;
                self.report(&json!({"graph": graph.to_string_lossy()}), |_| {
                    inert(format!("Wrote {}", graph.display()))
                });
            }
            Command::Draw(graph) => {
                let chart = self.open(&graph)?.graph().mermaid();
                self.report(&json!({"mermaid": chart}), |_| chart.trim_end().to_owned());
            }
            Command::Call { graph, node, state, input, context } => {
                let mut call = Call::new(node, input::optional("state", state)?.unwrap_or_else(Json::empty_object));
                if let Some(input) = input::optional("input", input)? {
                    call = call.input(input);
                }
                if let Some(context) = input::optional("context", context)? {
                    call = call.context(context);
                }
                let delta = LiveRun::new(self.open(&GraphArg { graph })?, self.json, false).call(call).await?;
                self.report(&delta, |delta| inert(delta));
            }
            Command::Serve(serve) => serve.execute(self).await?,
            Command::Mcp(mcp) => mcp.execute(self).await?,
            Command::Worker(work) => work.execute(self).await?,
            Command::Swap(swap) => swap.execute(self).await?,
            Command::Setup(setup) => setup.execute(self)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Says why a command could not be carried out.
    pub fn refuse(&self, error: Error) -> ExitCode {
        self.terminal.end_progress();
        let failure = error.failure();
        crate::telemetry::print_error(&error);
        if self.json {
            terminal::print(json!({
                "thread": null, "status": "failed", "checkpoint": null, "state": {}, "next": [], "interrupts": [],
                "error": failure, "event": "result",
            }));
        }
        ExitCode::from(if matches!(failure.kind, FailureKind::Graph | FailureKind::Input) { 2 } else { 1 })
    }

    fn open(&self, GraphArg { graph }: &GraphArg) -> Result<Runtime, Error> {
        graph_files::check_initialized(graph)?;
        let terminal = self.terminal.clone();
        self.engine(move |phrase| terminal.progress(phrase)).open(graph)
    }

    pub fn engine(&self, progress: impl Fn(&str) + Send + Sync + 'static) -> Engine {
        Engine::new(Options {
            store: self.store.clone(),
            max_memory: self.max_memory.map(|size| size.as_u64()),
            compiler: std::env::current_exe().ok(),
            progress: Some(Arc::new(progress)),
            ..Options::default()
        })
    }

    async fn build(&self, runtime: &Runtime) -> Result<(), Error> {
        runtime.build().await?;
        self.terminal.end_progress();
        Ok(())
    }

    pub fn report<T: Serialize + ?Sized>(&self, value: &T, for_people: impl FnOnce(&T) -> String) {
        self.terminal.end_progress();
        if self.json {
            terminal::print(Json::of(value));
        } else {
            terminal::print(for_people(value));
        }
    }
}
