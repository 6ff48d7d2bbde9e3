"""A healthy graph on a server that it shares with one that misbehaves."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from suite.bench import Bench, check, checked, unique
from suite.clients import OsierHttp
from suite.figures import Figure
from suite.graphs import FOLDER

MEMORY_BOUND_MIB = 2048
PAUSE = 0.005


@dataclass
class Neighbour:
    what: str
    kind: str
    runs: int
    tasks: int = 1
    """In each run."""


NEIGHBOURS = [
    Neighbour("1,000 spinning tasks", "spin", 1, 1_000),
    Neighbour("2,300 sleeping tasks", "sleep", 23, 100),
    Neighbour("20 runs that each hold 240 MB", "hold", 20),
    Neighbour("2 runs whose reducer spins", "reduce", 2),
    Neighbour("2,300 tasks that sleep 4 s at a time", "nap", 23, 100),
    Neighbour("1,000 tasks that spin in host calls", "spin_in_host", 1, 1_000),
    Neighbour("1,000 short tasks, over and over", "short", 1, 1_000),
    Neighbour("20 runs that write 10 kB a step", "commit", 20),
]


def neighbours(bench: Bench) -> Iterator[Figure]:
    """The 99th percentile of a one-step run beside each bad neighbour, and the server's memory."""
    for neighbour in NEIGHBOURS:
        yield from beside(bench, neighbour)


def beside(bench: Bench, neighbour: Neighbour) -> Iterator[Figure]:
    program = [bench.binary, "serve", FOLDER / "loop-js", *bench.arguments("neighbours", None, 0), "--port=0"]
    with OsierHttp([*program, f"--max-memory={MEMORY_BOUND_MIB}MiB", "--log-level=error"]) as server:
        try:
            sample(bench, server)
            alone, _ = sample(bench, server)
            runs = [start(bench, server, neighbour) for _ in range(bench.size(neighbour.runs, min(neighbour.runs, 2)))]
            # Sampling starts at once, so it covers the neighbour's start too.
            shared, memory = sample(bench, server)
            check({server.request(run).value["status"] for run in runs} - {"pending", "running"}, set())
        finally:
            # A server that is asked to stop waits for its runs.
            server.process.kill()
    what = f"Beside {neighbour.what}: 99th percentile, against alone"
    yield Figure(what, shared, through="HTTP", baseline=alone, times_at_most=5)
    if memory:
        what = f"Beside {neighbour.what}: peak memory, against the bound"
        yield Figure(what, memory, "bytes", "HTTP", baseline=MEMORY_BOUND_MIB << 20, times_at_most=1)


def start(bench: Bench, server: OsierHttp, neighbour: Neighbour) -> str:
    """Gives the path of the run."""
    input = {"kind": neighbour.kind, "tasks": bench.size(neighbour.tasks, min(neighbour.tasks, 20))}
    path = f"/threads/{unique()}/runs"
    run = server.request(path, {"assistant_id": "neighbours", "input": input, "if_not_exists": "create"}).value
    return f"{path}/{run['run_id']}"


def sample(bench: Bench, server: OsierHttp) -> tuple[float, int]:
    """Healthy runs, one at a time, for less than a reducer may spin. Gives their 99th percentile and the peak memory."""
    times: list[float] = []
    memory = 0
    deadline = time.perf_counter() + bench.size(6, 0.2)
    while time.perf_counter() < deadline or len(times) < 2:
        state = {"n": 0, "limit": 1}
        times.append(checked(server("run", thread=unique(), assistant_id="loop-js", input=state), {**state, "n": 1}))
        memory = max(memory, own_memory(server))
        time.sleep(PAUSE)
    return statistics.quantiles(times, n=100, method="inclusive")[-1], memory


def own_memory(server: OsierHttp) -> int:
    """What the process has written. The rest of its resident set is files, counted again for each instance."""
    return (server.memory("status", "RssAnon") or 0) + (server.memory("status", "RssShmem") or 0)
