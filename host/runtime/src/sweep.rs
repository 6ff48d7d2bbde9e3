//! Applying retention in the background: expiring threads, pruning them, and deleting what nothing uses.
//!
//! A thread is changed under its lease, so a sweep and a run never overlap, and several servers may sweep one store.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::StreamExt as _;

use osier_graph::{Expiry, Failure, FailureKind, Ttl};
use osier_store::{CatalogOp, IdleThreads, Reader, Store, Thread, now_ms};

use crate::Runtime;
use crate::blocking::off_worker;
use crate::thread::{expire_thread, prune_thread};

/// A thread is pruned only once it has been left alone for this long, since an edit that comes meanwhile finds it busy.
const QUIET_MS: i64 = 5_000;
/// Each sweep looks again at this much of the time that the last one covered, since a commit may be seen late.
const OVERLAP_MS: i64 = 60_000;
/// After a sweep of all threads, the next is put off by this many times as long as that one took.
const FULL_SWEEP_PAUSE_FACTOR: u32 = 100;
const MAX_FULL_SWEEP_PAUSE: Duration = Duration::from_secs(3_600);

/// How many threads are changed at a time.
const MAX_AT_ONCE: usize = 16;

/// Sweeps one store. It remembers how far it has come, so a sweep costs what has become due since the last.
///
/// Now and then it starts over. That finds the threads that it had to pass by and that have not changed since: one
/// whose cron was deleted, whose run was rolled back, or that the store failed to change.
pub struct Sweeper {
    store: Store,
    /// For each graph and rule, the latest `updated` that it has covered.
    covered: HashMap<(String, Rule), i64>,
    start_over_at: Instant,
}

/// What one sweep did.
#[derive(Debug, Default, PartialEq)]
pub struct Swept {
    pub threads: usize,
    pub checkpoints: usize,
    /// One for each thread that could not be swept.
    pub failures: Vec<Failure>,
}

/// What is done to a thread that has not changed for `idle_ms`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Rule {
    idle_ms: i64,
    /// How many checkpoints stay. With `None` the thread is deleted.
    keep: Option<usize>,
    /// Whether a thread's own TTL takes its place.
    is_ttl: bool,
}

impl From<Ttl> for Rule {
    fn from(ttl: Ttl) -> Self {
        Self { idle_ms: ttl.milliseconds(), keep: (ttl.expiry == Expiry::KeepLatest).then_some(1), is_ttl: true }
    }
}

