//! What happened in a thread: step by step, or to one key.

use console::style;
use osier::graph::state::Replacement;
use osier::{Cause, Explained, HistoryCall, HistoryEntry, Timeout};

use super::{brief, item, node_path};
use crate::terminal::inert;

pub fn history(entries: &[HistoryEntry]) -> String {
    let mut lines = Vec::new();
    let mut previous = None;
    for entry in entries {
        let indent = "    ".repeat(entry.path.len());
        let mut details = vec![entry.checkpoint.clone()];
        if entry.cause != Cause::Step {
            details.push(entry.cause.to_string());
        }
        if entry.path.is_empty() {
            let is_a_branch = previous.replace(&entry.checkpoint) != entry.parent.as_ref();
            if is_a_branch && let Some(parent) = &entry.parent {
                details.push(format!("from {parent}"));
            }
        }
        lines.push(format!(
            "{indent}{} {}",
            style(format!("step {}", entry.step)).bold(),
            style(details.join(" · ")).dim()
        ));
        add_calls(&mut lines, &entry.calls, &indent);
        for write in &entry.writes {
            let error = write.error.iter().map(|failure| inert(format!(" failed: {failure}")));
            let usage =
                write.usage.iter().map(|it| format!(" ({} tokens in, {} out)", it.input_tokens, it.output_tokens));
            let node = style(node_path(&entry.path, &write.node)).cyan();
            lines.push(format!("{indent}  {node} {}{}", brief(&write.delta), error.chain(usage).collect::<String>()));
            add_timeouts(&mut lines, &write.timeouts, &indent);
        }
        if !entry.open_calls.is_empty() {
            lines.push(format!(
                "{indent}{} {}",
                style(format!("step {}", entry.step + 1)).bold(),
                style("not closed").dim()
            ));
            add_calls(&mut lines, &entry.open_calls, &indent);
        }
    }
    lines.join("\n")
}

fn add_calls(lines: &mut Vec<String>, calls: &[HistoryCall], indent: &str) {
    for HistoryCall { caller, node, input, result, error, timeouts, calls, .. } in calls {
        let result = result.iter().map(|result| format!("returned {}", brief(result)));
        let error = error.iter().map(|failure| inert(format!("failed: {}", failure.message)));
        let ended: String = result.chain(error).collect();
        let (caller, node) = (style(inert(caller)).cyan(), style(inert(node)).cyan());
        lines.push(format!("{indent}  {caller} called {node} with {}, which {ended}", brief(input)));
        add_timeouts(lines, timeouts, indent);
        add_calls(lines, calls, &format!("{indent}  "));
    }
}

fn add_timeouts(lines: &mut Vec<String>, timeouts: &[Timeout], indent: &str) {
    for Timeout { question, default } in timeouts {
        let outcome =
            default.as_ref().map_or("it had no default".to_owned(), |it| format!("its default {it} was used"));
        lines.push(format!("{indent}    {}", inert(format!("the question {question} timed out, and {outcome}"))));
    }
}

pub fn explain(key: &str, writes: &[Explained]) -> String {
    let mut lines = Vec::new();
    for Explained { checkpoint, step, node, plugin, reducer, action, delta, change } in writes {
        let how = match *action {
            "reset" => "gave it its starting value".to_owned(),
            "overwrite" => format!("overwrote it, bypassing {reducer}"),
            "overruled" => format!("wrote {}, but another task overwrote the key", brief(delta)),
            _ => format!("wrote it ({reducer})"),
        };
        let mut details = vec![checkpoint.clone().unwrap_or_else(|| "step not yet closed".to_owned())];
        details.extend(plugin.map(|digest| format!("plugin {:.12}", digest.hex())));
        let step = style(format!("step {step}")).bold();
        let node = style(inert(node)).cyan();
        lines.push(format!("{step} {node} {how} {}", style(details.join(" · ")).dim()));

        let before = lines.len();
        for Replacement { old, new } in &change.replaced {
            lines.push(format!("  {} {}\n        with {}", style("~ replaced").yellow(), item(old), item(new)));
        }
        lines.extend(change.added.iter().map(|added| format!("  {} {}", style("+ added").green(), item(added))));
        lines.extend(change.dropped.iter().map(|dropped| format!("  {} {}", style("- dropped").red(), item(dropped))));
        if lines.len() == before {
            lines.push("  no change".to_owned());
        }
    }
    if lines.is_empty() { inert(format!("Nothing has written `{key}`.")) } else { lines.join("\n") }
}
