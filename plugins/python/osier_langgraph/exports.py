"""What the interpreter calls."""

from componentize_py_types import Err

from osier_runtime import ambient
from osier_runtime.script import Script
from osier_runtime.warm_up import models_of_the_script
from osier_runtime.wire import dumps

from . import description, hooks, values, warming
from .catalog import Catalog
from .keys import UNSET
from .problems import Refusal
from .task import Task

_catalog: Catalog


def warm_up() -> None:
    hooks.install()
    warming.run_samples()


def load(script: Script) -> None:
    global _catalog
    _catalog = Catalog(script)
    _catalog.prepare()
    # Factories may have made more.
    models_of_the_script()


def describe(name: str) -> str:
    try:
        return dumps(description.describe(_catalog.graph(name)))
    except Refusal as refusal:
        raise Err(str(refusal)) from None


def run(function: str) -> str:
    if not _catalog.varies:
        ambient.print_again()
    try:
        graph = _catalog.graph_for_task(function.partition("/")[0])
        if function in graph.tasks:
            return Task(graph.tasks[function]).run()
        if function in graph.routers:
            return Task(graph.routers[function]).route()
        raise Refusal(f"the script's graph has no node `{function}`")
    except Refusal as refusal:
        raise Err(str(refusal)) from None
    finally:
        _catalog.close()


def reduce(function: str, current: str | None, write: str) -> str:
    try:
        key = _catalog.graph(function.partition("/")[0]).reducers.get(function)
        if key is None:
            raise Refusal(f"the script's graph has no reducer `{function}`")
        return dumps(values.encode(key.fold(UNSET if current is None else key.decode(current), key.decode(write))))
    except Refusal as refusal:
        raise Err(str(refusal)) from None
