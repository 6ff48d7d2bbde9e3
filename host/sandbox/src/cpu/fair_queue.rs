//! Decides who has the next turn: the graph that has used the least time, and within it the user who has.
//!
//! It knows no clock or thread. Its caller says what each turn cost.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use osier_graph::{Name, Tenant};

use super::SLICE;

/// How far ahead of those who kept waiting a newcomer starts. A few short slices in a row thus all go first.
const HEAD_START: Duration = SLICE;
/// Past this many members with nothing queued, their debts are forgotten.
const MAX_IDLE_MEMBERS: usize = 1024;

/// A user's time is shared once more, so that the user's own long work does not hold up their short work.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Lane {
    /// A future that has been waiting for something else, or is new.
    Woken,
    /// A future that has only yielded.
    Yielded,
    /// A thread that is blocked in the middle of a slice.
    Parked,
}

type Lanes<T> = Level<Lane, VecDeque<T>>;

pub struct FairQueue<T> {
    graphs: Level<Name, Level<Option<Name>, Lanes<T>>>,
    len: usize,
}

/// Members that have equal shares, each with a queue `Q`.
struct Level<K, Q> {
    members: BTreeMap<K, Member<Q>>,
    /// The members with something queued, by the time that they have used.
    waiting: BTreeSet<(Duration, K)>,
    /// The most that a member had used when it got a turn. Time that a member leaves unused is not saved up past this.
    floor: Duration,
}

#[derive(Default)]
struct Member<Q> {
    used: Duration,
    queue: Q,
}

trait Queue: Default {
    fn is_empty(&self) -> bool;
}

impl<T> FairQueue<T> {
    pub fn new() -> Self {
        Self { graphs: Level::default(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many graphs have something queued.
    pub fn graphs(&self) -> usize {
        self.graphs.waiting.len()
    }

    pub fn push(&mut self, tenant: &Tenant, lane: Lane, item: T) {
        self.len += 1;
        self.update(tenant, lane, Duration::ZERO, |items| items.push_back(item));
    }

    /// Counts time that the tenant has used.
    pub fn charge(&mut self, tenant: &Tenant, lane: Lane, cost: Duration) {
        self.update(tenant, lane, cost, |_| {});
    }

    /// Takes the next item, passing over each lane whose first item may not start.
    pub fn pop(&mut self, may_start: impl Fn(&T) -> bool) -> Option<T> {
        let first = |items: &mut VecDeque<T>| items.pop_front_if(|item| may_start(item));
        let item = self.graphs.pop(|users| users.pop(|lanes| lanes.pop(first)))?;
        self.len -= 1;
        Some(item)
    }

    fn update(&mut self, tenant: &Tenant, lane: Lane, cost: Duration, change: impl FnOnce(&mut VecDeque<T>)) {
        self.graphs.update(&tenant.graph, cost, |users| {
            users.update(&tenant.user, cost, |lanes| lanes.update(&lane, cost, change));
        });
    }
}

impl<K: Clone + Ord, Q: Queue> Level<K, Q> {
    fn update(&mut self, key: &K, cost: Duration, change: impl FnOnce(&mut Q)) {
        if self.members.len() > self.waiting.len() + MAX_IDLE_MEMBERS {
            self.members.retain(|_, member| !member.queue.is_empty());
        }
        let member = self.members.entry(key.clone()).or_default();
        if member.queue.is_empty() {
            member.used = member.used.max(self.floor.saturating_sub(HEAD_START));
        } else {
            self.waiting.remove(&(member.used, key.clone()));
        }
        member.used += cost;
        change(&mut member.queue);
        if !member.queue.is_empty() {
            self.waiting.insert((member.used, key.clone()));
        }
    }

    fn pop<T>(&mut self, pop: impl Fn(&mut Q) -> Option<T>) -> Option<T> {
        let (place, item, is_drained) = self.waiting.iter().find_map(|place| {
            let queue = &mut self.members.get_mut(&place.1)?.queue;
            Some((place.clone(), pop(queue)?, queue.is_empty()))
        })?;
        self.floor = self.floor.max(place.0);
        if is_drained {
            self.waiting.remove(&place);
        }
        // Nobody is kept waiting, so nobody is owed anything.
        if self.waiting.is_empty() {
            self.members.clear();
        }
        Some(item)
    }
}

impl<K, Q> Default for Level<K, Q> {
    fn default() -> Self {
        Self { members: BTreeMap::new(), waiting: BTreeSet::new(), floor: Duration::ZERO }
    }
}

impl<K, Q> Queue for Level<K, Q> {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl<T> Queue for VecDeque<T> {
    fn is_empty(&self) -> bool {
        VecDeque::is_empty(self)
    }
}
