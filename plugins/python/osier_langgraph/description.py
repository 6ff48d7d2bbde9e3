"""A graph's shape, with the keys of a graph file."""

from typing import Any

from langgraph.graph import END, START

from .plan import Graph, Node
from .problems import Refusal

# The most that the host takes from a description.
MAX_STEPS = 10_000
MAX_ATTEMPTS = 100


def describe(graph: Graph) -> dict[str, Any]:
    builder, config = graph.builder, graph.compiled.config or {}
    description: dict[str, Any] = {
        "start": [START] if graph.routes_at_start else graph.edges_from(START),
        "state": {name: key.describe() for name, key in graph.keys.items()},
        "input": graph.keys_of(builder.input_schema),
        "output": graph.keys_of(builder.output_schema),
        "nodes": {name: describe_node(node) for name, node in graph.nodes.items()},
    }
    if limit := config.get("recursion_limit"):
        description["max_steps"] = min(limit + graph.routes_at_start, MAX_STEPS)
    if limit := config.get("max_concurrency"):
        description["max_concurrency"] = limit
    return description


def describe_node(node: Node) -> dict[str, Any]:
    table: dict[str, Any] = {"join": False, "goto": [*destinations(node), "*"]}
    if node.subgraph:
        table["graph"] = describe_subgraph(node, node.subgraph)
    elif node.spec is None:
        table["run"] = f"#{node.function}:router"
    elif tasks := node.action.functional_tasks():
        raise Refusal(
            f"the node `{node.name}` calls `{tasks[0]}` of the functional API (`@task`), which is not supported"
        )
    else:
        table["run"] = f"#{node.function}"
    if node.edges:
        table["next"] = node.edges
    if node.branch_specs:
        table["router"] = f"#{node.function}:router"
    if waits := sorted(sorted(set(starts)) for starts, end in node.graph.builder.waiting_edges if end == node.name):
        table["wait_for"] = waits
    if node.setting("defer"):
        table["defer"] = True
    if pause := breakpoints(node):
        table["pause"] = pause[0] if len(pause) == 1 else "both"
    if node.retry_policies and node.spec:
        attempts = max(1, *(policy.max_attempts for policy in node.retry_policies))
        table["retry"] = {"attempts": min(attempts, MAX_ATTEMPTS)}
    if node.cache_policy and node.spec:
        table["cache"] = True if node.cache_policy.ttl is None else {"ttl": f"{round(node.cache_policy.ttl * 1000)}ms"}
    return table


def describe_subgraph(node: Node, subgraph: Graph) -> dict[str, Any]:
    description = describe(subgraph)
    hidden = node.graph.keys.keys() - node.graph.keys_of(node.schema)
    description["input"] = [name for name in description["input"] if name not in hidden]
    return description


def destinations(node: Node) -> list[str]:
    """Those that the program declares, which are drawn. Like LangGraph, a node may still go to any."""
    declared = [
        *(node.setting("ends") or ()),
        *(end for spec in node.branch_specs for end in (spec.ends or {}).values()),
    ]
    return [name for name in dict.fromkeys(declared) if name != END and name in node.graph.nodes]


def breakpoints(node: Node) -> list[str]:
    compiled = node.graph.compiled
    lists = {"before": compiled.interrupt_before_nodes, "after": compiled.interrupt_after_nodes}
    return [when for when, names in lists.items() if node.spec and (names == "*" or node.name in names)]
