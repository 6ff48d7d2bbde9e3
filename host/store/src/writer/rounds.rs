//! How much of what is queued goes into the next commit.
//!
//! A write waits for the commit under way and then for its own. So each graph gets a bounded part of a commit, which
//! its users share equally, and the rest of a flood waits for later ones. Leases on no thread are never held back.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Batch;

/// A graph's part of a commit, by [`Batch::cost`].
const SHARED_QUOTA: u64 = 128 << 10;
/// The same while the store has one tenant, since larger commits sync the disk less often.
const LONE_QUOTA: u64 = 4 << 20;
/// For how long the store counts as shared after two tenants have written.
const SHARED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Rounds {
    /// The graph and user that wrote last.
    last_tenant: Option<(String, Option<String>)>,
    shared_until: Option<Instant>,
}

#[derive(Default)]
struct GraphPart<'a> {
    users: HashSet<Option<&'a str>>,
    taken: u64,
    taken_by_user: HashMap<Option<&'a str>, u64>,
}

impl Rounds {
    /// Takes the next commit's batches out of `queued`. What is left of one that was split goes to the back.
    pub fn take(&mut self, queued: &mut Vec<Batch>) -> Vec<Batch> {
        let quota = if self.is_shared(queued) { SHARED_QUOTA } else { LONE_QUOTA };
        if queued.iter().map(Batch::cost).sum::<u64>() <= quota {
            return std::mem::take(queued);
        }
        let allowances = allowances(queued, quota);
        let (mut taken, mut split) = (Vec::new(), Vec::new());
        for (mut batch, allowance) in std::mem::take(queued).into_iter().zip(allowances) {
            if allowance == 0 {
                queued.push(batch);
            } else if let Some(front) = batch.split_off_front(allowance) {
                taken.push(front);
                split.push(batch);
            } else {
                taken.push(batch);
            }
        }
        queued.append(&mut split);
        taken
    }

    fn is_shared(&mut self, queued: &[Batch]) -> bool {
        let now = Instant::now();
        for (graph, user) in queued.iter().filter_map(Batch::tenant) {
            match &self.last_tenant {
                Some(last) if (last.0.as_str(), last.1.as_deref()) == (graph, user) => continue,
                Some(_) => self.shared_until = Some(now + SHARED_FOR),
                None => {}
            }
            self.last_tenant = Some((graph.to_owned(), user.map(str::to_owned)));
        }
        self.shared_until.is_some_and(|until| now < until)
    }
}

/// How much of each batch may be committed now.
fn allowances(queued: &[Batch], quota: u64) -> Vec<u64> {
    let mut graphs: HashMap<&str, GraphPart<'_>> = HashMap::default();
    for (graph, user) in queued.iter().filter_map(Batch::tenant) {
        graphs.entry(graph).or_default().users.insert(user);
    }
    let allowance = |batch| {
        let Some((graph, user)) = Batch::tenant(batch) else { return u64::MAX };
        let part = graphs.entry(graph).or_default();
        let user_quota = quota.div_ceil(part.users.len() as u64);
        let taken_by_user = part.taken_by_user.entry(user).or_default();
        let allowance = user_quota.saturating_sub(*taken_by_user).min(quota.saturating_sub(part.taken));
        // A write that is larger than its user's part must not use up the others'.
        let counted = allowance.min(batch.cost());
        *taken_by_user += counted;
        part.taken += counted;
        allowance
    };
    queued.iter().map(allowance).collect()
}
