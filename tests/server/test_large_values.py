"""What a run or a dry run holds follows the values in use, and not their nesting or the length of the history."""

import json

import pytest

MAX_MIB = 400
GRAPH = """
name = "large"
start = [
  { when = "context.node == 'ask'", to = "ask" },
  { when = "context.node == 'unite'", to = "unite" },
  { when = "context.node == 'remember'", to = "remember" },
  { when = "context.node == 'route'", to = "route" },
  { to = "sub" },
]
state = { items = "union", value = "replace", n = "sum" }
output = ["n"]
nodes.ask.run = "nodes.js#ask"
nodes.unite.run = "nodes.js#unite"
nodes.remember = { run = "nodes.js#remember", allow.memory = ["notes"] }
nodes.route = { run = "nodes.js#route", route = [{ when = "state.value == []", to = "ask" }, { to = "end" }] }
nodes.sub.run = "loop.toml"
"""
LOOP = """
start = "grow"
state = { value = "replace", n = "sum" }
nodes.grow = { run = "nodes.js#grow", route = [{ when = "state.n < 120", to = "grow" }, { to = "ask" }] }
nodes.ask.run = "nodes.js#confirm"
"""
NODES = """
function nested() {
  let value = "x".repeat(10_000_000);
  for (let depth = 0; depth < 95; depth++) value = depth % 2 ? [value] : { z: value, a: 0 };
  return value;
}
export const ask = (_, ctx) => ({ n: ctx.interrupt(nested()) });
export const unite = () => ({ items: [nested()], n: 1 });
export const route = () => ({ value: nested(), n: 1 });
export function remember(_, ctx) {
  ctx.memory.put("notes", "deep", nested());
  return { n: 1 };
}
export const grow = (state) => ({ value: String(state.n % 10).repeat(4_000_000), n: 1 });
export const confirm = (_, ctx) => ({ n: ctx.interrupt("sure?") });
"""


@pytest.fixture
def large(serve, tmp_path):
    for name, text in {"graph.toml": GRAPH, "loop.toml": LOOP, "nodes.js": NODES}.items():
        (tmp_path / name).write_text(text)
    server = serve(tmp_path, key="sesame")
    server.reset_peak()
    yield server
    print("peak MiB:", server.peak_mib())
    assert server.peak_mib() < MAX_MIB


@pytest.mark.parametrize("node", ["unite", "remember", "route"])
def test_a_deeply_nested_value_costs_its_size(large, node):
    assert large.runs.wait(None, "large", input={}, context={"node": node}) == {"n": 1}


def test_a_deeply_nested_question_costs_its_size(large):
    thread = large.thread()
    assert "__interrupt__" in large.runs.wait(thread, "large", input={}, context={"node": "ask"})
    assert large.runs.wait(thread, "large", command={"resume": 2}) == {"n": 2}


def test_a_long_subgraph_is_run_resumed_and_dry_run_without_holding_its_history(large):
    """Its 120 steps replace 480 MB between them."""
    thread = large.thread()
    assert "__interrupt__" in large.runs.wait(thread, "large", input={}, context={"node": "sub"})
    assert large.runs.wait(thread, "large", command={"resume": 1}) == {"n": 121}

    large.osier("build", large.folder).check_returncode()
    component = next(large.folder.glob("dist/*.wasm"))
    replayed = large.osier("swap", large.folder, "sub/ask", component, "--dry-run", "--json")
    assert [task["differs"] for task in json.loads(replayed.stdout)] == [False]
