//! Writing to a terminal. Text from state, logs and errors comes from plugins, and is escaped so that it
//! cannot control the terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indicatif::ProgressBar;

/// Shows progress on standard error: a spinner at a terminal, and otherwise a line for each phrase.
#[derive(Clone, Default)]
pub struct Terminal {
    spinner: Arc<OnceLock<ProgressBar>>,
}

impl Terminal {
    pub fn progress(&self, phrase: &str) {
        if !io::stderr().is_terminal() {
            return note(inert(phrase));
        }
        let spinner = self.spinner.get_or_init(ProgressBar::new_spinner);
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner.set_message(inert(phrase));
    }

    pub fn end_progress(&self) {
        if let Some(spinner) = self.spinner.get() {
            spinner.finish_and_clear();
        }
    }
}

/// Text in which control characters, and those that reorder a line, are spelled out.
pub fn inert(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        if reorders(character) || (character.is_control() && !matches!(character, '\n' | '\t')) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub fn reorders(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes a line to standard output. False if nobody is reading any more.
pub fn print(text: impl Display) -> bool {
    writeln!(io::stdout().lock(), "{text}").is_ok()
}

/// As [`print`], without ending the line.
pub fn print_part(text: impl Display) -> bool {
    let mut stdout = io::stdout().lock();
    write!(stdout, "{text}").is_ok() && stdout.flush().is_ok()
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn note(text: impl Display) {
    writeln!(io::stderr().lock(), "{text}").ok();
}

/// As [`note`], leaving the cursor on the line for an answer.
pub fn prompt(text: impl Display) {
    write!(io::stderr().lock(), "{text} ").ok();
}
