"""`osier serve` under 64 clients, with the load generator on the same machine."""

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

from suite.bench import Bench, check, unique
from suite.clients import Http
from suite.figures import Figure

CLIENTS = 64


def throughput(bench: Bench) -> Iterator[Figure]:
    """Durable runs of a one-node graph, each on a new thread."""
    warm_up, runs = bench.size((2_000, 50_000), (64, 640))
    run = {"assistant_id": "loop-rust", "input": {"n": 0, "limit": 1}, "if_not_exists": "create"}
    with bench.server("loop-rust") as server:
        load(bench, server, warm_up, (f"/threads/{unique()}-{{n}}/runs/wait", run, '"n":1'))
        times = load(bench, server, runs, (f"/threads/{unique()}-{{n}}/runs/wait", run, '"n":1'))
        check(server.request("/threads/count", {"status": "idle"}).value, warm_up + runs)
    what = f"A durable run of one node, at {round(runs / times['seconds'], -2):,.0f} a second"
    yield Figure(what, times["seconds"] / runs, through="HTTP", under=1 / 5_000)
    yield Figure("Its latency, 99th percentile", times["p99"], through="HTTP", under=0.05)


def paused_threads(bench: Bench) -> Iterator[Figure]:
    """The memory of 100,000 paused threads, and searching them."""
    warm_up, threads = bench.size((5_000, 100_000), (64, 256))
    with bench.server("ask") as server:

        def pause(count: int, team: str) -> int:
            thread = {"thread_id": f"{team}-{{n}}", "metadata": {"team": team, "user": f"{team}-{{n}}"}}
            run = (f"/threads/{team}-{{n}}/runs/wait", {"assistant_id": "ask", "input": {}}, "Go on?")
            load(bench, server, count, ("/threads", thread, team), run)
            return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)])) * 1024

        def search(query: Any, expected: int) -> float:
            seconds, found = server.request("/threads/search", query)
            check([thread["status"] for thread in found], ["interrupted"] * expected)
            return seconds

        before, after = pause(warm_up, "old"), pause(threads, "new")
        what = f"Memory with {threads:,} more paused threads, against before"
        yield Figure(what, after, "bytes", "HTTP", baseline=before, times_at_most=1.25)
        queries = [
            ({"status": "interrupted", "sort_by": "updated_at"}, 10),
            ({"status": "error"}, 0),
            ({"metadata": {"user": "new-7"}, "status": "interrupted"}, 1),
            ({"metadata": {"team": "new"}}, 10),
            ({"metadata": {"team": "old"}}, 10),
        ]
        slowest = max(bench.medians(*(partial(search, *query) for query in queries)))
        yield Figure("The slowest of five searches of them, by status or metadata", slowest, through="HTTP", under=0.05)


def load(bench: Bench, server: Http, rounds: int, *posts: tuple[str, Any, str]) -> Any:
    """Each post is a path, a body or its JSON text, and what the answer must contain."""
    parts = []
    for path, body, expected in posts:
        parts += [path, body if isinstance(body, str) else json.dumps(body), expected]
    arguments = [str(number) for number in (server.connection.port, CLIENTS, rounds)]
    return json.loads(subprocess.check_output([str(bench.binary.with_name("osier-load")), *arguments, *parts]))
