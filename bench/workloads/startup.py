"""From a new process, or from a new source file, to a result."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from suite import scripts
from suite.bench import Bench, bytes_in, checked, count_to
from suite.clients import Client, Command
from suite.figures import INTERFACES, Figure

from workloads.runs import run_chain


def cold_start(bench: Bench) -> Iterator[Figure]:
    """A new process on a new store, to the result of a chain whose plugin is built, with its peak memory."""

    def start(new_client: Callable[[], Client], nodes: int, peaks: list[int | None]) -> float:
        client, started = new_client(), time.perf_counter()
        with client:
            whole_command = run_chain(client, nodes)
            seconds = whole_command if isinstance(client, Command) else time.perf_counter() - started
            peaks.append(client.peak_memory())
        return seconds

    for nodes, what in bench.size({1: "one node", 1_000: "1,000 nodes"}, {1: "one node"}).items():
        for through in INTERFACES:
            peaks: list[list[int | None]] = [[], []]
            clients = (partial(side, through, "chain", size=nodes) for side in (bench.osier, bench.langgraph))
            ours, theirs = bench.medians(*(partial(start, new, nodes, peak) for new, peak in zip(clients, peaks)))
            yield Figure(
                f"Cold start, {what}", ours, through=through, peer=theirs, times_better=40 if nodes == 1 else 5
            )
            if peak := peaks[0][-1]:
                yield Figure(f"Its peak memory, {what}", peak, "bytes", through, peer=peaks[1][-1], times_better=2)

    def first_step(graph: str) -> float:
        return count_to(bench.command(graph), 1)

    for language, graph in {"JavaScript": "loop-js", "Python": "loop-python"}.items():
        [seconds] = bench.medians(partial(first_step, graph))
        yield Figure(f"Cold start, one {language} node", seconds, through="Command line")


def edit(bench: Bench) -> Iterator[Figure]:
    """From saving a script to its result, once its language is set up."""
    for extension, goal in {"js": 1, "ts": 1, "py": 2}.items():
        [seconds] = bench.medians(partial(first_run, bench, extension, 1, bench.folder(), bench.store()))
        yield Figure(f"Edit to result, {scripts.LANGUAGES[extension]}", seconds, through="Command line", under=goal)


def twenty_scripts(bench: Bench) -> Iterator[Figure]:
    """Twenty new script files against one: the time of the first run, and memory and disk."""
    for extension in ("js", "py"):
        what = f"20 new {scripts.LANGUAGES[extension]} files, against one"
        twenty, one = bench.medians(*(partial(first_run, bench, extension, count) for count in (20, 1)))
        yield Figure(f"{what}: first run", twenty, through="Command line", baseline=one)

        (disk, memory), (one_disk, one_memory) = footprint(bench, extension, 20), footprint(bench, extension, 1)
        yield Figure(f"{what}: disk", disk, "bytes", "Command line", baseline=one_disk)
        yield Figure(f"{what}: peak memory", memory, "bytes", "Command line", baseline=one_memory)


def first_run(bench: Bench, extension: str, count: int, folder: Path | None = None, store: Path | None = None) -> float:
    folder = folder or bench.folder()
    expected = scripts.write(folder, extension, count)
    return checked(bench.command(folder, store)("run"), expected)


def footprint(bench: Bench, extension: str, count: int) -> tuple[int, int]:
    """What a first run adds to the cache and the store, and its peak memory."""
    folder, store, cache = bench.folder(), bench.store(), Path(os.environ["OSIER_CACHE_DIR"])
    expected, before = scripts.write(folder, extension, count), bytes_in(cache)
    osier = bench.command(folder, store)
    checked(osier("run"), expected)
    return bytes_in(cache) - before + bytes_in(store.parent), osier.peak_memory()
