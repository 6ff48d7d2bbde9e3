//! How wasmtime is set up.
//!
//! A fresh instance is cheap because little is mapped or unmapped for it: it takes a pooled slot that
//! last held the same plugin, and only the pages that were written are reset afterwards.

use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::limits::{self, MIB};

/// Slots for loading plugins, which must not wait behind tasks.
pub const LOADING_SLOTS: u32 = 16;
/// Slots for reducers, which run synchronously and cannot wait at all.
const REDUCER_SLOTS: u32 = 80;
/// Slots for spare instances, and for used ones that are about to be replaced by spares.
pub const SPARE_SLOTS: u32 = 8;
/// A slot has room for one memory and this many tables.
pub const TABLES_PER_SLOT: u32 = 3;

const MEMORIES_PER_COMPONENT: u32 = 8;
const CORE_INSTANCES_PER_COMPONENT: u32 = 256;
/// Few guests have one, and each takes up a memory of the pool.
const GC_HEAPS: u32 = 128;

pub fn is_core_module(wasm: &[u8]) -> bool {
    wasm.starts_with(b"\0asm\x01\0\0\0")
}

/// Compiles a component or a core module to code that an engine from [`for_running`] accepts.
///
/// It has no limits of its own, so only a worker process calls it.
pub fn precompile(wasm: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let engine = Engine::new(&config())?;
    if is_core_module(wasm) { engine.precompile_module(wasm) } else { engine.precompile_component(wasm) }
}

/// Slots that are not in use keep about `idle_bytes` resident at most, so that the next instance there starts sooner.
pub fn for_running(task_slots: u32, idle_bytes: usize) -> wasmtime::Result<Engine> {
    let slots = task_slots + LOADING_SLOTS + REDUCER_SLOTS + SPARE_SLOTS;
    // Without a scan for written pages, all that is kept resident must be overwritten after each task.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 16 * MIB } else { MIB / 8 };
    let resident = resident.min(idle_bytes / slots as usize);
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        .total_memories(slots + GC_HEAPS)
        .total_gc_heaps(GC_HEAPS)
        .total_tables(slots * TABLES_PER_SLOT)
        .total_core_instances(slots * CORE_INSTANCES_PER_COMPONENT)
        .max_core_instances_per_component(CORE_INSTANCES_PER_COMPONENT)
        .max_memories_per_component(MEMORIES_PER_COMPONENT)
        .max_memories_per_module(MEMORIES_PER_COMPONENT)
        .max_tables_per_component(MEMORIES_PER_COMPONENT * TABLES_PER_SLOT)
        .max_tables_per_module(MEMORIES_PER_COMPONENT)
        .max_core_instance_size(4 * MIB)
        .max_component_instance_size(8 * MIB)
        .table_elements(limits::TABLE_ELEMENTS)
        .linear_memory_keep_resident(resident)
        .table_keep_resident(resident)
        .pagemap_scan(Enabled::Auto);
    // Zeroing is the only way to have a stack's pages given back.
    Engine::new(config().async_stack_zeroing(idle_bytes == 0).allocation_strategy(pool))
}

fn config() -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(limits::STACK_BYTES)
        .async_stack_size(limits::STACK_BYTES + MIB)
        // Each SDK reports its own stack traces, so compiled code needs no backtrace data.
        .wasm_backtrace_max_frames(None)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .generate_address_map(false)
        .native_unwind_info(false)
        // An interpreter's heap is sparse, and would otherwise be copied in rather than mapped.
        .memory_guaranteed_dense_image_size(limits::COMPONENT_BYTES as u64);
    config
}