impl Sweeper {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, covered: HashMap::new(), start_over_at: Instant::now() }
    }

    /// Applies the `retention` of each of `graphs`, and the TTLs of their threads.
    pub async fn sweep(&mut self, graphs: &[Runtime]) -> Result<Swept, Failure> {
        let mut swept = Swept::default();
        let mut covered = HashMap::new();
        let started = Instant::now();
        let is_full = started >= self.start_over_at;
        if is_full {
            self.covered.clear();
        }
        for runtime in graphs {
            let retention = runtime.graph().retention;
            let pruning =
                retention.checkpoints.map(|keep| Rule { idle_ms: QUIET_MS, keep: Some(keep.get()), is_ttl: false });
            for rule in retention.ttl.map(Rule::from).into_iter().chain(pruning) {
                let key = (runtime.graph().name.clone(), rule);
                let until = now_ms() - rule.idle_ms;
                let from = self.covered.get(&key).map_or(i64::MIN, |covered| until.min(*covered) - OVERLAP_MS);
                self.apply_to_graph(runtime, rule, from, until, &mut swept).await?;
                covered.insert(key, until);
            }
        }
        if is_full {
            let pause = (started.elapsed() * FULL_SWEEP_PAUSE_FACTOR).min(MAX_FULL_SWEEP_PAUSE);
            self.start_over_at = Instant::now() + pause;
        }
        self.apply_own_ttls(graphs, &mut swept).await?;
        self.store.sweep().await?;
        self.covered = covered;
        Ok(swept)
    }

    async fn apply_to_graph(
        &self,
        runtime: &Runtime,
        rule: Rule,
        from: i64,
        until: i64,
        swept: &mut Swept,
    ) -> Result<(), Failure> {
        let mut after = None;
        loop {
            let graph = runtime.graph().name.clone();
            let page = self.read(move |reader| {
                reader.idle_threads(&IdleThreads {
                    graph: &graph,
                    updated: from..=until,
                    after: after.as_ref(),
                    with_own_ttl: !rule.is_ttl,
                    longer_than: rule.keep,
                })
            });
            let mut page = page.await?;
            if page.is_empty() {
                return Ok(());
            }
            self.apply_to_all(page.iter().map(|thread| (thread, Some(runtime), rule)), swept).await;
            after = page.pop();
        }
    }

    /// A run does not write its thread's TTL. So one that is due is looked at, and put off if the thread has changed.
    async fn apply_own_ttls(&self, graphs: &[Runtime], swept: &mut Swept) -> Result<(), Failure> {
        let now = now_ms();
        let mut after = String::new();
        loop {
            let page = self.read(move |reader| {
                let with_threads = |(name, ttl): (String, Ttl)| Ok((reader.listings(&name)?, name, ttl));
                reader.due_ttls(now, &after)?.into_iter().map(with_threads).collect::<Result<Vec<_>, Failure>>()
            });
            let page = page.await?;
            let Some((_, last, _)) = page.last() else { return Ok(()) };
            after = last.clone();

            let mut expired = Vec::new();
            let mut put_off = Vec::new();
            for (listings, name, ttl) in &page {
                let mut due = ttl.deadline(listings.iter().map(|listing| listing.thread.updated).max().unwrap_or(now));
                if due <= now {
                    for thread in listings.iter().map(|listing| &listing.thread) {
                        let runtime = graphs.iter().find(|runtime| runtime.graph().name == thread.graph);
                        expired.push((thread, runtime, Rule::from(*ttl)));
                    }
                    // This holds only if the thread outlives its expiry, as it does while it has a run.
                    due = if ttl.expiry == Expiry::Delete {
                        now + QUIET_MS
                    } else {
                        ttl.deadline(now).max(now + QUIET_MS)
                    };
                }
                put_off.push(CatalogOp::PutOffTtl { name: name.clone(), ttl: *ttl, due }.into());
            }
            self.apply_to_all(expired, swept).await;
            self.store.commit(put_off).await?;
        }
    }

    /// They are changed together, so that they share commits.
    async fn apply_to_all<'a>(
        &self,
        threads: impl IntoIterator<Item = (&'a Thread, Option<&'a Runtime>, Rule)>,
        swept: &mut Swept,
    ) {
        let changes: Vec<_> =
            threads.into_iter().map(|(thread, runtime, rule)| self.apply(thread, runtime, rule)).collect();
        let mut changes = futures::stream::iter(changes).buffer_unordered(MAX_AT_ONCE);
        while let Some(outcome) = changes.next().await {
            match outcome {
                Ok(Change::Deleted) => swept.threads += 1,
                Ok(Change::Pruned(checkpoints)) => swept.checkpoints += checkpoints,
                Ok(Change::None) | Err(Failure { kind: FailureKind::Busy, .. }) => {}
                Err(failure) => swept.failures.push(failure),
            }
        }
    }

    /// Pruning needs the thread's graph.
    async fn apply(&self, thread: &Thread, runtime: Option<&Runtime>, rule: Rule) -> Result<Change, Failure> {
        let Some(keep) = rule.keep else {
            return Ok(if expire_thread(&self.store, thread).await? { Change::Deleted } else { Change::None });
        };
        match runtime {
            Some(runtime) if !self.store.read(|reader| reader.has_open_run(&thread.name))? => {
                prune_thread(&runtime.threads_view(), thread.name.clone(), keep).await.map(Change::Pruned)
            }
            _ => Ok(Change::None),
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Reader) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let store = self.store.clone();
        off_worker(move || store.read(query)).await
    }
}

enum Change {
    None,
    Deleted,
    /// This many checkpoints were dropped.
    Pruned(usize),
}
