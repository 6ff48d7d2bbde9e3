"""Runs that sleep for days, through a kill."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from suite.bench import Bench, check
from suite.clients import OsierHttp
from suite.figures import Figure

from workloads.server import load

DAYS = 3
BATCH = 500
PAGE = 1_000
LIMIT = 300 * 2**20
PATIENCE = 1_800


def sleepers(bench: Bench) -> Iterator[Figure]:
    """100,000 runs that sleep for three days. The server is killed while they sleep, and again while they wake."""
    count, store = bench.size(100_000, 256), bench.store()
    run = {"assistant_id": "nap", "input": {"ms": DAYS * 86_400_000}, "if_not_exists": "create"}
    with bench.server("nap", store) as server:
        for first in range(0, count, BATCH):
            load(bench, server, min(BATCH, count - first), (f"/threads/t{first}-{{n}}/runs", run, '"pending"'))
            until(lambda: in_flight(server) == 0)
        check(threads(server, "busy"), count)
        asleep = server.memory("status", "VmRSS")
        server.process.kill()

    started = time.perf_counter()
    with bench.server("nap", store) as server:
        restart = time.perf_counter() - started
        check((in_flight(server), threads(server, "busy")), (0, count))
        server.process.kill()

    started = time.perf_counter()
    with days_later(bench, store) as server:
        waking = wake(server, count // 2)
        server.process.kill()
    with days_later(bench, store) as server:
        waking = max(waking, wake(server, count))
        woken = time.perf_counter() - started
        resident = server.peak_memory()
        for offset in range(0, count, PAGE):
            page = server.request("/threads/search", {"limit": PAGE, "offset": offset, "select": ["values"]}).value
            check([thread["values"]["days"] for thread in page], [[DAYS]] * min(PAGE, count - offset))

    if asleep and resident:
        yield Figure(f"{count:,} runs that sleep for days: memory", asleep, "bytes", "HTTP", under=LIMIT)
        yield Figure("Its peak as they all wake together", waking, "bytes", "HTTP", under=LIMIT)
        yield Figure("The resident set then, which counts the interpreter for each instance", resident, "bytes", "HTTP")
    yield Figure("Starting a server that has them", restart, through="HTTP")
    yield Figure(f"Waking one, at {round(count / woken, -1):,.0f} a second", woken / count, through="HTTP")


def days_later(bench: Bench, store: Path) -> OsierHttp:
    """A server whose clock is at the time when the runs are due."""
    libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    if not libraries:
        raise SystemExit("this workload moves the clock with libfaketime; install it")
    clock = [f"LD_PRELOAD={libraries[0]}", f"FAKETIME=+{DAYS}d", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    return OsierHttp(["env", *clock, *bench.server("nap", store).program])


def wake(server: OsierHttp, count: int) -> int:
    """Waits until `count` runs have ended, and gives the most memory that was seen in use meanwhile."""
    samples = []

    def has_woken() -> bool:
        samples.append(server.memory_in_use() or 0)
        return threads(server, "idle") >= count

    until(has_woken)
    return max(samples)


def threads(server: OsierHttp, status: str) -> int:
    return int(server.request("/threads/count", {"status": status}).value)


def in_flight(server: OsierHttp) -> float:
    server.connection.request("GET", "/metrics")
    lines = server.connection.getresponse().read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("osier_runs_in_flight"))


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        check(time.monotonic() < deadline, True)
        time.sleep(0.05)
