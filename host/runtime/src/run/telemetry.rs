//! What runs and tasks tell the log, the counters and their spans.
//!
//! A failure's message may quote state, so it goes only to the target that an operator must ask for by name.

use std::borrow::Cow;
use std::time::Instant;

use osier_graph::log_targets::{FAILURE_MESSAGES, OUTCOMES, TROUBLE};
use osier_graph::{Failure, FailureKind};
use osier_sandbox::counters::{ATTEMPTS, DENIALS, FAILURES};
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::RunContext;
use super::host::TaskHost;

/// What follows a failed attempt.
#[derive(Clone, Copy)]
pub(super) enum Handling {
    Retried,
    /// By the node's `on_error`, or as a tool's result.
    Handled,
    /// It goes to the task's caller or subgraph, or else fails the run.
    Raised,
}

pub(super) fn run_span(run: &RunContext) -> Span {
    let (graph, thread, id) = (&*run.tenant.graph, &run.thread_name, run.options.run_id());
    info_span!("run", graph, thread, id, otel.status_code = Empty, "error.type" = Empty)
}

pub(super) fn task_span(node: &str) -> Span {
    info_span!("task", node, otel.status_code = Empty, "error.type" = Empty)
}

pub(super) fn mark_failed(span: &Span, failure: &Failure) {
    if failure.kind != FailureKind::Cancelled {
        span.record("otel.status_code", "error").record("error.type", failure.kind.to_string());
    }
}

pub(super) fn attempt_ended(host: &TaskHost, began: Instant) {
    if host.run().is_dry_run() {
        return;
    }
    let time = began.elapsed();
    ATTEMPTS.update([&host.run().tenant.graph, &node_path(host)], |attempts| {
        attempts.count += 1;
        attempts.time += time;
    });
}

pub(super) fn attempt_failed(host: &TaskHost, failure: &Failure, handling: Handling) {
    let run = host.run();
    if run.is_dry_run() {
        return;
    }
    let then = match handling {
        Handling::Retried => "retried",
        Handling::Handled => "handled",
        Handling::Raised => {
            mark_failed(&Span::current(), failure);
            "raised"
        }
    };
    // A node inside this subgraph has reported it.
    if failure.node.is_some() {
        return;
    }
    let (graph, thread, user) = (&*run.tenant.graph, &run.thread_name, run.tenant.user.as_deref());
    let (node, kind, attempt) = (&*node_path(host), &*failure.kind.to_string(), host.failures());
    FAILURES.update([graph, node, kind, then], |count| *count += 1);
    let (run, rule) = (run.options.run_id(), failure.rule);
    tracing::warn!(target: OUTCOMES, graph, thread, run, user, node, kind, rule, attempt, then, "a task failed");
    tracing::info!(target: FAILURE_MESSAGES, graph, thread, run, node, error = failure.message, "a task's error");
}

/// What was asked for is left out, since a URL or a key may be made of state.
pub(super) fn request_denied(host: &TaskHost, failure: &Failure) {
    let run = host.run();
    if run.is_dry_run() {
        return;
    }
    let (graph, thread, user) = (&*run.tenant.graph, &run.thread_name, run.tenant.user.as_deref());
    let (node, run, rule) = (&*node_path(host), run.options.run_id(), failure.rule);
    DENIALS.update([graph, node], |count| *count += 1);
    tracing::warn!(target: TROUBLE, graph, thread, run, user, node, rule, "a node asked for what it is not granted");
    tracing::info!(target: FAILURE_MESSAGES, graph, thread, run, node, error = failure.message, "a denial's reason");
}

/// The node's name as `osier swap` takes it: `subgraph/node`.
fn node_path(host: &TaskHost) -> Cow<'_, str> {
    let name = &*host.node().name;
    if host.frame.path.is_empty() { name.into() } else { format!("{}/{name}", host.frame.path.join("/")).into() }
}
