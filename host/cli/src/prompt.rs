//! Asking a person at a terminal, while a run works and after it has paused.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};

use console::style;
use osier::{Interrupt, Json};
use tokio::task::JoinHandle;

use crate::{show, terminal};

/// Asks one question at a time.
#[derive(Default)]
pub struct Prompt {
    waiting: VecDeque<Interrupt>,
    /// The id of the question that was shown last, until a line has been typed for it.
    shown: Option<String>,
    /// A read cannot be cancelled, so one that has begun serves the next question too.
    read: Option<JoinHandle<Option<io::Result<String>>>>,
}

impl Prompt {
    /// `None` unless a person is there.
    pub fn at_terminal() -> Option<Self> {
        (io::stdin().is_terminal() && io::stderr().is_terminal()).then(Self::default)
    }

    pub fn add(&mut self, interrupt: Interrupt) {
        self.waiting.push_back(interrupt);
    }

    /// Forgets all other questions. If the one on the screen is among these, it stays first.
    pub fn replace(&mut self, interrupts: &[Interrupt]) {
        let mut interrupts = interrupts.to_vec();
        interrupts.sort_by_key(|interrupt| self.shown.as_ref() != Some(&interrupt.id));
        self.waiting = interrupts.into();
    }

    pub fn has_questions(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The id of the first question and its answer, unless none is typed. Nothing is lost if this is dropped.
    pub async fn next_answer(&mut self) -> Option<(String, Json)> {
        let interrupt = self.waiting.front()?;
        if self.shown.as_ref() != Some(&interrupt.id) {
            self.shown = Some(interrupt.id.clone());
            terminal::note(show::question(interrupt));
            terminal::prompt(style("Answer (JSON or text; nothing to leave it paused):").for_stderr().bold());
        }
        let read = self.read.get_or_insert_with(|| tokio::task::spawn_blocking(|| io::stdin().lines().next())).await;
        self.read = None;
        self.shown = None;
        let id = self.waiting.pop_front()?.id;
        let line = match read {
            Ok(Some(Ok(line))) => line,
            Ok(Some(Err(error))) => {
                terminal::note(format!("The answer could not be read: {error}"));
                return None;
            }
            Ok(None) | Err(_) => return None,
        };
        let typed = line.trim();
        (!typed.is_empty()).then(|| (id, Json::parse(typed).unwrap_or_else(|_| Json::of(typed))))
    }
}
