//! A thread's state, and lists of threads.

use console::style;
use indexmap::IndexMap;
use osier::graph::Graph;
use osier::{Json, Pruned, Status, ThreadState, ThreadSummary};

use super::{item, node_path, question, shell_word, table, whole};
use crate::terminal::inert;

/// How many of a list's last items are shown.
const SHOWN_ITEMS: usize = 20;

pub fn thread(state: &ThreadState, graph: &Graph) -> String {
    let outcome = outcome(state, graph);
    match &state.error {
        Some(failure) => format!("{outcome}\n{} {}", style(format!("{}:", failure.kind)).red(), inert(failure)),
        None => outcome,
    }
}

/// As [`thread`], without the error, which a run reports on standard error.
pub fn outcome(state: &ThreadState, graph: &Graph) -> String {
    let mut lines: Vec<String> = state.state.iter().map(|(key, value)| entry(key, &value)).collect();
    let status = match state.status {
        Status::Done => style(state.status).green(),
        Status::Failed => style(state.status).red(),
        Status::Paused | Status::Running => style(state.status).yellow(),
    };
    lines.push(format!("\n{} · thread {} · checkpoint {}", status.bold(), inert(&state.thread), state.checkpoint));
    if !state.next.is_empty() {
        let mut counts = IndexMap::new();
        for node in &state.next {
            *counts.entry(node).or_insert(0) += 1;
        }
        let next =
            counts.iter().map(|(node, count)| if *count == 1 { node.to_string() } else { format!("{node} ×{count}") });
        lines.push(inert(format!("next: {}", next.collect::<Vec<_>>().join(", "))));
    }
    lines.extend(
        state
            .partial
            .iter()
            .map(|it| format!("{} had said (partial): {}", node_path(&it.path, &it.node), inert(&it.text))),
    );
    lines.extend(state.wakes_at.map(|wakes_at| format!("wakes at {}", super::time(wakes_at))));
    lines.extend(state.interrupts.iter().map(question));
    if !state.next.is_empty() && state.status != Status::Running {
        let answer = match state.interrupts.len() {
            0 => "",
            1 => " --answer JSON",
            _ => " --interrupt ID --answer JSON",
        };
        let graph = shell_word(graph.path.display());
        let thread = shell_word(&state.thread);
        lines.push(style(format!("to go on: osier resume {graph} --thread {thread}{answer}")).dim().to_string());
    }
    lines.join("\n").trim_start().to_owned()
}

fn entry(key: &str, value: &Json) -> String {
    let text = match value.items().filter(|items| !items.is_empty() && value.text().len() > 80) {
        Some(items) => {
            let earlier = items.len().saturating_sub(SHOWN_ITEMS);
            let left_out = (earlier > 0).then(|| format!("\n… {earlier} earlier; --json shows all"));
            left_out.into_iter().chain(items[earlier..].iter().map(|it| format!("\n- {}", item(it)))).collect()
        }
        None => format!(" {}", whole(value)),
    };
    format!("{}:{}", style(inert(key)).bold(), text.replace('\n', "\n  "))
}

pub fn threads(threads: &[ThreadSummary]) -> String {
    let row = |thread: &ThreadSummary| {
        vec![thread.thread.clone(), thread.status.to_string(), thread.checkpoint.clone(), super::time(thread.updated)]
    };
    match threads {
        [] => "No threads yet.".to_owned(),
        _ => table(&["THREAD", "STATUS", "CHECKPOINT", "UPDATED"], threads.iter().map(row)),
    }
}

pub fn pruned(Pruned { threads, checkpoints, busy }: &Pruned) -> String {
    let skipped = busy.iter().map(|thread| inert(format!("\nThread {thread} is running, and was left as it is.")));
    format!("Dropped {checkpoints} checkpoints from {threads} threads.{}", skipped.collect::<String>())
}
