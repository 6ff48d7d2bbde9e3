"""Writes random programs as the Python that a user of LangGraph would."""

from graphs import is_static
from programs import SUBGRAPH_INPUT, SUBGRAPH_OUTPUT

HEADER = f"""
import operator
import os
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt

KEYS = dict(
    log=Annotated[list, operator.add],
    fuel=Annotated[int, operator.add],
    total=Annotated[int, operator.add],
    peak=Annotated[int, lambda old, new: max(old, new)],
    last=int,
    items=list,
    item=int,
    tags=Annotated[list, lambda old, new: list(dict.fromkeys(old + new))],
    table=Annotated[dict, operator.or_],
    chat=Annotated[list, add_messages],
)
State = TypedDict("State", KEYS)
Input = TypedDict("Input", {{key: KEYS[key] for key in {SUBGRAPH_INPUT}}})
Output = TypedDict("Output", {{key: KEYS[key] for key in {SUBGRAPH_OUTPUT}}})
"""
CONDITIONS = {
    "state.total % 2 == 0": 'state["total"] % 2 == 0',
    "size(state.log) % 3 != 0": 'len(state["log"]) % 3 != 0',
    "has(state.table.k1) || state.peak > 60": '"k1" in state["table"] or state["peak"] > 60',
    "state.tags.exists(tag, tag > state.last % 5)": 'any(tag > state.get("last", 0) % 5 for tag in state["tags"])',
    "state.fuel > 0": 'state["fuel"] > 0',
}
SEEN = '(state["total"] * 7 + len(state["log"]) * 3 + state["peak"] + state.get("last", 0) + len(state["chat"])) % 97'
VALUES = {
    "total": "seen % 5",
    "peak": "seen",
    "last": "seen",
    "items": "[seen, seen + 1, seen + 2][: seen % 4]",
    "tags": "[seen % 6, seen % 4]",
    "table": '{f"k{seen % 3}": mark}',
    "chat": '[{"role": "user", "content": mark, "id": f"m{seen % 4}"}]',
}


def script(programs):
    """A module with a compiled graph for each of the named programs."""
    return HEADER + "\n".join(line for name, program in programs.items() for line in graph(name, program)) + "\n"


def graph(name, program, schemas="", prefix=""):
    builder = f"{name}_builder"
    yield f"{builder} = StateGraph(State{schemas})"
    for index, node in enumerate(program.nodes.values()):
        function = f"{name}_{index}"
        if node.subgraph:
            yield from graph(
                function, node.subgraph, ", input_schema=Input, output_schema=Output", f"{prefix}{node.name}."
            )
        else:
            yield from node_function(function, node, prefix + node.name)
        handler = f', error_handler=lambda state: {{"log": ["{node.name} failed"], "fuel": -1}}' if node.handles else ""
        yield f"{builder}.add_node({node.name!r}, {function}, defer={node.defer}{handler})"
        yield from (f"{builder}.add_edge({node.name!r}, {target!r})" for target in node.edges)
        if node.route:
            yield from router(f"{function}_route", node.route)
            yield f"{builder}.add_conditional_edges({node.name!r}, {function}_route)"
    if is_static(program.start):
        yield from (f"{builder}.add_edge(START, {target!r})" for target in program.start[0].to)
    else:
        yield from router(f"{name}_start", program.start)
        yield f"{builder}.add_conditional_edges(START, {name}_start)"
    yield from (f"{builder}.add_edge({sources!r}, {target!r})" for sources, target in program.waiting_edges)
    before, after = (
        [node.name for node in program.nodes.values() if node.pause == when] for when in ("before", "after")
    )
    yield f"{name} = {builder}.compile(interrupt_before={before!r}, interrupt_after={after!r})"


def node_function(function, node, label):
    yield f"def {function}(state):"
    yield f'    seen = state["item"] if state.get("item") is not None else {SEEN}'
    if node.fails:
        yield '    if seen % 3 and os.environ["BROKEN"] == "1":'
        yield '        raise RuntimeError("broken")'
    if node.asks:
        yield f'    seen += interrupt(f"{label} saw {{seen}}")'
    yield f'    mark = f"{label}{{seen}}"'
    writes = (
        f"{key!r}: Overwrite({VALUES[key]})" if key == node.overwrites else f"{key!r}: {VALUES[key]}"
        for key in node.writes
    )
    delta = "{" + ", ".join(['"log": [mark]', '"fuel": -1', *writes]) + "}"
    if not node.choices:
        yield f"    return {delta}"
        return
    choices = ", ".join("[" + ", ".join(target(*each) for each in choice) + "]" for choice in node.choices)
    yield f"    return Command(update={delta}, goto=[{choices}][seen % {len(node.choices)}])"


def target(name, item=None):
    return repr(name) if item is None else f'Send({name!r}, {{"item": {item}}})'


def router(function, route):
    yield f"def {function}(state):"
    for arm in route:
        targets = (
            f'[{target(arm.to[0], "item")} for item in state.get("items", [1, 2])]' if arm.each else arm.to or "END"
        )
        yield f"    if {CONDITIONS[arm.when]}: return {targets}" if arm.when else f"    return {targets}"
