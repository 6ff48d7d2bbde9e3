//! Following a run: its events, Ctrl-C, and its questions at a terminal.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use console::style;
use futures::future::OptionFuture;
use osier::{
    Answerer, Call, CancellationToken, Error, Event, EventKind, EventSender, FailureKind, Json, Resume, Run, Runtime,
    Status, ThreadState,
};
use serde::Serialize;

use crate::prompt::Prompt;
use crate::show;
use crate::terminal::{self, inert};

pub struct LiveRun {
    runtime: Runtime,
    json: bool,
    stream: bool,
    cancel: CancellationToken,
    prompt: Option<Prompt>,
    answerer: Answerer,
    /// An answer that was typed just as the run paused, with the id of its question.
    unsent: Option<(String, Json)>,
}

#[derive(Serialize)]
struct LastEvent<'a> {
    event: &'static str,
    #[serde(flatten)]
    state: &'a ThreadState,
}

impl LiveRun {
    pub fn new(runtime: Runtime, json: bool, stream: bool) -> Self {
        let prompt = Prompt::at_terminal().filter(|_| !json);
        Self { runtime, json, stream, cancel: cancel_on_signal(), prompt, answerer: Answerer::default(), unsent: None }
    }

    pub async fn run(mut self, run: Run) -> Result<ExitCode, Error> {
        let runtime = self.runtime.clone();
        let run = run.cancel_on(self.cancel.clone()).answered_by(&self.answerer);
        let state = self.follow(|events| async move { runtime.run(run.events(events)).await }).await?;
        self.finish(state).await
    }

    pub async fn resume(mut self, resume: Resume) -> Result<ExitCode, Error> {
        let state = self.resume_once(resume).await?;
        self.finish(state).await
    }

    pub async fn call(mut self, call: Call) -> Result<Json, Error> {
        let runtime = self.runtime.clone();
        let call = call.cancel_on(self.cancel.clone());
        self.prompt = None;
        self.follow(|events| async move { runtime.call(call.events(events)).await }).await
    }

    async fn resume_once(&mut self, resume: Resume) -> Result<ThreadState, Error> {
        let runtime = self.runtime.clone();
        let resume = resume.cancel_on(self.cancel.clone()).answered_by(&self.answerer);
        self.follow(|events| async move { runtime.resume(resume.events(events)).await }).await
    }

    /// Asks a person at a terminal for answers until the run ends, and prints where the thread stands.
    async fn finish(&mut self, mut state: ThreadState) -> Result<ExitCode, Error> {
        while state.status == Status::Paused {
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

    /// Asks the first pending question, until one times out. `None` leaves the thread paused.
    async fn ask(&mut self, state: &ThreadState) -> Option<Resume> {
        let prompt = self.prompt.as_mut()?;
        let resume = Resume::new(&state.thread);
        if let Some((id, answer)) = self.unsent.take() {
            return Some(resume.answer_to(id, answer));
        }
        prompt.replace(&state.interrupts);
        let deadline = state.interrupts.iter().filter_map(|interrupt| interrupt.deadline).min();
        let deadline = deadline.map(|at| SystemTime::UNIX_EPOCH + Duration::from_millis(at.max(0) as u64));
        let left = deadline.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
        let resume = tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            () = tokio::time::sleep(left.unwrap_or_default()), if left.is_some() => {
                terminal::note("\nA question has timed out.");
                Some(resume)
            }
            answer = prompt.next_answer() => answer.map(|(id, answer)| resume.answer_to(id, answer)),
        };
        prompt.replace(&[]);
        resume
    }

    /// Gives an answer to the run that is under way or, if that has just ended, keeps it for a resume.
    async fn send(&mut self, id: String, answer: Json) {
        match self.answerer.answer(&id, answer.clone()).await {
            Ok(true) => {}
            Ok(false) => self.unsent = Some((id, answer)),
            Err(error) => terminal::note(show::error(&error)),
        }
    }

    /// Runs `work` on another thread, so that a blocked write to a pipe never stops a task, and prints its events.
    async fn follow<T: Send + 'static, F>(&mut self, work: impl FnOnce(EventSender) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (sender, mut events) = osier::events();
        let sender = if self.stream { sender } else { sender.only_these(vec![EventKind::Log, EventKind::Interrupt]) };
        let work = tokio::spawn(work(sender));
        let mut is_mid_line = false;
        loop {
            let prompt = self.prompt.as_mut().filter(|prompt| prompt.has_questions() && self.unsent.is_none());
            tokio::select! {
                event = events.next() => {
                    if !event.is_some_and(|event| self.show(&event, &mut is_mid_line)) {
                        break;
                    }
                }
                Some(answer) = OptionFuture::from(prompt.map(Prompt::next_answer)) => {
                    if let Some((id, answer)) = answer {
                        self.send(id, answer).await;
                    }
                }
            }
        }
        drop(events);
        if is_mid_line {
            terminal::print("");
        }
        work.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// False if nobody is reading any more.
    fn show(&mut self, event: &Event, is_mid_line: &mut bool) -> bool {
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
            EventKind::Checkpoint | EventKind::Reply | EventKind::Tool | EventKind::Library => true,
            EventKind::Interrupt => {
                match (event.data.to(), &mut self.prompt) {
                    (Ok(interrupt), Some(prompt)) => prompt.add(interrupt),
                    (Ok(interrupt), None) if self.stream => return terminal::print(show::question(&interrupt)),
                    _ => {}
                }
                true
            }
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
