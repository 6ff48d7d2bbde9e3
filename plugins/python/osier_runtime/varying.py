"""Detects a top level that reads the clock or draws random numbers, since that one must run again in each task."""

import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType

MODULES = {"random", "secrets", "time", "uuid", "uuid_utils.compat", "osier_runtime.ambient", "osier_runtime.ids"}
FUNCTIONS = {"date.today", "datetime.now", "datetime.today", "datetime.utcnow", "urandom"}
TOOL = sys.monitoring.OPTIMIZER_ID

_watched: list[CodeType] | None = None


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def watch(module: CodeType) -> None:
    """Within `uses_clock_or_randomness`, looks at each call that this code makes."""
    if _watched is not None:
        for code in nested(module):
            _watched.append(code)
            sys.monitoring.set_local_events(TOOL, code, sys.monitoring.events.CALL)


def uses_clock_or_randomness(work: Callable[[], None]) -> bool:
    """Calls `work`, and returns whether the author's code used the clock or randomness during it."""
    global _watched
    found = False

    def on_call(_code: CodeType, _offset: int, function: object, _argument: object) -> object:
        nonlocal found
        if isinstance(function, BuiltinFunctionType | FunctionType | MethodType):
            found |= function.__module__ in MODULES or function.__qualname__ in FUNCTIONS
        return sys.monitoring.DISABLE

    _watched = []
    sys.monitoring.use_tool_id(TOOL, "osier")
    sys.monitoring.register_callback(TOOL, sys.monitoring.events.CALL, on_call)
    work()
    for code in _watched:
        sys.monitoring.set_local_events(TOOL, code, 0)
    _watched = None
    return found
