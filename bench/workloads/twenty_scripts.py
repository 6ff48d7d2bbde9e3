"""Twenty new script files against one: the time of the first run, and memory and disk."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from suite import scripts
from suite.bench import Bench, bytes_in, check, checked
from suite.figures import Figure


def measure(bench: Bench) -> Iterator[Figure]:
    for extension in ("js", "py"):
        what = f"20 {scripts.LANGUAGES[extension]} files, against 1"
        twenty, one = bench.medians(*(partial(first_run, bench, extension, count) for count in (20, 1)), samples=3)
        yield Figure(f"{what}: first run", twenty, baseline=one)

        (disk, memory), (one_disk, one_memory) = footprint(bench, extension, 20), footprint(bench, extension, 1)
        yield Figure(f"{what}: disk added", disk, "bytes", baseline=one_disk)
        if memory:
            yield Figure(f"{what}: peak memory", memory, "bytes", baseline=one_memory)


def first_run(bench: Bench, extension: str, count: int) -> float:
    folder = bench.folder()
    expected = scripts.write(folder, extension, count)
    return checked(bench.command(folder, {}, bench.store()), expected)


def footprint(bench: Bench, extension: str, count: int) -> tuple[int, int | None]:
    """What a first run adds to the cache and the store, and its peak memory."""
    folder, store, cache = bench.folder(), bench.store(), Path(os.environ["OSIER_CACHE_DIR"])
    expected, before = scripts.write(folder, extension, count), bytes_in(cache)
    with bench.osier(folder, store) as osier:
        check(osier.run("t", {})[1], expected)
        memory = osier.peak_memory()
    return bytes_in(cache) - before + bytes_in(store.parent), memory
