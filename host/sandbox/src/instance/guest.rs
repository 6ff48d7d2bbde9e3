//! The data that a Wasmtime store holds for its instance.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use indexmap::IndexMap;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::WasiCtx;
use wasmtime_wasi_http::WasiHttpCtx;

use super::files::FileTree;
use super::memory::MemoryLimiter;
use super::outgoing::RequestSender;
use super::ticker::ticks;
use crate::capability::{CallHandle, Capabilities};
use crate::resources::{HostBytes, MemoryBound};
use crate::task::RunningTask;
use crate::{cpu, limits};

pub struct Guest {
    pub(super) task: TrackedTask,
    pub(super) capabilities: Capabilities,
    pub(super) memory: MemoryLimiter,
    /// Calls that `wait` has not yet reported, by the number that the guest knows them by.
    pub(super) unreported_calls: IndexMap<u32, CallHandle>,
    pub(super) next_call: u32,
    /// How many `goto` and `send` choices the guest has made, and their size.
    pub(super) choices: usize,
    pub(super) choice_bytes: usize,
    pub(super) choice_charge: HostBytes,
    /// Made when the guest first needs it. Most guests never do.
    wasi: Option<Box<WasiState>>,
}

pub(super) struct WasiState {
    pub table: ResourceTable,
    pub ctx: Option<WasiCtx>,
    pub http: Option<(WasiHttpCtx, RequestSender)>,
    pub files: Option<FileTree>,
}

/// The guest's reference to its task. Every host function dereferences it, so it knows whether any was called.
///
/// That is also where a guest gives way if it makes one host call after another, and so never reaches a point to yield.
pub(super) struct TrackedTask {
    task: Arc<RunningTask>,
    was_used: Cell<bool>,
    last_tick: Cell<u32>,
}

impl Guest {
    /// A node's guest. Its memory, apart from the first `shared_bytes`, is charged to its tenant.
    pub fn new(task: &Arc<RunningTask>, capabilities: Capabilities, shared_bytes: usize) -> Self {
        Self::with_memory(task, capabilities, MemoryLimiter::new(task.clone(), shared_bytes))
    }

    /// A reducer's guest. It has no capabilities, and its memory counts for the tenant whose slice this is.
    pub fn reducing(task: &Arc<RunningTask>, bound: Arc<MemoryBound>, shared_bytes: usize) -> Self {
        let memory = MemoryLimiter::new(task.clone(), shared_bytes).without_waiting(bound, cpu::current_tenant());
        Self::with_memory(task, Capabilities::default(), memory)
    }

    /// A guest for code that runs outside any task. It has no capabilities, and its memory is not charged.
    pub fn uncharged(task: &Arc<RunningTask>) -> Self {
        Self::with_memory(task, Capabilities::default(), MemoryLimiter::new(task.clone(), 0))
    }

    fn with_memory(task: &Arc<RunningTask>, capabilities: Capabilities, memory: MemoryLimiter) -> Self {
        Self {
            task: TrackedTask { task: task.clone(), was_used: Cell::new(false), last_tick: Cell::new(ticks()) },
            capabilities,
            memory,
            unreported_calls: IndexMap::new(),
            next_call: 0,
            choices: 0,
            choice_bytes: 0,
            choice_charge: HostBytes::default(),
            wasi: None,
        }
    }

    pub(super) fn has_called_host(&self) -> bool {
        self.task.was_used.get()
    }

    pub(super) fn wasi(&mut self) -> &mut WasiState {
        // Wasmtime's accessors cannot fail. So a guest that is past its cpu limit loses its handles
        // here, and traps when it next uses one.
        if self.task.cpu.lock().host_call().is_err() {
            self.wasi = None;
        }
        self.wasi.get_or_insert_with(|| {
            let mut table = ResourceTable::new();
            table.set_max_capacity(limits::HANDLES);
            Box::new(WasiState { table, ctx: None, http: None, files: None })
        })
    }
}

impl Deref for TrackedTask {
    type Target = Arc<RunningTask>;

    fn deref(&self) -> &Arc<RunningTask> {
        self.was_used.set(true);
        let tick = ticks();
        if self.last_tick.replace(tick) != tick {
            cpu::pace();
        }
        &self.task
    }
}
