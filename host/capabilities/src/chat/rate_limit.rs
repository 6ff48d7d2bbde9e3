//! A model's `rate_limit`, which all runs of all graphs in the process share.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use osier_graph::RateLimit;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// When the latest requests began, oldest first. The lock is fair, so requests begin in the order in which they came.
type Window = Arc<Mutex<VecDeque<Instant>>>;

static WINDOWS: LazyLock<parking_lot::Mutex<HashMap<(String, RateLimit), Window>>> = LazyLock::new(Default::default);

/// Waits until a request to the endpoint with this id is within `limit`, and counts it.
pub async fn wait(endpoint_id: &str, limit: RateLimit) {
    let window = WINDOWS.lock().entry((endpoint_id.to_owned(), limit)).or_default().clone();
    let mut starts = window.lock().await;
    if starts.len() >= limit.requests.get() as usize {
        sleep_until(starts[0] + limit.per).await;
    }
    let now = Instant::now();
    while starts.front().is_some_and(|start| *start + limit.per <= now) {
        starts.pop_front();
    }
    starts.push_back(now);
}
