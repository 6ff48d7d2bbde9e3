"""Osier against itself, as a state, a thread, a fan-out or the number of threads grows."""

import json
import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from statistics import median

from suite import conversation, model
from suite.bench import Bench, check, checked, timed, unique
from suite.figures import Figure

from workloads.runs import add_squares


def big_state(bench: Bench) -> Iterator[Figure]:
    """A step that reads and writes a small key, beside 10 MB of other state and beside none."""
    # Enough that each sample pays for a snapshot of the 10 MB.
    steps = bench.size(120_000, 50)
    ballast = {"heavy": conversation.texts(10_000, 1_000), "light": []}
    with bench.library("ballast") as osier:
        for thread, items in ballast.items():
            osier("run", thread=thread, input={"n": 0, "limit": 1, "ballast": items})

        def step(thread: str) -> float:
            return checked(osier("run", thread=thread, input={"n": 0, "limit": steps}), {"n": steps}) / steps

        heavy, light = bench.steadier().medians(partial(step, "heavy"), partial(step, "light"))
        check(osier("state", thread="heavy").value["state"]["ballast"], ballast["heavy"])
    yield Figure("A step beside 10 MB, against beside none", heavy, baseline=light, times_at_most=1.2)


def long_thread(bench: Bench) -> Iterator[Figure]:
    """Turn 5,000 of a chat against turn 10, and opening that thread in a new process."""
    turns, store, plain = bench.size(5_000, 60), bench.store(), bench.folder() / "state.json"
    with bench.library("chat", store) as osier:
        conversation.hold(osier, min(turns, 200), "warm-up")
        seconds = conversation.hold(osier, turns)
        expected = osier("state", thread="t").value["state"]
    # One turn is too short to time alone, so each figure is the median of the 19 turns there.
    late, early = median(seconds[-19:]), median(seconds[:19])
    yield Figure(f"Turn {turns:,} of a chat, against turn 10", late, baseline=early, times_at_most=1.5)

    def read_state() -> float:
        with bench.library("chat", store) as osier:
            osier("state", thread="warm-up")  # Opens the store, which costs the same for any thread.
            return checked(osier("state", thread="t"), expected)

    plain.write_text(json.dumps(expected))
    read, parsed = bench.medians(read_state, lambda: timed(lambda: json.loads(plain.read_bytes())).seconds)
    yield Figure("Its state in a new process, against Python parsing it from a file", read, baseline=parsed)


def big_fan_out(bench: Bench) -> Iterator[Figure]:
    """Fan-outs of 10,000 and 100,000, with their peak memory."""

    def alone(tasks: int) -> tuple[float, int | None]:
        with bench.library("fan-out") as osier:
            [seconds] = bench.medians(partial(add_squares, osier, range(tasks)))
            return seconds / tasks, osier.peak_memory()

    fewer, more = bench.size((10_000, 100_000), (200, 2_000))
    (smaller, smaller_peak), (larger, peak) = alone(fewer), alone(more)
    yield Figure(f"A task of a fan-out of {more:,}, against of {fewer:,}", larger, baseline=smaller, times_at_most=1.5)
    if peak:
        yield Figure("The peak memory of those fan-outs", peak, "bytes", baseline=smaller_peak, under=1e9)


def waiting(bench: Bench) -> Iterator[Figure]:
    """1,000 threads of the ready-made agent, on a model that answers none of them until all are waiting."""
    threads = [unique() for _ in range(bench.size(1_000, 20))]
    # Each thread holds a connection, and many systems start a process with room for 1,024 files or fewer.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 4 * len(threads)), most))
    with model.serving(len(threads), delay=2), bench.library("agent-js") as osier, ThreadPoolExecutor() as pool:
        runs = pool.submit(osier, "together", threads=threads, input=model.question(1))
        in_use = 0
        while wait([runs], timeout=0.25).not_done:
            in_use = max(in_use, osier.memory_in_use() or 0)
        check([conversation.contents(thread) for thread in runs.result().value], [model.transcript(1)] * len(threads))
        resident = osier.peak_memory()
    if resident:
        yield Figure(f"{len(threads):,} `std:agent` threads that wait on a model: memory", in_use, "bytes", under=2e9)
        yield Figure("Their resident set, which counts the shared interpreter for each", resident, "bytes")
