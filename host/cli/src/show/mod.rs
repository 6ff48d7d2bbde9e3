//! Output for people. Whatever may come from a plugin passes through [`inert`].

mod check;
pub mod crons;
mod history;
mod mcp;
mod question;
mod thread;

use std::fmt::Display;
use std::time::{Duration, SystemTime};

pub use check::CheckReport;
use console::style;
pub use history::{explain, history};
use miette::{GraphicalReportHandler, GraphicalTheme};
use osier::graph::Name;
use osier::{Error, Json};
pub use question::question;
pub use thread::{outcome, pruned, thread, threads};

use crate::terminal::inert;

/// How much of one value is shown where there are many.
const BRIEF_WIDTH: usize = 200;

pub fn error(error: &Error) -> String {
    let mut text = String::new();
    match error {
        Error::Graph(error) => {
            let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).with_wrap_lines(false);
            if handler.render_report(&mut text, error).is_err() {
                text = error.to_string();
            }
            inert(text.replace("\r\n", "\n").trim_end())
        }
        Error::Failed(failure) => {
            format!("{} {}", style(format!("error ({}):", failure.kind)).for_stderr().red().bold(), inert(failure))
        }
    }
}

pub fn brief(value: &Json) -> String {
    inert(value.preview(BRIEF_WIDTH))
}

fn whole(value: &Json) -> String {
    value.string().map_or_else(|| inert(value), inert)
}

pub fn time(milliseconds: i64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.try_into().unwrap_or(0));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A node's name, after those of the subgraphs around it.
pub fn node_path(path: &[Name], node: &str) -> String {
    inert(path.iter().map(|name| &**name).chain([node]).collect::<Vec<_>>().join("/"))
}

/// A word as it would have to be typed at a shell.
pub fn shell_word(word: impl Display) -> String {
    let word = inert(word);
    let is_plain = word.chars().all(|character| character.is_alphanumeric() || "-_./".contains(character));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A list's item on one line: a message by its id and role, and anything else as JSON.
fn item(value: &Json) -> String {
    let text = |field| value.get(field).and_then(|text| text.string());
    match (text("id"), text("role")) {
        (Some(id), Some(role)) => {
            let said = value.get("tool_calls").into_iter().chain(value.get("content")).find(|it| !it.is_null());
            format!("{} {}: {}", style(inert(id)).dim(), inert(role), said.as_ref().map_or(String::new(), brief))
        }
        _ => brief(value),
    }
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(inert)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
