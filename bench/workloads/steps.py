"""The cost of one durable step, from a long run of the loop."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from suite.bench import FOLDER, Bench, count_to, postgres_server
from suite.clients import Client, Library
from suite.figures import Figure

LANGUAGES = {"Rust": ("loop-rust", 50), "JavaScript": ("loop-js", 6), "Python": ("loop-python", 2)}


def step(bench: Bench) -> Iterator[Figure]:
    """A step in a fresh instance, in Rust, JavaScript and Python."""
    for language, (graph, goal) in LANGUAGES.items():
        ours, theirs = per_step(bench, bench.library(graph), bench.langgraph("Library", graph))
        yield Figure(f"A step, {language} node", ours, peer=theirs, times_better=goal)


def adk_graph(bench: Bench) -> Iterator[Figure]:
    """The Rust step against a native one in the crate adk-graph, which the first run builds."""
    target = Path(os.environ["CARGO_TARGET_DIR"], "adk-graph")
    build = ["cargo", "build", "--release", "--locked", "--quiet", f"--target-dir={target}"]
    subprocess.run(build, cwd=FOLDER / "adk-graph", check=True)
    native = Library([target / "release" / "adk-graph-loop", bench.store()])
    ours, theirs = per_step(bench, bench.library("loop-rust"), native)
    yield Figure("A step, Rust node, against `adk-graph`", ours, peer=theirs)


def postgres(bench: Bench) -> Iterator[Figure]:
    """The Rust step with both stores in one Postgres server, which is started for it."""
    with postgres_server() as url:
        # The server's user is called `osier`, which would make Osier's schema the peer's too.
        public = f"{url}?options=-csearch_path%3Dpublic"
        ours, theirs = per_step(bench, bench.library("loop-rust", url), bench.langgraph("Library", "loop-rust", public))
    yield Figure("A step, Rust node, on Postgres", ours, peer=theirs, times_better=20)


def per_step(bench: Bench, osier: Client, peer: Client) -> list[float]:
    steps = bench.size(2_000, 20)
    with osier, peer:
        return bench.steadier().medians(lambda: count_to(osier, steps) / steps, lambda: count_to(peer, steps) / steps)
