//! Instances: linking a component, giving it memory and a slot, polling it, and serving its imports.

mod files;
mod guest;
mod imports;
mod linked;
mod memory;
mod outgoing;
mod poller;
mod shortage;
mod slots;
mod spares;
mod store;
mod ticker;

pub use guest::Guest;
pub use imports::linker;
pub use linked::{GuestResult, InstanceNeeds, LinkedPlugin, invalid_plugin};
pub use poller::TaskPoller;
pub use shortage::{InstanceEnd, Shortage};
pub use slots::InstanceSlots;
pub use spares::Spares;
pub use store::{Instance, new_store};
pub use ticker::Ticker;
