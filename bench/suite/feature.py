"""Measures one description of a feature on both sides, at each size and through each interface."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from suite.bench import Bench, bytes_in
from suite.clients import Client
from suite.figures import INTERFACES, Figure, Interface


@dataclass
class Trial:
    call: Client
    size: int
    prepared: Any
    samples: int = 0
    """For a `sample` that must count its own."""


def compare(
    bench: Bench,
    graph: str,
    sizes: dict[int, str],
    sample: Callable[[Trial], float],
    prepare: Callable[[Client, int], Any] | None = None,
    interfaces: Sequence[Interface] = INTERFACES,
    store_row: str | None = None,
) -> Iterator[Figure]:
    """`sizes` gives each size its row, and `sample` checks what it times.

    `prepare` fills a store through the library, and each interface starts on a copy of that. `store_row` is the row
    for the size of the last such store.
    """
    sides = (bench.osier, bench.langgraph)
    for size, what in list(sizes.items())[: bench.size(None, 1)]:
        stores, prepared = [bench.store() for _ in sides], []
        for side, store in zip(sides, stores, strict=True):
            with ExitStack() as stack:
                prepared.append(prepare and prepare(stack.enter_context(side("Library", graph, store, size)), size))
        for through in interfaces:
            with ExitStack() as stack:
                samplers = []
                for side, store, made in zip(sides, stores, prepared, strict=True):
                    copy = shutil.copytree(store.parent, bench.folder(), dirs_exist_ok=True) / store.name
                    call = stack.enter_context(side(through, graph, copy, size))
                    samplers.append(partial(sample, Trial(call, size, made)))
                ours, theirs = bench.medians(*samplers)
            yield Figure(what, ours, through=through, peer=theirs)
    if store_row:
        ours, theirs = (bytes_in(store.parent) for store in stores)
        yield Figure(store_row, ours, "bytes", peer=theirs, times_better=None)


def rows(pattern: str, *sizes: int) -> dict[int, str]:
    return {size: pattern.format(f"{size:,}") for size in sizes}
