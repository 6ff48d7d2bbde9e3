"""A durable fan-out of 1,000 Rust tasks, and of 10,000 and 100,000 with their peak memory."""

import operator
from collections.abc import Iterator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send
from suite import peer
from suite.bench import Bench, checked, timed, unique
from suite.figures import Figure


class Squares(TypedDict):
    tasks: int
    numbers: list[int]
    squares: Annotated[list[int], operator.add]
    total: int


def peer_graph() -> peer.Builder:
    builder: peer.Builder = StateGraph(Squares)
    builder.add_node("split", lambda state: {"numbers": list(range(state["tasks"]))})
    builder.add_node("square", lambda state: {"squares": [state * state]})
    builder.add_node("add", lambda state: {"total": sum(state["squares"])})
    builder.add_conditional_edges("split", lambda state: [Send("square", number) for number in state["numbers"]])
    return builder.add_edge(START, "split").add_edge("square", "add")


def total(tasks: int) -> int:
    return sum(number * number for number in range(tasks))


def measure(bench: Bench) -> Iterator[Figure]:
    tasks, more, most = bench.size((1_000, 10_000, 100_000), (50, 200, 2_000))
    with bench.osier("fan-out") as osier, peer.durable(peer_graph(), bench.store()) as graph:
        ours, theirs = bench.medians(
            lambda: checked(osier.run(unique(), {"tasks": tasks}), {"total": total(tasks)}),
            lambda: checked(timed(lambda: graph.invoke({"tasks": tasks}, peer.on(unique()))["total"]), total(tasks)),
        )
    yield Figure(f"{tasks:,} tasks", ours, peer=theirs, times_better=40)

    (smaller, smaller_peak), (larger, larger_peak) = alone(bench, more), alone(bench, most)
    yield Figure(f"{most:,} tasks", larger)
    yield Figure(
        f"a task of {most:,}, against one of {more:,}", larger / most, baseline=smaller / more, times_at_most=1.5
    )
    if smaller_peak and larger_peak:
        yield Figure(f"peak memory with {more:,}", smaller_peak, "bytes")
        yield Figure(f"peak memory with {most:,}", larger_peak, "bytes", under=2**30)


def alone(bench: Bench, tasks: int) -> tuple[float, int | None]:
    """The time and peak memory of this fan-out, in a process of its own."""
    with bench.osier("fan-out") as osier:
        [seconds] = bench.medians(
            lambda: checked(osier.run(unique(), {"tasks": tasks}), {"total": total(tasks)}), samples=3
        )
        return seconds, osier.peak_memory()
