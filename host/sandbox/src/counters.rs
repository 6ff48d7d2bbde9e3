//! What this process's tasks have done since it started, for a server's metrics.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::{Equivalent, IndexMap};
use osier_graph::Usage;
use parking_lot::Mutex;

/// The most sets of labels in one counter. Names come from graph files, but each reload can bring new ones.
const MAX_SERIES: usize = 2_000;
const MAX_LABEL_BYTES: usize = 200;
/// Stands for each label of what is counted past those limits.
const OTHER: &str = "(other)";

/// By graph and node.
pub static ATTEMPTS: Counter<2, Attempts> = Counter::new();
/// Failed attempts, by graph, node, kind and what followed.
pub static FAILURES: Counter<4, u64> = Counter::new();
/// Requests that no grant covered, by graph and node.
pub static DENIALS: Counter<2, u64> = Counter::new();
/// By graph and model.
pub static TOKENS: Counter<2, Usage> = Counter::new();

#[derive(Clone, Copy, Default)]
pub struct Attempts {
    pub count: u64,
    pub time: Duration,
}

/// A total for each set of `N` labels. Adding to one that exists allocates nothing.
pub struct Counter<const N: usize, T>(LazyLock<Mutex<Totals<N, T>>>);

type Totals<const N: usize, T> = IndexMap<[String; N], T, foldhash::fast::RandomState>;

/// Finds the labels that have the same text.
struct Borrowed<'a, const N: usize>([&'a str; N]);

impl<const N: usize, T: Copy + Default> Counter<N, T> {
    const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn update(&self, labels: [&str; N], change: impl FnOnce(&mut T)) {
        let labels = labels.map(|label| if label.len() > MAX_LABEL_BYTES { OTHER } else { label });
        let mut totals = self.0.lock();
        if let Some(total) = totals.get_mut(&Borrowed(labels)) {
            return change(total);
        }
        let labels = if totals.len() < MAX_SERIES { labels } else { [OTHER; N] };
        change(totals.entry(labels.map(str::to_owned)).or_default());
    }

    pub fn totals(&self) -> Vec<([String; N], T)> {
        self.0.lock().iter().map(|(labels, total)| (labels.clone(), *total)).collect()
    }
}

impl<const N: usize> Hash for Borrowed<'_, N> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl<const N: usize> Equivalent<[String; N]> for Borrowed<'_, N> {
    fn equivalent(&self, labels: &[String; N]) -> bool {
        *labels == self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_bounded_and_nothing_is_lost() {
        let counter = Counter::<2, u64>::new();
        counter.update(["graph", &"x".repeat(MAX_LABEL_BYTES + 1)], |total| *total += 1);
        for round in 0..6 * MAX_SERIES {
            counter.update(["graph", &(round % (3 * MAX_SERIES)).to_string()], |total| *total += 1);
        }
        let totals = counter.totals();
        assert_eq!(totals.len(), MAX_SERIES + 1);
        assert_eq!(totals[0], (["graph", OTHER].map(str::to_owned), 1));
        assert!(totals[1..MAX_SERIES].iter().all(|(_, total)| *total == 2));
        assert_eq!(totals.iter().map(|(_, total)| total).sum::<u64>(), 6 * MAX_SERIES as u64 + 1);
    }
}
