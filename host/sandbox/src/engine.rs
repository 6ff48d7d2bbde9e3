//! How wasmtime is set up.
//!
//! A fresh instance is cheap because little is mapped or unmapped for it: it takes a pooled slot that
//! last held the same plugin, and only the pages that were written are reset afterwards.

use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::limits::{self, MIB};
use crate::pool::{RESERVED_SLOTS, TABLES_PER_SLOT};

const MEMORIES_PER_COMPONENT: u32 = 8;
const CORE_INSTANCES_PER_COMPONENT: u32 = 256;
/// Few guests have one, and each takes up a memory of the pool.
const GC_HEAPS: u32 = 128;

/// An engine that only compiles, to code that [`for_running`] accepts.
pub fn for_compiling() -> wasmtime::Result<Engine> {
    Engine::new(&config())
}

pub fn for_running(task_slots: u32) -> wasmtime::Result<Engine> {
    let slots = task_slots + RESERVED_SLOTS;
    // Without a scan for written pages, all that is kept resident must be overwritten after each task.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 16 * MIB } else { MIB / 8 };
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
    Engine::new(config().allocation_strategy(pool))
}

fn config() -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(limits::STACK_BYTES)
        .async_stack_size(limits::STACK_BYTES + MIB)
        // Guests report their own errors in their own terms, so code carries nothing for backtraces.
        .wasm_backtrace_max_frames(None)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .generate_address_map(false)
        .native_unwind_info(false)
        // An interpreter's heap is sparse, and would otherwise be copied in rather than mapped.
        .memory_guaranteed_dense_image_size(limits::COMPONENT_BYTES as u64);
    config
}
