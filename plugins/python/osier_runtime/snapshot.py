"""Keeps tasks from writing to the snapshot's pages, each of which the host must restore afterwards.

An interpreter with native packages has large snapshots. It also has a compiler, and so the C helper that does the most.
"""

import gc
import importlib

from . import bundle

HELPER = "_osier_snapshot"

# What `fill_holes` has put in them.
_filling: list[bytes] = []


def fill_holes() -> None:
    """Takes up the free blocks that imports have left all over the heap, so that later objects lie on few pages.

    The allocator reuses free blocks of a size first, so those are gone once it gives a long run of adjacent ones.
    """
    for length in range(480, 1, -8):
        run = previous = 0
        while run < 24:
            _filling.append(block := bytes(length))
            run = run + 1 if 0 < id(block) - previous <= length + 96 else 0
            previous = id(block)


def reserve(size: int) -> None:
    """Grows the heap ahead of need. A script that fits in it has a patch for a snapshot, and not a whole image."""
    bytearray(size)


def freeze() -> None:
    if HELPER in bundle.EXTENSIONS:
        helper = importlib.import_module(HELPER)
        gc.collect()
        helper.immortalize(gc.get_objects())
        helper.fill_holes()
    # A collection writes to every object that it visits.
    gc.freeze()
