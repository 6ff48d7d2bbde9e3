//! Turns at sending, so that a slow receiver holds up only the webhooks that are for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_SENDING_PER_RECEIVER: usize = 8;
/// With wildcards, a user may name any number of receivers.
const MAX_SENDING_PER_TENANT: usize = 128;
/// How many of a receiver's webhooks wait in memory. The rest wait in the store.
const MAX_WAITING: usize = 1_000;

/// A graph, and a user of it.
pub type Tenant = (String, Option<String>);

#[derive(Clone, Default)]
pub struct Lanes(Arc<Mutex<HashMap<Tenant, TenantLanes>>>);

struct TenantLanes {
    slots: Arc<Semaphore>,
    by_origin: HashMap<String, Lane>,
}

struct Lane {
    slots: Arc<Semaphore>,
    /// The runs whose webhooks are waiting or being sent.
    runs: HashSet<String>,
}

/// A webhook's place in its lane, which it leaves when this is dropped.
pub struct Place {
    lanes: Lanes,
    tenant: Tenant,
    origin: String,
    run: String,
    slots: [Arc<Semaphore>; 2],
}

impl Lanes {
    /// `None` if the lane is full, or has this run's webhook already.
    pub fn join(&self, tenant: Tenant, origin: String, run: String) -> Option<Place> {
        let slots = |count| Arc::new(Semaphore::new(count));
        let mut tenants = self.0.lock();
        let lanes = tenants
            .entry(tenant.clone())
            .or_insert_with(|| TenantLanes { slots: slots(MAX_SENDING_PER_TENANT), by_origin: HashMap::new() });
        let lane = lanes
            .by_origin
            .entry(origin.clone())
            .or_insert_with(|| Lane { slots: slots(MAX_SENDING_PER_RECEIVER), runs: HashSet::new() });
        if lane.runs.len() >= MAX_WAITING || !lane.runs.insert(run.clone()) {
            return None;
        }
        Some(Place { lanes: self.clone(), tenant, origin, run, slots: [lane.slots.clone(), lanes.slots.clone()] })
    }
}

impl Place {
    /// The turn lasts until what this returns is dropped.
    pub async fn turn(&self) -> Vec<OwnedSemaphorePermit> {
        let mut permits = Vec::new();
        for slots in &self.slots {
            permits.push(slots.clone().acquire_owned().await.expect("the semaphore is never closed"));
        }
        permits
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut tenants = self.lanes.0.lock();
        let Some(lanes) = tenants.get_mut(&self.tenant) else { return };
        let Some(lane) = lanes.by_origin.get_mut(&self.origin) else { return };
        lane.runs.remove(&self.run);
        if lane.runs.is_empty() {
            lanes.by_origin.remove(&self.origin);
        }
        if lanes.by_origin.is_empty() {
            tenants.remove(&self.tenant);
        }
    }
}
