"""Durable runs through `osier serve` from 64 clients, and the cost of 100,000 paused threads."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from typing import Any

from suite.bench import GRAPHS, Bench, check, program, timed, unique
from suite.figures import Figure

CLIENTS = 64


@dataclass
class Server:
    bench: Bench
    pid: int
    port: int

    def load(self, rounds: int, *posts: tuple[str, Any, str]) -> Any:
        """Each post is a path, a body, and what the answer must contain."""
        parts = [part for path, body, expected in posts for part in (path, json.dumps(body), expected)]
        return program(self.bench.binary.with_name("osier-load"), str(self.port), str(CLIENTS), str(rounds), *parts)[1]

    def post(self, path: str, body: Any) -> Any:
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())

    def resident(self) -> int:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) * 1024


@contextmanager
def serving(bench: Bench, graph: str) -> Iterator[Server]:
    command = [str(bench.binary), "serve", str(GRAPHS / graph), "--store", str(bench.store()), "--json", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "OSIER_API_KEY": ""}) as process:
        assert process.stdout
        try:
            yield Server(bench, process.pid, int(json.loads(process.stdout.readline())["url"].rpartition(":")[2]))
        finally:
            process.terminate()


def measure(bench: Bench) -> Iterator[Figure]:
    yield from throughput(bench)
    yield from paused(bench)


def throughput(bench: Bench) -> Iterator[Figure]:
    warm_up, runs = bench.size((2_000, 50_000), (64, 640))
    run = {"assistant_id": "loop-rust", "input": {"n": 0, "limit": 1}, "if_not_exists": "create"}
    with serving(bench, "loop-rust") as server:
        server.load(warm_up, (f"/threads/{unique()}-{{n}}/runs/wait", run, '"n":1'))
        times = server.load(runs, (f"/threads/{unique()}-{{n}}/runs/wait", run, '"n":1'))
        check(server.post("/threads/count", {"status": "idle"}), warm_up + runs)
    yield Figure(f"a run, at {runs / times['seconds']:,.0f} a second", times["seconds"] / runs, under=1 / 5_000)
    yield Figure("a run's latency, 99th percentile", times["p99"], under=0.05)


def paused(bench: Bench) -> Iterator[Figure]:
    warm_up, threads = bench.size((5_000, 100_000), (64, 256))
    with serving(bench, "ask") as server:

        def pause(count: int, team: str) -> int:
            thread = {"thread_id": f"{team}-{{n}}", "metadata": {"team": team, "user": f"{team}-{{n}}"}}
            run = (f"/threads/{team}-{{n}}/runs/wait", {"assistant_id": "ask", "input": {}}, "Go on?")
            server.load(count, ("/threads", thread, team), run)
            return server.resident()

        def search(query: Any, expected: int) -> float:
            seconds, found = timed(lambda: server.post("/threads/search", query))
            check([thread["status"] for thread in found], ["interrupted"] * expected)
            return seconds

        before, after = pause(warm_up, "old"), pause(threads, "new")
        yield Figure(
            f"memory with {threads:,} more paused threads", after, "bytes", baseline=before, times_at_most=1.25
        )
        queries = {
            "paused, latest first": ({"status": "interrupted", "sort_by": "updated_at"}, 10),
            "a status that none has": ({"status": "error"}, 0),
            "metadata that one has": ({"metadata": {"user": "new-7"}, "status": "interrupted"}, 1),
            "metadata that most have": ({"metadata": {"team": "new"}}, 10),
            "metadata that the oldest have": ({"metadata": {"team": "old"}}, 10),
        }
        medians = bench.medians(*(partial(search, *query) for query in queries.values()))
        for what, seconds in zip(queries, medians, strict=True):
            yield Figure(f"a search: {what}", seconds, under=0.05)
