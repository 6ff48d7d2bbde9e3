//! The metrics that other crates keep, and that are read at each scrape.

use std::fmt;
use std::sync::atomic::Ordering;

use osier::catalog::StoreStats;
use osier::counters::{ATTEMPTS, DENIALS, FAILURES, TOKENS};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeCounterValue, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::{Gauge, escape};
use crate::refusals::REFUSALS;

pub struct Readings {
    pub gauges: Vec<Gauge>,
    pub store: StoreStats,
}

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, value) in &self.gauges {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(*value as u64))?;
        }
        encode_tasks(&mut encoder)?;
        encode_store(&mut encoder, &self.store)?;
        let refusals = REFUSALS.iter().map(|(status, count)| ([status.to_string()], count.load(Ordering::Relaxed)));
        encode_counter(&mut encoder, "refusals", "Requests that were turned away", ["status"], refusals)
    }
}

impl fmt::Debug for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Readings").finish_non_exhaustive()
    }
}

fn encode_tasks(encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let by_node = ["graph", "node"];
    let attempts = ATTEMPTS.totals();
    let counts = attempts.iter().map(|(labels, attempts)| (labels.clone(), attempts.count));
    encode_counter(encoder, "task_attempts", "Attempts at tasks that have ended", by_node, counts)?;
    let times = attempts.into_iter().map(|(labels, attempts)| (labels, attempts.time.as_secs_f64()));
    encode_counter(encoder, "task_seconds", "The time that those attempts took", by_node, times)?;
    let by_kind = ["graph", "node", "kind", "then"];
    encode_counter(encoder, "task_failures", "Attempts that failed", by_kind, FAILURES.totals())?;
    encode_counter(encoder, "denials", "Requests of nodes that no grant covered", by_node, DENIALS.totals())?;

    let mut tokens = Vec::new();
    for ([graph, model], usage) in TOKENS.totals() {
        tokens.push(([graph.clone(), model.clone(), "input".to_owned()], usage.input_tokens));
        tokens.push(([graph, model, "output".to_owned()], usage.output_tokens));
    }
    encode_counter(encoder, "tokens", "Tokens, as models' endpoints counted them", ["graph", "model", "type"], tokens)
}

fn encode_store(encoder: &mut DescriptorEncoder<'_>, store: &StoreStats) -> fmt::Result {
    let commits = store.commits.iter().map(|(_, count)| count).sum();
    encoder
        .encode_descriptor("store_commit_seconds", "The time that a commit took", None, MetricType::Histogram)?
        .encode_histogram::<NoLabelSet>(store.commit_time.as_secs_f64(), commits, &store.commits, None)?;
    let errors = [(["read".to_owned()], store.failed_reads), (["write".to_owned()], store.failed_commits)];
    encode_counter(encoder, "store_errors", "Reads and commits that failed", ["operation"], errors)
}

fn encode_counter<const N: usize, T: EncodeCounterValue>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    label_names: [&str; N],
    totals: impl IntoIterator<Item = ([String; N], T)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
    for (values, total) in totals {
        let labels = Vec::from_iter(label_names.into_iter().zip(values.iter().map(|value| escape(value))));
        family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&total, None)?;
    }
    Ok(())
}
