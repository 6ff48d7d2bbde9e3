//! Shares processor time between tenants, and keeps long work off the async workers, which also serve requests.
//!
//! Each future of a run is wrapped by [`share`]. One poll of it is a *slice*, which covers guest code, host calls,
//! reducers, routes and checks alike. Guests yield at each tick, and loops of the host's at [`yield_if_due`].
//!
//! A slice runs *inline*, on the thread that polls the wrapper, while its graph has credit (`credit.rs`) and the
//! future's last slice was short. So a short step costs no switch of threads. Any other slice waits for a *turn* in
//! the pool (`pool.rs`), which has one turn for each core, and gives them out fairly (`fair_queue.rs`).
//!
//! Some code cannot yield: a reducer, or a guest that makes one host call after another. It calls [`pace`], which
//! hands the worker's other tasks to a new thread, and then blocks until the tenant's next turn.

mod credit;
mod fair_queue;
mod pool;
mod shared;
mod slice;
#[cfg(test)]
mod tests;
mod threads;

use std::time::Duration;

pub use pool::{Load, load};
pub use shared::{Shared, share};
pub(crate) use slice::current_tenant;
pub use slice::{move_to_pool, pace, wait, yield_if_due};

/// A slice of this length is long. It is less than a tick, so that a guest that runs from tick to tick has long ones.
const SLICE: Duration = Duration::from_micros(1500);
