"""A compiled `StateGraph`, worked out once into what its tasks need."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import CachePolicy
from pydantic import BaseModel

from .actions import Action
from .keys import Custom, Key, Messages, has_same_reducer, key_for, repeats
from .problems import Refusal
from .usage import Usage

MANAGED = ("RemainingStepsManager", "IsLastStepManager")


class Graph:
    """`path` is the exported name, then that of each subgraph's node. Every function's name begins with it."""

    def __init__(self, compiled: Any, path: str, parent: "Graph | None" = None) -> None:
        self.compiled = compiled
        self.builder = compiled.builder
        self.path = path
        self.parent = parent
        # From the top graph to this one.
        self.lineage: list[Graph] = [*parent.lineage, self] if parent else [self]
        # These three are of the whole tree, by function name.
        self.tasks: dict[str, Node] = parent.tasks if parent else {}
        self.routers: dict[str, Node] = parent.routers if parent else {}
        self.reducers: dict[str, Custom] = parent.reducers if parent else {}
        self.check()
        self.keys = {name: self.key(name, channel) for name, channel in self.builder.channels.items()}
        self.managed = {name: manager.__name__ for name, manager in self.builder.managed.items()}
        specs = self.builder.nodes.items()
        names = [name for name, spec in specs if not getattr(spec, "is_error_handler", False)]
        self.routes_at_start = bool(self.builder.branches.get(START))
        self.nodes = {name: Node(self, name) for name in [START] * self.routes_at_start + names}

    def check(self) -> None:
        name = f"`{self.path}`"
        if "__root__" in self.builder.channels:
            raise Refusal(f"the state of {name} is one value (a root channel), which is not supported; give it keys")
        for key, manager in self.builder.managed.items():
            if manager.__name__ not in MANAGED:
                raise Refusal(
                    f"the key `{key}` of {name} is the managed value `{manager.__name__}`, which is not supported"
                )
        if self.parent and self.compiled.checkpointer is True:
            raise Refusal(f"the subgraph {name} has `checkpointer=True`, but a subgraph keeps no state between calls")
        if self.compiled.step_timeout:
            raise Refusal(
                f"{name} has a `step_timeout`, which is not supported; set `limits.timeout` in the graph file"
            )

    def key(self, name: str, channel: Any) -> Key:
        key = key_for(name, channel)
        outer = self.parent.keys.get(name) if self.parent else None
        key.inherits_messages = outer is not None and (isinstance(outer, Messages) or outer.inherits_messages)
        if isinstance(key, Custom):
            if isinstance(outer, Custom) and has_same_reducer(outer, key):
                key.reducer = outer.reducer
            else:
                key.reducer = f"#{self.path}/:{name}"
                self.reducers[key.reducer[1:]] = key
        return key

    def keys_of(self, schema: Any) -> list[str]:
        return [name for name in self.builder.schemas[schema] if name in self.keys]

    def edges_from(self, name: str) -> list[str]:
        return sorted(end for start, end in self.builder.edges if start == name and end != END)

    def prepare(self) -> None:
        """Does ahead what a task would do on first use."""
        for node in self.tasks.values():
            _ = node.reader, node.handler
            node.action.prepare()
        for node in self.routers.values():
            _ = node.branches


class Reader:
    """The state that one function takes."""

    def __init__(self, graph: Graph, schema: Any, usage: Usage) -> None:
        is_class = isinstance(schema, type) and (issubclass(schema, BaseModel) or is_dataclass(schema))
        self.mapper: Callable[[dict[str, Any]], Any] | None = (lambda fields: schema(**fields)) if is_class else None
        self.usage = usage
        self.takes_all = is_class or usage.keys is None
        names = [name for name in graph.builder.schemas[schema] if self.takes_all or name in (usage.keys or ())]
        self.keys = [graph.keys[name] for name in names if name in graph.keys]
        self.managed = [name for name in names if name in graph.managed]


class Branch:
    def __init__(self, node: "Node", spec: Any) -> None:
        self.action = Action(spec.path)
        self.ends = spec.ends
        self.has_schema = spec.input_schema is not None
        self.reader = Reader(node.graph, spec.input_schema or node.schema, self.action.usage)


class Node:
    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name
        self.function = f"{graph.path}/{name}"
        self.spec = graph.builder.nodes.get(name)
        self.schema = self.spec.input_schema if self.spec else graph.builder.state_schema
        self.edges = graph.edges_from(name)
        self.branch_specs = list(graph.builder.branches.get(name, {}).values())
        self.metadata = self.setting("metadata") or {}
        self.timeout = self.setting("timeout")
        self.handler_name = self.setting("error_handler_node")
        self.retry_policies = tuple(graph.compiled.nodes[name].retry_policy or graph.compiled.retry_policy or ())
        # As in LangGraph, a policy does nothing unless the graph was compiled with a cache.
        has_cache = any(outer.compiled.cache is not None for outer in graph.lineage)
        self.cache_policy = (self.setting("cache_policy") or graph.compiled.cache_policy) if has_cache else None
        # The host's cache goes by what the node read, and would reuse a result that a `key_func` tells apart.
        if self.cache_policy and self.cache_policy.key_func is not CachePolicy().key_func:
            self.cache_policy = None
        self.subgraph = self.as_subgraph()
        if self.spec and not self.subgraph:
            graph.tasks[self.function] = self
        if self.branch_specs:
            graph.routers[f"{self.function}:router"] = self

    def setting(self, name: str) -> Any:
        return getattr(self.spec, name, None)

    def as_subgraph(self) -> Graph | None:
        runnable = self.setting("runnable")
        if not isinstance(runnable, Pregel):
            return None
        if not isinstance(runnable, CompiledStateGraph):
            raise Refusal(f"the node `{self.name}` is of the functional API (`@entrypoint`), which is not supported")
        # These policies act on the exception or the result of the whole subgraph, so it runs within one task.
        if self.retry_policies or self.handler_name or self.timeout or self.cache_policy:
            return None
        if self.would_repeat(runnable.builder):
            return None
        return Graph(runnable, self.function, self.graph)

    def would_repeat(self, builder: Any) -> bool:
        """Whether a subgraph adds to a shared key by another reducer. Only a task can work out what it added."""
        shared = builder.schemas[builder.input_schema].keys() & builder.schemas[builder.output_schema].keys()
        for name in shared & self.graph.keys.keys():
            inner, outer = key_for(name, builder.channels[name]), self.graph.keys[name]
            if type(inner) is not Key and not has_same_reducer(inner, outer) and repeats(outer):
                return True
        return False

    @cached_property
    def action(self) -> Action:
        return Action(self.spec.runnable)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.graph, self.schema, self.action.usage)

    @cached_property
    def branches(self) -> list[Branch]:
        return [Branch(self, spec) for spec in self.branch_specs]

    @cached_property
    def handler(self) -> tuple[Action, Reader] | None:
        if self.handler_name is None:
            return None
        action = Action(self.graph.builder.nodes[self.handler_name].runnable)
        return action, Reader(self.graph, self.schema, action.usage)

    def pairs(self, update: Any) -> list[tuple[str, Any]]:
        """The keys and values of an update that is an object, by LangGraph's own rules."""
        return list(self.graph.compiled.nodes[self.name].writers[0].writes[0].mapper(update))
