//! Serves a task's first allocations from memory that the instance starts with.
//!
//! The standard allocator begins by growing memory. That costs the host two system calls, a large part
//! of all that a small task costs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;

const ARENA_BYTES: usize = 128 << 10;

#[global_allocator]
static ALLOCATOR: Arena = Arena { used: Cell::new(0), bytes: UnsafeCell::new([MaybeUninit::uninit(); ARENA_BYTES]) };

/// Hands out its bytes in order, and takes back only the latest block. What does not fit goes to [`System`].
#[repr(C)]
struct Arena {
    used: Cell<usize>,
    bytes: UnsafeCell<[MaybeUninit<u8>; ARENA_BYTES]>,
}

// SAFETY: this module is built only for WebAssembly without atomics, which has one thread.
unsafe impl Sync for Arena {}

impl Arena {
    fn base(&self) -> *mut u8 {
        self.bytes.get().cast()
    }

    fn offset_of(&self, block: *mut u8) -> Option<usize> {
        block.addr().checked_sub(self.base().addr()).filter(|offset| *offset < ARENA_BYTES)
    }

    /// Moves the end of what is used to `size` bytes past `offset`, if there is room.
    fn extend(&self, offset: usize, size: usize) -> bool {
        match offset.checked_add(size) {
            Some(end) if end <= ARENA_BYTES => {
                self.used.set(end);
                true
            }
            _ => false,
        }
    }
}

// SAFETY: each block is aligned and lies between the old and the new `used`, so no two overlap. A block
// goes back to `System` exactly if it is not in the arena.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let offset = (self.base().addr() + self.used.get()).next_multiple_of(layout.align()) - self.base().addr();
        if self.extend(offset, layout.size()) {
            return self.base().wrapping_add(offset);
        }
        // SAFETY: the caller's promises are passed on unchanged.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.offset_of(block) {
            Some(offset) if offset + layout.size() == self.used.get() => self.used.set(offset),
            Some(_) => {}
            // SAFETY: the block came from `System`, with this layout.
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match self.offset_of(block) {
            Some(offset) if offset + layout.size() == self.used.get() && self.extend(offset, size) => block,
            // SAFETY: the caller promises that `size` makes a valid layout, and a new block overlaps no other.
            Some(_) => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
                moved
            },
            // SAFETY: the block came from `System`, with this layout.
            None => unsafe { System.realloc(block, layout, size) },
        }
    }
}
