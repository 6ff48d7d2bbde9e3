"""The graphs of a script, by name: compiled graphs, builders, and functions that make either."""

import contextlib
import inspect
import io
from types import FunctionType
from typing import Any

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from wit_world.imports import host

from osier_runtime import bundle, varying
from osier_runtime.script import Script
from osier_runtime.wire import loads

from .config import run_context
from .description import describe
from .plan import Graph
from .problems import Refusal
from .task import wait

MAKERS = {"StateGraph", "create_agent", "create_react_agent", "create_supervisor", "create_swarm", "create_deep_agent"}
RUNNERS = {"invoke", "ainvoke", "stream", "astream", "astream_events", "batch", "abatch"}


class Catalog:
    def __init__(self, script: Script) -> None:
        self.script = script
        # An id that a library gave to an object of the top level is meant to last, as it would in LangGraph's process.
        self.varies = varying.Variation.OWN_CALL in script.variation
        # A factory's graph is the one that it makes of an empty config.
        self.graphs: dict[str, Graph] = {}
        self.configurable: set[str] = set()
        # The context managers that factories have returned.
        self.entered = contextlib.AsyncExitStack()
        self.has_entered = False

    def prepare(self) -> None:
        """The snapshot is taken before any name is asked for, so this reads all that looks like a graph."""
        for name, value in list(vars(self.script.module).items()):
            # If it fails, it fails again for whoever asks for it.
            with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                if isinstance(value, CompiledStateGraph) or (isinstance(value, StateGraph) and not value.compiled):
                    self.graph(name).prepare()
                elif looks_like_factory(value):
                    self.prepare_factory(name, value)

    def prepare_factory(self, name: str, factory: FunctionType) -> None:
        def make() -> None:
            varying.watch(factory.__code__)
            self.graph(name)

        if varying.Variation.OWN_CALL in varying.uses_clock_or_randomness(make):
            del self.graphs[name]
        else:
            self.graphs[name].prepare()

    def names(self) -> list[str]:
        found = vars(self.script.module).items()
        return [name for name, value in found if isinstance(value, CompiledStateGraph) or looks_like_factory(value)]

    def listing(self) -> str:
        return f"it has `{'`, `'.join(names)}`" if (names := self.names()) else "it has no compiled graph"

    def graph(self, name: str) -> Graph:
        if name not in self.graphs:
            self.graphs[name] = self.build(name, {"configurable": {}, "metadata": {}})
        return self.graphs[name]

    def graph_for_task(self, name: str) -> Graph:
        if self.varies:
            self.script.evaluate()
            self.graphs.clear()
        described = self.graph(name)
        if name not in self.configurable:
            return described
        details = loads(host.task())
        names = {"thread_id": details["thread"], "run_id": details["run"]}
        graph = self.build(name, {"configurable": run_context() | names, "metadata": names})
        if difference := first_difference(describe(described), describe(graph)):
            raise Refusal(
                f"the factory `{name}` makes another graph of this run's config than of an empty one: they differ at "
                f"`{difference}`. Keep its nodes, edges and keys the same, and choose between them in a conditional edge"
            )
        return graph

    def build(self, name: str, config: dict[str, Any]) -> Graph:
        if name not in vars(self.script.module):
            raise Refusal(f"the script has no graph `{name}`; {self.listing()}")
        value = vars(self.script.module)[name]
        if callable(value) and not isinstance(value, type | Pregel):
            value = self.call_factory(name, value, config)
        if isinstance(value, StateGraph):
            value = value.compile()
        if isinstance(value, CompiledStateGraph):
            return Graph(value, name)
        if isinstance(value, Pregel):
            raise Refusal(
                f"`{name}` is of the functional API (`@entrypoint`) or a bare `Pregel`; only a `StateGraph` runs"
            )
        raise Refusal(f"`{name}` gives a `{type(value).__name__}`, which is not a `StateGraph`; {self.listing()}")

    def call_factory(self, name: str, factory: Any, config: dict[str, Any]) -> Any:
        parameters = wanted_parameters(factory)
        if len(parameters) > 1 or parameters == ["runtime"]:
            raise Refusal(f"the factory `{name}` takes `{'`, `'.join(parameters)}`, but can only be given a config")
        if parameters:
            self.configurable.add(name)
        made = factory(config) if parameters else factory()
        if inspect.iscoroutine(made):
            return wait(made)
        if isinstance(made, contextlib.AbstractAsyncContextManager):
            self.has_entered = True
            return wait(self.entered.enter_async_context(made))
        if isinstance(made, contextlib.AbstractContextManager):
            self.has_entered = True
            return self.entered.enter_context(made)
        return made

    def close(self) -> None:
        if self.has_entered:
            wait(self.entered.aclose())


def wanted_parameters(factory: Any) -> list[str]:
    """Those without a default, and `config` even with one. The code is read, since annotations may not evaluate."""
    function = inspect.unwrap(factory)
    if not isinstance(function, FunctionType):
        found = inspect.signature(factory).parameters.values()
        return [it.name for it in found if it.default is it.empty and it.kind <= it.POSITIONAL_OR_KEYWORD]
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    required = list(names[: len(names) - len(function.__defaults__ or ())])
    return required or [name for name in names[:1] if name == "config"]


def looks_like_factory(value: Any) -> bool:
    """Whether a function is safe to call before it is asked for: it builds a graph, and does not run it."""
    if not isinstance(value, FunctionType) or not bundle.is_own(value.__code__.co_filename):
        return False
    names = set(value.__code__.co_names)
    return bool(names & MAKERS) and not names & RUNNERS and wanted_parameters(value) in ([], ["config"])


def first_difference(first: Any, second: Any) -> str | None:
    """The dotted path of a place where two descriptions differ."""
    for name in [*first, *second]:
        ours, theirs = first.get(name), second.get(name)
        if ours != theirs:
            is_nested = isinstance(ours, dict) and isinstance(theirs, dict)
            return f"{name}.{first_difference(ours, theirs)}" if is_nested else str(name)
    return None
