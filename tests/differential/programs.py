"""Random LangGraph programs, which both runtimes run from the same source. `asdict` gives one as JSON.

They are the graphs of `graphs.py`, with what only a program has added to them.
"""

import random
from dataclasses import dataclass, field

from graphs import Arm, Node, is_static, random_graph, some

# LangGraph folds a subgraph's whole output into its parent, and so doubles a list or a sum that went in. Osier does
# not, so a key goes both ways only if its reducer is idempotent.
SUBGRAPH_INPUT = ["item", "last", "items", "peak", "tags"]
SUBGRAPH_OUTPUT = ["log", "fuel", "total", "table", "chat", "peak", "tags"]


@dataclass
class ProgramNode(Node):
    defer: bool = False
    # It raises for two in three of the values that it may see, while the variable `BROKEN` is `1`.
    fails: bool = False
    # Its error handler writes to `log` and `fuel`.
    handles: bool = False
    # What runs in place of its function.
    subgraph: "Program | None" = None
    # Plain edges, beside its conditional edge or its `Command`.
    edges: list[str] = field(default_factory=list)


@dataclass
class Program:
    start: list[Arm]
    nodes: dict[str, ProgramNode]
    # Each is the nodes that are waited for, and the one that waits.
    waiting_edges: list[tuple[list[str], str]]


def random_program(seed):
    return extended(random.Random(seed), depth=0)


def extended(rng, depth):
    graph = random_graph(rng)
    nodes = {name: ProgramNode(**vars(node)) for name, node in graph.nodes.items()}
    names = list(nodes)
    for place, node in enumerate(nodes.values(), 1):
        if is_static(node.route):
            node.edges, node.route = node.route[0].to, []
        elif not graph.joined and rng.random() < 0.25:
            node.edges = some(rng, names[place:], 1)
        node.defer = rng.random() < 0.15
        if depth < 2 and not node.choices and rng.random() < 0.12:
            node.subgraph = extended(rng, depth + 1)
        else:
            node.fails = rng.random() < 0.15
    waiting_edges = joins(nodes) if graph.joined else random_waits(rng, names)
    waited_for = {name for sources, _ in waiting_edges for name in sources}
    # While a step is paused, LangGraph hides what an error handler of that step has written.
    may_pause = any(node.asks or node.subgraph for node in nodes.values())
    for node in nodes.values():
        # In Osier a node whose error was handled still counts as having arrived.
        node.handles = node.fails and node.name not in waited_for and rng.random() < 0.4 and not may_pause
    # A subgraph that fanned out to nothing would burn no fuel.
    start = [Arm(arm.to, arm.when) for arm in graph.start] if depth else graph.start
    return Program(start, nodes, waiting_edges)


def joins(nodes):
    """Turns the plain edges that meet at a node into one waiting edge."""
    found = []
    for target in nodes:
        sources = [node for node in nodes.values() if target in node.edges]
        if len(sources) > 1:
            found.append(([node.name for node in sources], target))
            for node in sources:
                node.edges = [name for name in node.edges if name != target]
    return found


def random_waits(rng, names):
    places = [place for place in range(2, len(names)) if rng.random() < 0.2]
    return [(rng.sample(names[:place], 2), names[place]) for place in places]
