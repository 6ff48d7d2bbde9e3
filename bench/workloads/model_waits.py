"""Many served runs that all wait on a model at once."""

import resource
import time
from collections.abc import Iterator

from suite import model
from suite.bench import Bench, check
from suite.clients import OsierHttp
from suite.figures import Figure

from workloads.server import load

PATIENCE = 600


def model_waits(bench: Bench) -> Iterator[Figure]:
    """10,000 runs of the ready-made agent, on a model that answers none of them until all are waiting."""
    runs = bench.size(10_000, 200)
    # Each run holds a connection, in the server and in the model.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, runs * 3 // 2), most))
    run = {"assistant_id": "agent-js", "input": model.question(1), "if_not_exists": "create"}
    program = [bench.binary, "serve", *bench.arguments("agent-js", None, 0), "--port=0", f"--max-runs={runs}"]
    with model.serving(runs, delay=2), OsierHttp(program) as server:
        load(bench, server, runs, ("/threads/t{n}/runs", run, '"run_id"'))
        in_use = 0
        # Each run asks twice. If any request were sent again, the model would be left waiting for a crowd.
        deadline = time.monotonic() + PATIENCE
        while server.request("/threads/count", {"status": "busy"}).value and time.monotonic() < deadline:
            in_use = max(in_use, server.memory_in_use() or 0)
            time.sleep(0.25)
        check(server.request("/threads/count", {"status": "idle"}).value, runs)
        load(bench, server, runs, ("/threads/t{n}/history", {"limit": 1}, model.transcript(1)[-1]))
    if in_use:
        yield Figure(f"{runs:,} served runs that wait on a model: peak memory", in_use, "bytes", "HTTP", under=2 << 30)
