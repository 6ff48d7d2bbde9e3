//! What `/metrics` reports.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = [(&'static str, String); 2];

pub struct Metrics {
    registry: Registry,
    runs: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
    swaps: Family<Labels, Counter>,
    in_flight: Gauge,
    pub overloads: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let runs = Family::default();
        let swaps = Family::default();
        let in_flight = Gauge::default();
        let overloads = Counter::default();
        let seconds =
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 13)));
        let mut registry = Registry::with_prefix("osier");
        registry.register("runs", "Runs that have ended", runs.clone());
        registry.register("run_seconds", "The time from a run's acceptance to its end", seconds.clone());
        registry.register("runs_in_flight", "Runs that are queued or running", in_flight.clone());
        registry.register("overloads", "Runs that were refused because too many were in flight", overloads.clone());
        registry.register("swaps", "Reloads, swaps, roll-backs and revocations", swaps.clone());
        Self { registry, runs, seconds, swaps, in_flight, overloads }
    }

    pub fn count_run(&self, graph: &str, status: &str, took: Duration) {
        let labels = labels(graph, status);
        self.runs.get_or_create(&labels).inc();
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn swapped(&self, graph: &str, succeeded: bool) {
        self.swaps.get_or_create(&labels(graph, if succeeded { "success" } else { "error" })).inc();
    }

    pub fn text(&self, in_flight: usize) -> Result<String, std::fmt::Error> {
        self.in_flight.set(in_flight as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}

/// Escapes the name of the graph, since the library writes label values as they are.
fn labels(graph: &str, status: &str) -> Labels {
    let graph = graph.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    [("graph", graph), ("status", status.to_owned())]
}
