"""When the third of three 100 ms nodes reports, beside a node that takes 2 s."""

import operator
import time
from collections.abc import Iterator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from suite import peer
from suite.bench import Bench, check, unique
from suite.figures import Figure


class Counts(TypedDict, total=False):
    fast: Annotated[int, operator.add]
    slow: Annotated[int, operator.add]


def fast(state: Counts) -> Counts:
    time.sleep(0.1)
    return {"fast": 1}


def slow(state: Counts) -> Counts:
    time.sleep(2)
    return {"slow": 1}


def measure(bench: Bench) -> Iterator[Figure]:
    builder = StateGraph(Counts).add_sequence([("first", fast), ("second", fast), ("third", fast)])
    builder.add_node(slow).add_edge(START, "first").add_edge(START, "slow")
    with bench.osier("eager") as osier, peer.durable(builder, bench.store()) as graph:

        def ours() -> float:
            thread = unique()
            arrivals = osier.updates(thread, {})
            check(osier.state(thread)[1], {"fast": 3, "slow": 1})
            return arrivals["third"]

        def theirs() -> float:
            thread, started = peer.on(unique()), time.perf_counter()
            updates = graph.stream({"fast": 0}, thread, stream_mode="updates")
            arrivals = {node: time.perf_counter() - started for update in updates for node in update}
            check(graph.get_state(thread).values, {"fast": 3, "slow": 1})
            return arrivals["third"]

        seconds, peer_seconds = bench.medians(ours, theirs, samples=3)
    yield Figure("the third update", seconds, peer=peer_seconds, under=0.4)
