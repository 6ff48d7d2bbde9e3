//! Following a run: its events, Ctrl-C, and its questions at a terminal.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use console::style;
use osier::{
    Call, CancellationToken, Error, Event, EventKind, EventSender, FailureKind, Json, Resume, Run, Runtime, Status,
    ThreadState,
};
use serde::Serialize;

use crate::show;
use crate::terminal::{self, inert};

pub struct LiveRun {
    runtime: Runtime,
    json: bool,
    stream: bool,
    cancel: CancellationToken,
}

#[derive(Serialize)]
struct LastEvent<'a> {
    event: &'static str,
    #[serde(flatten)]
    state: &'a ThreadState,
}

impl LiveRun {
    pub fn new(runtime: Runtime, json: bool, stream: bool) -> Self {
        Self { runtime, json, stream, cancel: cancel_on_signal() }
    }

    pub async fn run(&self, run: Run) -> Result<ExitCode, Error> {
        let runtime = self.runtime.clone();
        let run = run.cancel_on(self.cancel.clone());
        let state = self.follow(|events| async move { runtime.run(run.events(events)).await }).await?;
        self.finish(state).await
    }

    pub async fn resume(&self, resume: Resume) -> Result<ExitCode, Error> {
        self.finish(self.resume_once(resume).await?).await
    }

    pub async fn call(&self, call: Call) -> Result<Json, Error> {
        let runtime = self.runtime.clone();
        let call = call.cancel_on(self.cancel.clone());
        self.follow(|events| async move { runtime.call(call.events(events)).await }).await
    }

    async fn resume_once(&self, resume: Resume) -> Result<ThreadState, Error> {
        let runtime = self.runtime.clone();
        let resume = resume.cancel_on(self.cancel.clone());
        self.follow(|events| async move { runtime.resume(resume.events(events)).await }).await
    }

    /// Asks a person at a terminal for answers until the run ends, and prints where the thread stands.
    async fn finish(&self, mut state: ThreadState) -> Result<ExitCode, Error> {
        let is_interactive = !self.json && io::stdin().is_terminal() && io::stderr().is_terminal();
        while is_interactive && state.status == Status::Paused {
            let Some(resume) = self.ask(&state).await else { break };
            match self.resume_once(resume).await {
                Ok(next) => state = next,
                Err(error) if error.failure().kind == FailureKind::Input => terminal::note(show::error(&error)),
                Err(error) => return Err(error),
            }
        }
        match (self.json, self.stream) {
            (true, true) => terminal::print(Json::of(&LastEvent { event: "result", state: &state })),
            (true, false) => terminal::print(Json::of(&state)),
            (false, _) => terminal::print(show::outcome(&state, self.runtime.graph())),
        };
        if let Some(failure) = state.error.filter(|_| !self.json) {
            terminal::note(show::error(&failure.into()));
        }
        Ok(ExitCode::from(u8::from(state.status == Status::Failed)))
    }

    /// Asks the first pending question. `None` leaves the thread paused.
    async fn ask(&self, state: &ThreadState) -> Option<Resume> {
        let interrupt = state.interrupts.first()?;
        terminal::note(show::question(interrupt));
        terminal::prompt(style("Answer (JSON or text; nothing to leave it paused):").for_stderr().bold());
        let read = tokio::task::spawn_blocking(|| io::stdin().lines().next());
        let line = match self.cancel.run_until_cancelled(read).await? {
            Ok(Some(Ok(line))) => line,
            Ok(Some(Err(error))) => {
                terminal::note(format!("The answer could not be read: {error}"));
                return None;
            }
            Ok(None) | Err(_) => return None,
        };
        let typed = line.trim();
        if typed.is_empty() {
            return None;
        }
        let answer = Json::parse(typed).unwrap_or_else(|_| Json::of(typed));
        Some(Resume::new(&state.thread).answer_to(&interrupt.id, answer))
    }

    /// Runs `work` on another thread, so that a blocked write to a pipe never stops a task, and prints its events.
    async fn follow<T: Send + 'static, F>(&self, work: impl FnOnce(EventSender) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (sender, mut events) = osier::events();
        let work = tokio::spawn(work(if self.stream { sender } else { sender.only(EventKind::Log) }));
        let mut is_mid_line = false;
        while let Some(event) = events.next().await {
            if !self.show(&event, &mut is_mid_line) {
                break;
            }
        }
        drop(events);
        if is_mid_line {
            terminal::print("");
        }
        work.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// False if nobody is reading any more.
    fn show(&self, event: &Event, is_mid_line: &mut bool) -> bool {
        if self.json && self.stream {
            return terminal::print(Json::of(event));
        }
        let who = show::node_path(&event.path, &event.node);
        let text = || inert(event.data.string().unwrap_or_default());
        let is_token = event.kind == EventKind::Token;
        if *is_mid_line && !is_token {
            terminal::print("");
        }
        *is_mid_line = is_token;
        match event.kind {
            EventKind::Token => terminal::print_part(text()),
            EventKind::Update => terminal::print(format!("{} {}", style(who).cyan(), show::brief(&event.data))),
            EventKind::Custom => terminal::print(format!("{} emits {}", style(who).cyan(), show::brief(&event.data))),
            EventKind::Checkpoint => true,
            EventKind::Log => {
                terminal::note(format!("{} {}", style(format!("[{who}]")).for_stderr().dim(), text()));
                true
            }
        }
    }
}

/// The first Ctrl-C or SIGTERM stops the run in good order. A second ends the process, which loses nothing either.
pub fn cancel_on_signal() -> CancellationToken {
    use tokio::signal::unix::{SignalKind, signal};
    let cancel = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = match signal(kind) {
            Ok(signals) => signals,
            Err(error) => {
                tracing::warn!(%error, ?kind, "a signal cannot be handled, and will end the process at once");
                continue;
            }
        };
        let cancel = cancel.clone();
        tokio::spawn(async move {
            signals.recv().await;
            cancel.cancel();
            signals.recv().await;
            std::process::exit(1);
        });
    }
    cancel
}
