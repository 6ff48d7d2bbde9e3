"""The exports of the `interpreter` world. This module's top level runs once, when the interpreter is built."""

import gc
from collections.abc import Callable
from inspect import CO_VARARGS
from types import CoroutineType, FunctionType
from typing import Any

from componentize_py_types import Err
from wit_world.imports import host

from osier_runtime import (
    ambient,
    bundle,
    environment,
    errors,
    files,
    graphs,
    ids,
    loop,
    network,
    preload,
    snapshot,
    stdlib,
    threads,
    unavailable,
)
from osier_runtime.ctx import Context
from osier_runtime.script import Script
from osier_runtime.state import State
from osier_runtime.wire import dumps, loads

STATE = State()
CTX = Context()


class WitWorld:
    script: Script

    def load(self, script: bytes) -> None:
        """Takes a whole script, or its layers one after the other."""
        try:
            for layer in bundle.mount(script):
                load_layer(layer)
        except BaseException as error:
            raise Err(ambient.printed_early() + errors.describe(error)) from error
        snapshot.freeze()

    def functions(self) -> list[str]:
        return list(self.script.functions)

    def describe(self, name: str) -> str:
        try:
            return graphs.adapter().describe(name)
        except BaseException as error:
            raise failure(error) from error

    def run(self, function: str) -> str:
        try:
            if "/" in function:
                return graphs.adapter().run(function)
            node = self.script.find(function)
            if self.script.runs_per_task:
                self.script.evaluate()
                node = self.script.find(function)
            else:
                ambient.print_again()
            delta = call(node, STATE) if takes_only_state(node) else call(node, STATE, CTX)
            if delta is STATE:
                raise TypeError("the node returned `state` itself; return a delta with only the keys that change")
            return "{}" if delta is None else dumps(delta)
        except BaseException as error:
            host.report_causes(errors.cause_messages(error))
            raise failure(error) from error
        finally:
            ambient.LOG.flush()

    def reduce(self, function: str, current: str | None, write: str) -> str:
        try:
            if "/" in function:
                return graphs.adapter().reduce(function, current, write)
            reducer = self.script.find(function)
            return dumps(call(reducer, None if current is None else loads(current), loads(write)))
        except BaseException as error:
            raise failure(error) from error


def failure(error: BaseException) -> Err[str]:
    return Err(error.value if isinstance(error, Err) else errors.describe(error))


def load_layer(header: dict[str, Any]) -> None:
    environment.install()
    if "main" not in header:
        preload.packages(header["imports"], header["own_modules"])
        graphs.prepare()
        snapshot.reserve(6 << 20)
        return
    WitWorld.script = Script(header["main"])
    preload.libraries(header["imports"])
    graphs.prepare(WitWorld.script)
    environment.finish_loading()
    files.finish_loading()
    ambient.finish_loading()


def takes_only_state(node: object) -> bool:
    """Reads the code object, since `inspect.signature` would evaluate annotations and cost more than a task."""
    return isinstance(node, FunctionType) and node.__code__.co_argcount == 1 and not node.__code__.co_flags & CO_VARARGS


def call(function: Callable[..., Any], *args: Any) -> Any:
    result = function(*args)
    return loop.run(result) if isinstance(result, CoroutineType) else result


stdlib.install()
bundle.install()
unavailable.install()
loop.install()
ambient.install()
files.install()
ids.install()
network.install()
threads.install()
gc.collect()
snapshot.fill_holes()
snapshot.reserve(4 << 20)
snapshot.freeze()
