//! Bounding how often the same warning is logged.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);
/// Past this many kinds of warning, the new ones share one allowance.
const MAX_KEYS: usize = 4_096;

/// Lets [`BURST`] entries of each key through at once, and then one in each [`INTERVAL`].
pub struct RateLimit<K>(HashMap<Option<K>, Allowance>);

struct Allowance {
    /// When the whole burst is available again.
    full_at: Instant,
    suppressed: u64,
}

impl<K: Eq + Hash> RateLimit<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// `None` if the entry must be left out, and otherwise how many were since the last that was not.
    pub fn admit(&mut self, key: K, now: Instant) -> Option<u64> {
        let mut key = Some(key);
        if self.0.len() >= MAX_KEYS && !self.0.contains_key(&key) {
            key = None;
        }
        let allowance = self.0.entry(key).or_insert(Allowance { full_at: now, suppressed: 0 });
        let full_at = allowance.full_at.max(now) + INTERVAL;
        if full_at > now + INTERVAL * BURST {
            allowance.suppressed += 1;
            return None;
        }
        allowance.full_at = full_at;
        Some(std::mem::take(&mut allowance.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_counted_and_hides_nothing_else() {
        let (mut limit, start) = (RateLimit::new(), Instant::now());
        let admitted = Vec::from_iter((0..=5_000).filter_map(|ms| limit.admit("a", start + Duration::from_millis(ms))));
        assert_eq!(admitted.len(), BURST as usize + 5);
        assert_eq!(admitted.iter().map(|suppressed| suppressed + 1).sum::<u64>(), 5_001);
        assert_eq!(limit.admit("b", start + INTERVAL * 5), Some(0));
    }
}
