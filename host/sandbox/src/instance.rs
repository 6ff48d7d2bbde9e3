//! One instance of a plugin, which is called at most once.

use wasmtime::component::{self, ComponentExportIndex, ComponentNamedList, Lift, Lower};
use wasmtime::{Store, UpdateDeadline};

use crate::guest::Guest;
use crate::limits;
use crate::plugin::Linked;
use crate::stop::Stop;

pub struct Instance {
    store: Store<Guest>,
    handle: component::Instance,
    /// Whether it started without calling the host. If one instance of a plugin does, all do, and all start the same.
    pub is_self_contained: bool,
}

/// A store for one instance of `linked`.
pub fn store(linked: &Linked, guest: Guest) -> Store<Guest> {
    let mut store = Store::new(linked.pre.engine(), guest);
    store.limiter_async(|guest| &mut guest.footprint);
    store.set_hostcall_fuel(limits::TRANSFER_BYTES);
    store.set_max_component_handles(limits::HANDLES);
    store.set_epoch_deadline(1);
    // Tokio's own yield also lets it poll its timers and sockets.
    store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
    store
}

impl Instance {
    pub async fn new(linked: &Linked, guest: Guest) -> Result<Self, Stop> {
        let mut store = store(linked, guest);
        let handle = linked.pre.instantiate_async(&mut store).await?;
        Ok(Self { is_self_contained: !store.data().session.was_used(), store, handle })
    }

    /// Sets the most that one call may copy out of the guest.
    pub fn transferring(mut self, bytes: usize) -> Self {
        self.store.set_hostcall_fuel(bytes);
        self
    }

    /// Gives a spare to its task, which is charged as if it had made the instance itself.
    pub async fn adopt(mut self, guest: Guest) -> Result<Self, Stop> {
        let bytes = self.replace_guest(guest).footprint.bytes();
        self.store.data_mut().footprint.grow(bytes).await?;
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
    ) -> Result<Results, Stop>
    where
        Params: ComponentNamedList + Lower + Send + Sync,
        Results: ComponentNamedList + Lift + Send + Sync + 'static,
    {
        let function = self.handle.get_typed_func::<Params, Results>(&mut self.store, export)?;
        let returned = function.call_async(&mut self.store, params).await;
        // When a GC heap may not grow, wasmtime traps without saying why.
        self.store.data().footprint.check()?;
        Ok(returned?)
    }
}
