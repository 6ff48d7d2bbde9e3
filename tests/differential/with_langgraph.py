"""The same thread in LangGraph. A comment marks each place that makes up for a deliberate difference."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from graphs import CONDITIONS, Snapshot, is_static
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
DEFAULTS = {"last": 0, "items": [1, 2]}
EDITOR = "editor"


class State(TypedDict):
    log: Annotated[list, operator.add]
    fuel: Annotated[int, operator.add]
    total: Annotated[int, operator.add]
    peak: Annotated[int, lambda old, new: max(old, new)]
    last: int
    items: list
    tags: Annotated[list, lambda old, new: list(dict.fromkeys(old + new))]
    table: Annotated[dict, lambda old, new: old | new]
    chat: Annotated[list, add_messages]


def run_node(node, state):
    """The twin of nodes.js."""
    seen = state.get("item")
    if seen is None:
        state = DEFAULTS | state
        seen = (state["total"] * 7 + len(state["log"]) * 3 + state["peak"] + state["last"] + len(state["chat"])) % 97
    if node.asks:
        seen += interrupt(f"{node.name} saw {seen}")

    mark = f"{node.name}{seen}"
    values = {
        "total": seen % 5,
        "peak": seen,
        "last": seen,
        "items": [seen, seen + 1, seen + 2][: seen % 4],
        "tags": [seen % 6, seen % 4],
        "table": {f"k{seen % 3}": mark},
        "chat": [{"role": "user", "content": mark, "id": f"m{seen % 4}"}],
    }
    delta = {"log": [mark], "fuel": -1}
    delta |= {key: Overwrite(values[key]) if key == node.overwrites else values[key] for key in node.writes}
    if not node.choices:
        return delta
    choice = node.choices[seen % len(node.choices)]
    return Command(update=delta, goto=[Send(name, {"item": item[0]}) if item else name for name, *item in choice])


def follow(graph, route, state):
    state = DEFAULTS | state
    arm = next((arm for arm in route if arm.when is None or CONDITIONS[arm.when](state)), None)
    if arm is None or not arm.each:
        return arm.to if arm else []
    # With no items, Osier goes on along the node's own edges.
    [name] = arm.to
    return [Send(name, {"item": item}) for item in state["items"]] or follow(graph, graph.nodes[name].route, state)


def build(graph, pending):
    builder = StateGraph(State)
    arriving = {name: [] for name in graph.nodes}
    builder.add_conditional_edges(START, partial(follow, graph, graph.start))
    for name, node in graph.nodes.items():
        builder.add_node(name, partial(run_node, node))
        if is_static(node.route):
            for target in node.route[0].to:
                arriving[target].append(name)
        elif node.route:
            builder.add_conditional_edges(name, partial(follow, graph, node.route))
    for target, sources in arriving.items():
        # Osier joins by default. LangGraph does when it is given the sources as a list.
        for source in [sources] if graph.joined and len(sources) > 1 else sources:
            builder.add_edge(source, target)
    # Osier's edits leave what runs next alone. LangGraph's follow some node's edges, so this one leads to the same.
    builder.add_node(EDITOR, lambda _: {})
    builder.add_conditional_edges(EDITOR, lambda _: pending)

    def pausing(when):
        return [name for name, node in graph.nodes.items() if node.pause == when]

    return builder.compile(InMemorySaver(), interrupt_before=pausing("before"), interrupt_after=pausing("after"))


def plain(values):
    chat = [{"role": "user", "content": message.content, "id": message.id} for message in values["chat"]]
    return DEFAULTS | values | {"chat": chat}


def earlier_snapshots(app):
    snapshots, config = [], app.checkpointer.get_tuple(THREAD).parent_config
    while config:
        snapshot = app.get_state(config)
        # LangGraph also has a checkpoint from just before each input.
        if snapshot.metadata["source"] not in ("input", "fork"):
            snapshots.insert(0, snapshot)
        config = snapshot.parent_config
    return snapshots


class LangGraphThread:
    def __init__(self, graph):
        self.pending = []
        self.app = build(graph, self.pending)
        # Saved in the background, a checkpoint can hold what a join saw in the step after it.
        self.invoke = partial(self.app.invoke, durability="sync")
        self.interrupts = []
        self.checkpoints = []

    def run(self, delta, abandon):
        return self.call(self.invoke, delta, THREAD)

    def resume(self):
        return self.call(self.invoke, None, THREAD)

    def answer(self, place, answer):
        return self.call(self.invoke, Command(resume={self.interrupts[place].id: answer}), THREAD)

    def update(self, delta, as_node, step=None):
        config = THREAD if step is None else self.checkpoints[step]
        sends = self.app.checkpointer.get(config)["channel_values"].get("__pregel_tasks", [])
        reached = [task.name for task in self.app.get_state(config).tasks if task.path[0] == "__pregel_pull"]
        self.pending[:] = reached + sends
        return self.call(self.app.update_state, config, delta, as_node or EDITOR)

    def fork(self, step):
        return self.call(self.invoke, None, self.checkpoints[step])

    def has_finished_tasks(self):
        return any(task.result is not None for task in self.app.get_state(THREAD).tasks)

    def steps(self):
        snapshots = earlier_snapshots(self.app)
        self.checkpoints = [snapshot.config for snapshot in snapshots]
        return [(plain(snapshot.values), sorted({task.name for task in snapshot.tasks})) for snapshot in snapshots]

    def call(self, method, *arguments):
        try:
            method(*arguments)
            snapshot = self.app.get_state(THREAD)
        except InvalidUpdateError as error:
            assert "only one" in str(error)
            return Snapshot("conflict")
        waiting = [task for task in snapshot.tasks if task.result is None]
        self.interrupts = sorted((each for task in waiting for each in task.interrupts), key=lambda each: each.value)
        status, questions = "paused" if waiting else "done", [each.value for each in self.interrupts]
        return Snapshot(status, plain(snapshot.values), sorted({task.name for task in waiting}), questions)
