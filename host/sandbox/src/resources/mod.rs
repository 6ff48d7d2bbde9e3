//! What all tasks share and can run short of: memory, descriptors, and the queue in which they wait for either.

mod container;
mod descriptors;
mod memory;
mod pool;

pub use descriptors::descriptors;
pub use memory::{HostBytes, MemoryBound, MemoryPressure, Overdraft};
pub use pool::{Permit, Pool};
