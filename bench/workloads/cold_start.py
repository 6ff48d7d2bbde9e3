"""A new process and a new store, to the result of one step. Plugins are already built."""

import sys
from collections.abc import Iterator
from functools import partial

from suite.bench import Bench, checked, program
from suite.figures import Figure

GRAPHS = {"Rust": "loop-rust", "JavaScript": "loop-js", "Python": "loop-python"}
RESULT = {"n": 1, "limit": 1}


def measure(bench: Bench) -> Iterator[Figure]:
    def ours(graph: str) -> float:
        return checked(bench.command(graph, {"n": 0, "limit": 1}, bench.store()), RESULT)

    def theirs() -> float:
        return checked(program(sys.executable, "-m", "suite.peer", bench.store()), RESULT)

    peer, *times = bench.medians(theirs, *(partial(ours, graph) for graph in GRAPHS.values()))
    for language, seconds in zip(GRAPHS, times, strict=True):
        yield Figure(f"start to result, {language}", seconds, peer=peer)
