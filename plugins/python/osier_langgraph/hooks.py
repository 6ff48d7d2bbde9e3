"""The places where LangGraph itself is changed. Outside a described graph's task, each behaves as before."""

from functools import wraps
from types import FunctionType
from typing import Any

from langgraph import types
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from pydantic import TypeAdapter, ValidationError
from wit_world.imports import host

from osier_runtime.wire import dumps, loads

from . import values
from .problems import Refusal
from .store import HostStore
from .task import Task


def install() -> None:
    redirect_interrupt()
    watch_invoked_graphs()
    watch_invoked_results()
    redirect_own_store()


def ask(value: Any, response_schema: Any = None) -> Any:
    try:
        question = dumps(values.plain(value))
    except Refusal as refusal:
        raise Refusal(f"`interrupt` cannot ask its question: {refusal}") from None
    while True:
        answer = loads(host.interrupt(question))
        if response_schema is None or isinstance(response_schema, dict):
            return answer
        try:
            return TypeAdapter(response_schema).validate_python(answer)
        except ValidationError as error:
            # The answer is in the journal for good, so failing would leave no way to give a better one.
            print(f"The answer does not fit `response_schema`, so the question is asked again. {error}")


def redirect_interrupt() -> None:
    """Replaces the function's code, since modules have already imported it by name."""
    function: Any = types.interrupt
    original = FunctionType(function.__code__, function.__globals__)
    original.__kwdefaults__ = function.__kwdefaults__

    def dispatch(value: Any, **options: Any) -> Any:
        return (ask if Task.current else original)(value, **options)

    def interrupt(value: Any, **options: Any) -> Any:
        return globals()["_osier_interrupt"](value, **options)

    vars(types)["_osier_interrupt"] = dispatch
    function.__code__ = interrupt.__code__


def watch_invoked_graphs() -> None:
    """Every way of running a graph begins with `_defaults`."""
    original = Pregel._defaults

    def defaults(graph: Any, *args: Any, **options: Any) -> Any:
        if Task.current:
            Task.current.invoked_keys.update(graph.channels)
        return original(graph, *args, **options)

    Pregel._defaults = defaults  # type: ignore[method-assign,assignment]


def watch_invoked_results() -> None:
    """A node that returns the result of a graph hands back the state that it passed in."""
    invoke, ainvoke = Pregel.invoke, Pregel.ainvoke

    def noted(graph: Any, given: Any, result: Any) -> Any:
        if Task.current:
            Task.current.note_result(graph, given, result)
        return result

    @wraps(invoke)
    def watched(graph: Any, input: Any, *args: Any, **options: Any) -> Any:
        return noted(graph, input, invoke(graph, input, *args, **options))

    @wraps(ainvoke)
    async def awatched(graph: Any, input: Any, *args: Any, **options: Any) -> Any:
        return noted(graph, input, await ainvoke(graph, input, *args, **options))

    Pregel.invoke, Pregel.ainvoke = watched, awatched  # type: ignore[method-assign,assignment]


def redirect_own_store() -> None:
    """A node may use the graph's store by its global name, and what it put there would end with the task."""
    batch, abatch = InMemoryStore.batch, InMemoryStore.abatch

    def replacement(store: InMemoryStore) -> HostStore | None:
        hosted = HostStore(Task.current.graph) if Task.current else None
        return hosted if hosted and store in hosted.replaced else None

    def redirected(store: InMemoryStore, ops: Any) -> Any:
        hosted = replacement(store)
        return hosted.batch(ops) if hosted else batch(store, ops)

    async def aredirected(store: InMemoryStore, ops: Any) -> Any:
        hosted = replacement(store)
        return hosted.batch(ops) if hosted else await abatch(store, ops)

    InMemoryStore.batch, InMemoryStore.abatch = redirected, aredirected  # type: ignore[method-assign,assignment]
