"""Writes random programs as the JavaScript that a user of LangGraph.js would."""

import json

from graphs import is_static
from programs import SUBGRAPH_INPUT, SUBGRAPH_OUTPUT

HEADER = f"""
import {{ Annotation, Command, END, interrupt, messagesStateReducer, Overwrite, Send, START, StateGraph }}
  from "@langchain/langgraph";

const reduced = (reducer, initial) => Annotation({{ reducer, default: () => initial }});
const KEYS = {{
  log: reduced((a, b) => a.concat(b), []),
  fuel: reduced((a, b) => a + b, 0),
  total: reduced((a, b) => a + b, 0),
  peak: reduced((a, b) => Math.max(a, b), 0),
  last: Annotation(),
  items: Annotation(),
  item: Annotation(),
  tags: reduced((a, b) => [...new Set([...a, ...b])], []),
  table: reduced((a, b) => ({{ ...a, ...b }}), {{}}),
  chat: reduced(messagesStateReducer, []),
}};
const only = (keys) => Annotation.Root(Object.fromEntries(keys.map((key) => [key, KEYS[key]])));
const State = Annotation.Root(KEYS);
const Nested = {{ state: State, input: only({SUBGRAPH_INPUT}), output: only({SUBGRAPH_OUTPUT}) }};
"""
CONDITIONS = {
    "state.total % 2 == 0": "state.total % 2 === 0",
    "size(state.log) % 3 != 0": "state.log.length % 3 !== 0",
    "has(state.table.k1) || state.peak > 60": '"k1" in state.table || state.peak > 60',
    "state.tags.exists(tag, tag > state.last % 5)": "state.tags.some((tag) => tag > (state.last ?? 0) % 5)",
    "state.fuel > 0": "state.fuel > 0",
}
SEEN = "(state.total * 7 + state.log.length * 3 + state.peak + (state.last ?? 0) + state.chat.length) % 97"
VALUES = {
    "total": "seen % 5",
    "peak": "seen",
    "last": "seen",
    "items": "[seen, seen + 1, seen + 2].slice(0, seen % 4)",
    "tags": "[seen % 6, seen % 4]",
    "table": "{ [`k${seen % 3}`]: mark }",
    "chat": '[{ role: "user", content: mark, id: `m${seen % 4}` }]',
}


def script(programs):
    """A module that exports a compiled graph for each of the named programs."""
    lines = [line for name, program in programs.items() for line in graph(name, program)]
    return HEADER + "\n".join([*lines, f"export {{ {', '.join(programs)} }};\n"])


def graph(name, program, schemas="State", prefix=""):
    builder = f"{name}_builder"
    yield f"const {builder} = new StateGraph({schemas});"
    # LangGraph.js refuses a node that nothing may lead to, as some here are.
    ends = json.dumps(list(program.nodes))
    for index, node in enumerate(program.nodes.values()):
        function = f"{name}_{index}"
        if node.subgraph:
            yield from graph(function, node.subgraph, "Nested", f"{prefix}{node.name}.")
        else:
            yield from node_function(function, node, prefix + node.name)
        handler = f', errorHandler: () => ({{ log: ["{node.name} failed"], fuel: -1 }})' if node.handles else ""
        yield f"{builder}.addNode({node.name!r}, {function}, {{ ends: {ends}, defer: {json.dumps(node.defer)}{handler} }});"
        yield from (f"{builder}.addEdge({node.name!r}, {target!r});" for target in node.edges)
        if node.route:
            yield f"{builder}.addConditionalEdges({node.name!r}, {router(node.route)});"
    if is_static(program.start):
        yield from (f"{builder}.addEdge(START, {target!r});" for target in program.start[0].to)
    else:
        yield f"{builder}.addConditionalEdges(START, {router(program.start)});"
    yield from (f"{builder}.addEdge({sources!r}, {target!r});" for sources, target in program.waiting_edges)
    before, after = (
        [node.name for node in program.nodes.values() if node.pause == when] for when in ("before", "after")
    )
    yield f"const {name} = {builder}.compile({{ interruptBefore: {before!r}, interruptAfter: {after!r} }});"


def node_function(function, node, label):
    yield f"{'async ' if node.asks or node.fails else ''}function {function}(state) {{"
    yield f"  let seen = state.item ?? {SEEN};"
    if node.fails:
        yield '  if (seen % 3 && process.env.BROKEN === "1") throw new Error("broken");'
    if node.asks:
        yield f"  seen += interrupt(`{label} saw ${{seen}}`).number;"
    yield f"  const mark = `{label}${{seen}}`;"
    writes = (
        f"{key}: new Overwrite({VALUES[key]})" if key == node.overwrites else f"{key}: {VALUES[key]}"
        for key in node.writes
    )
    delta = "{ " + ", ".join(["log: [mark]", "fuel: -1", *writes]) + " }"
    if node.choices:
        choices = ", ".join("[" + ", ".join(target(*each) for each in choice) + "]" for choice in node.choices)
        yield f"  return new Command({{ update: {delta}, goto: [{choices}][seen % {len(node.choices)}] }});"
    else:
        yield f"  return {delta};"
    yield "}"


def target(name, item=None):
    return repr(name) if item is None else f"new Send({name!r}, {{ item: {item} }})"


def router(route):
    lines = []
    for arm in route:
        targets = f"(state.items ?? [1, 2]).map((item) => {target(arm.to[0], 'item')})" if arm.each else arm.to or "END"
        lines.append(f"  if ({CONDITIONS[arm.when]}) return {targets};" if arm.when else f"  return {targets};")
    return "\n".join(["(state) => {", *lines, "}"])
