"""Keeps tasks from writing to the snapshot's pages, each of which the host must restore afterwards.

An interpreter with native packages has large snapshots. It also has a compiler, and so the C helper that does the most.
"""

import gc
import importlib

from . import bundle

HELPER = "_osier_snapshot"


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
