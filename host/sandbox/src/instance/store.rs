//! One instance of a plugin, which is called at most once.

use wasmtime::component::{self, ComponentExportIndex, ComponentNamedList, Lift, Lower};
use wasmtime::{Store, UpdateDeadline};

use super::guest::Guest;
use super::linked::LinkedPlugin;
use crate::limits;
use crate::task::Abort;

pub struct Instance {
    store: Store<Guest>,
    handle: component::Instance,
    /// Whether it started without calling the host. Its start is then deterministic, so it can be made in advance.
    pub is_self_contained: bool,
}

/// A store for one instance of `linked`.
pub fn new_store(linked: &LinkedPlugin, guest: Guest) -> Store<Guest> {
    let mut store = Store::new(linked.pre.engine(), guest);
    store.limiter_async(|guest| &mut guest.memory);
    store.set_hostcall_fuel(limits::TRANSFER_BYTES);
    store.set_max_component_handles(limits::HANDLES);
    store.set_epoch_deadline(1);
    // Tokio's own yield also lets it poll its timers and sockets.
    store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
    store
}

impl Instance {
    pub async fn new(linked: &LinkedPlugin, guest: Guest) -> Result<Self, Abort> {
        let mut store = new_store(linked, guest);
        let handle = linked.pre.instantiate_async(&mut store).await?;
        Ok(Self { is_self_contained: !store.data().has_called_host(), store, handle })
    }

    /// Sets the most that one call may copy out of the guest.
    pub fn with_transfer_limit(mut self, bytes: usize) -> Self {
        self.store.set_hostcall_fuel(bytes);
        self
    }

    /// Gives a spare to its task, which is charged as if it had made the instance itself.
    pub async fn adopt(mut self, guest: Guest) -> Result<Self, Abort> {
        let bytes = self.replace_guest(guest).memory.bytes();
        self.store.data_mut().memory.grow(bytes).await?;
        self.store.set_epoch_deadline(1);
        Ok(self)
    }

    pub fn replace_guest(&mut self, guest: Guest) -> Guest {
        std::mem::replace(self.store.data_mut(), guest)
    }

    pub async fn call<Params, Results>(
        &mut self,
        export: &ComponentExportIndex,
        params: Params,
    ) -> Result<Results, Abort>
    where
        Params: ComponentNamedList + Lower + Send + Sync,
        Results: ComponentNamedList + Lift + Send + Sync + 'static,
    {
        let function = self.handle.get_typed_func::<Params, Results>(&mut self.store, export)?;
        let returned = function.call_async(&mut self.store, params).await;
        // When a GC heap may not grow, wasmtime traps without saying why.
        self.store.data().memory.check()?;
        Ok(returned?)
    }
}
