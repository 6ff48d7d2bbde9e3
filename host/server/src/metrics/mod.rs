//! What `/metrics` reports.

mod readings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use osier::Failure;
use osier_store::{RUN_TIMER, Reader, WEBHOOK_TIMER};
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use readings::Readings;

use crate::app::App;
use crate::probe::{Probe, blocking};

type Labels = [(&'static str, String); 2];
/// A name, its help, and a value.
type Gauge = (&'static str, &'static str, usize);

/// The metrics that the server itself keeps.
pub struct Metrics {
    registry: Registry,
    runs: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
    swaps: Family<Labels, Counter>,
    pub overloads: Counter,
    stored: Probe<Vec<Gauge>>,
}

impl Metrics {
    pub fn new() -> Self {
        let runs = Family::default();
        let failures = Family::default();
        let swaps = Family::default();
        let overloads = Counter::default();
        let seconds =
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 13)));
        let mut registry = Registry::with_prefix("osier");
        registry.register("runs", "Runs that have ended", runs.clone());
        registry.register("run_failures", "Runs that have failed", failures.clone());
        registry.register("run_seconds", "The time from a run's acceptance to its end", seconds.clone());
        registry.register("overloads", "Runs that were refused because too many were in flight", overloads.clone());
        registry.register("swaps", "Reloads, swaps, roll-backs and revocations", swaps.clone());
        Self { registry, runs, failures, seconds, swaps, overloads, stored: Probe::default() }
    }

    pub fn count_run(&self, graph: &str, status: &str, took: Duration) {
        let labels = labels(graph, "status", status);
        self.runs.get_or_create(&labels).inc();
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn count_failure(&self, graph: &str, failure: &Failure) {
        self.failures.get_or_create(&labels(graph, "kind", &failure.kind.to_string())).inc();
    }

    pub fn swapped(&self, graph: &str, succeeded: bool) {
        self.swaps.get_or_create(&labels(graph, "status", if succeeded { "success" } else { "error" })).inc();
    }
}

/// Leaves out what cannot be read, since the rest matters most while the store is away.
pub async fn text(app: &Arc<App>) -> Result<String, fmt::Error> {
    let mut gauges = app.metrics.stored.ask(stored_gauges(app.clone())).await.unwrap_or_default();
    if app.config.dispatcher.is_none() {
        gauges.extend(queue_gauges(app).await.unwrap_or_default());
    }
    let store = app.catalog.store().stats();
    gauges.push(("runs_running", "Runs that this process is carrying out", app.runs.count_running()));
    gauges.push(("store_backlog_bytes", "Writes that are not yet on disk", store.backlog_bytes as usize));
    gauges.extend(sandbox_gauges(app).unwrap_or_default());

    let mut readings = Registry::with_prefix("osier");
    readings.register_collector(Box::new(Readings { gauges, store }));
    let mut text = String::new();
    text::encode_registry(&mut text, &app.metrics.registry)?;
    text::encode(&mut text, &readings)?;
    Ok(text)
}

/// Those that take a read of the store.
async fn stored_gauges(app: Arc<App>) -> Result<Vec<Gauge>, Failure> {
    let store = app.catalog.store().clone();
    let read = |reader: &Reader| {
        Ok(vec![
            ("store_bytes", "The size of the store's tables and indexes", reader.size_in_bytes()? as usize),
            ("runs_sleeping", "Runs that wait for a timer in the store", reader.count_timers(RUN_TIMER)? as usize),
            (
                "webhooks_waiting",
                "Webhooks that are still to be delivered",
                reader.count_timers(WEBHOOK_TIMER)? as usize,
            ),
        ])
    };
    let mut gauges = blocking(move || store.read(read)).await?;
    if app.config.dispatcher.is_some() {
        gauges.extend(queue_gauges(&app).await?);
    }
    Ok(gauges)
}

async fn queue_gauges(app: &App) -> Result<Vec<Gauge>, Failure> {
    Ok(vec![
        ("runs_in_flight", "Runs that are queued or running", app.runs.count().await?),
        ("runs_waiting", "Runs that are queued", app.runs.count_waiting().await?),
    ])
}

fn sandbox_gauges(app: &App) -> Result<Vec<Gauge>, Failure> {
    // The graphs share one sandbox.
    let Some(runtime) = app.graphs().pop() else { return Ok(Vec::new()) };
    let (instances, memory) = (runtime.instance_load()?, runtime.memory_bound()?);
    Ok(vec![
        ("instances", "Instances that tasks hold", instances.in_use),
        ("tasks_waiting", "Tasks that wait for an instance or for memory", instances.queued),
        ("tasks_waiting_for_cpu", "Work that waits for a core", osier::cpu_load().queued),
        ("descriptors", "File descriptors of clients and of tasks' calls", osier::resources::descriptors().held()),
        ("memory_bytes", "The memory that the process uses", memory.in_use()),
        ("memory_guest_bytes", "The memory that instances are charged for", memory.guest_bytes()),
        ("memory_bound_bytes", "The bound on the process's memory", memory.bytes()),
    ])
}

fn labels(graph: &str, name: &'static str, value: &str) -> Labels {
    [("graph", escape(graph)), (name, value.to_owned())]
}

/// The library writes label values as they are.
fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
