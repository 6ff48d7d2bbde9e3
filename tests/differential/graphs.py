"""Random graphs, in a form that both runtimes are built from."""

from dataclasses import dataclass, field

WRITABLE = ["total", "peak", "last", "items", "tags", "table", "chat"]

# Each in CEL, and in Python.
CONDITIONS = {
    "state.total % 2 == 0": lambda state: state["total"] % 2 == 0,
    "size(state.log) % 3 != 0": lambda state: len(state["log"]) % 3 != 0,
    "has(state.table.k1) || state.peak > 60": lambda state: "k1" in state["table"] or state["peak"] > 60,
    "state.tags.exists(tag, tag > state.last % 5)": lambda state: any(tag > state["last"] % 5 for tag in state["tags"]),
    "state.fuel > 0": lambda state: state["fuel"] > 0,
}
# Every task burns one unit of fuel, and only this condition leads backwards, so every run ends.
LOOP = "state.fuel > 0"


@dataclass
class Arm:
    to: list[str]
    when: str | None = None
    each: bool = False


@dataclass
class Node:
    name: str
    writes: list[str]
    overwrites: str
    asks: bool
    pause: str | None
    route: list[Arm] = field(default_factory=list)
    # The node picks one of these lists. `[node]` is a goto, and `[node, item]` a send.
    choices: list[list[list]] = field(default_factory=list)


@dataclass
class Graph:
    start: list[Arm]
    nodes: dict[str, Node]
    # Whether branches that meet are joined. LangGraph can do that only where all of them always run.
    joined: bool
    eager: bool


@dataclass
class Snapshot:
    """What both runtimes are asked about a thread."""

    status: str
    state: dict | None = None
    next: list[str] | None = None
    questions: list[str] | None = None


def is_static(route):
    return len(route) == 1 and not route[0].each


def random_graph(rng):
    # Not in order of name, and not all of one case, so that the fold order shows.
    names = rng.sample(["a", "b", "B", "c1", "c10", "c2", "é", "z"], rng.randint(3, 7))
    nodes = {name: random_node(rng, name) for name in names}
    joined = rng.random() < 0.25
    start = wire_joined(rng, nodes) if joined else wire_freely(rng, nodes)
    return Graph(start, nodes, joined, eager=rng.random() < 0.5)


def random_node(rng, name):
    # Parallel writes to `last` and `items` conflict and end the test, so they are rarer.
    writes = [key for key in WRITABLE if rng.random() < (0.1 if key in ("last", "items") else 0.4)]
    overwrites = rng.choice(["total", "peak", "table"]) if rng.random() < 0.15 else ""
    pause = rng.choice(["before", "after"]) if rng.random() < 0.12 else None
    return Node(name, writes, overwrites, asks=rng.random() < 0.1, pause=pause)


def some(rng, names, most=2):
    return rng.sample(names, min(len(names), rng.randint(1, most)))


def wire_joined(rng, nodes):
    """Uneven branches from the first node to the last, which loops back."""
    first, *middle, last = names = list(nodes)
    before = {name: some(rng, names[:place], 3) for place, name in enumerate(middle, 1)}
    for name in [first, *middle]:
        nodes[name].route = [Arm([later for later in middle if name in before[later]] or [last])]
    nodes[last].route = [Arm([first], LOOP), Arm([])]
    return [Arm([first])]


def wire_freely(rng, nodes):
    names = list(nodes)
    for place, node in enumerate(nodes.values(), 1):
        earlier, onwards = names[:place], names[place : place + 3]
        if onwards and rng.random() < 0.15:
            targets = [[name] for name in onwards] + [[name, rng.randrange(9)] for name in onwards * 2]
            node.choices = [rng.sample(targets, rng.randint(0, 3)) for _ in range(3)]
        else:
            loop = [Arm(some(rng, earlier), LOOP)] if rng.random() < 0.3 else []
            node.route = loop + random_route(rng, onwards)
    return random_route(rng, names[:3])


def random_route(rng, onwards):
    def arm(when):
        each = bool(onwards) and rng.random() < 0.2
        return Arm(some(rng, onwards, 1 if each else 2), when, each)

    return [arm(when) for when in rng.sample(list(CONDITIONS), rng.choice([0, 0, 1, 2]))] + [arm(None)]


def random_delta(rng):
    """An input or an edit."""
    number = rng.randrange(9)
    delta = {
        "log": [f"user{number}"],
        "total": number,
        "last": number,
        "items": rng.sample(range(9), rng.randint(0, 3)),
        "chat": [{"role": "user", "content": "edited", "id": f"m{number % 4}"}],
    }
    return {"fuel": rng.randint(2, 8)} | dict(rng.sample(list(delta.items()), 3))
