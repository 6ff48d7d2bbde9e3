"""Detects a top level that reads the clock or draws random numbers, since that one must run again in each task."""

import secrets
import sys
import uuid
from collections.abc import Callable, Iterator
from enum import Flag, auto
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType

MODULES = {"random", "secrets", "time", "uuid", "uuid_utils.compat", "osier_runtime.ambient", "osier_runtime.ids"}
FUNCTIONS = {"date.today", "datetime.now", "datetime.today", "datetime.utcnow", "urandom"}
# These count whoever calls them, since a library may make an id for the author's object.
ID_MAKERS = [maker.__code__ for maker in (uuid.uuid1, uuid.uuid4, secrets.token_bytes)]
TOOL = sys.monitoring.OPTIMIZER_ID

_watched: list[CodeType] | None = None


class Variation(Flag):
    OWN_CALL = auto()
    # Perhaps by a library, for an object of the author's.
    NEW_ID = auto()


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


def is_varying(function: object) -> bool:
    if isinstance(function, BuiltinFunctionType | FunctionType | MethodType):
        return function.__module__ in MODULES or function.__qualname__ in FUNCTIONS
    return False


def has_varying_default(maker: object) -> bool:
    """For a dataclass or a pydantic model, or a method of one, whose factories are called out of the author's sight."""
    owner = maker.__self__ if isinstance(maker, MethodType) else maker
    if not isinstance(owner, type):
        return False
    tables = (vars(owner).get(name) for name in ("__dataclass_fields__", "__pydantic_fields__"))
    fields = (field for table in tables if isinstance(table, dict) for field in table.values())
    return any(is_varying(getattr(field, "default_factory", None)) for field in fields)


def is_importing_a_package() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith("site-packages/")):
        frame = frame.f_back
    return frame is not None


def uses_clock_or_randomness(work: Callable[[], None]) -> Variation:
    """Calls `work`, and returns how the author's code used the clock or randomness during it."""
    global _watched
    found = Variation(0)

    def on_call(_code: CodeType, _offset: int, function: object, _argument: object) -> object:
        nonlocal found
        if is_varying(function) or has_varying_default(function):
            found |= Variation.OWN_CALL
        return sys.monitoring.DISABLE

    def on_new_id(_code: CodeType, _offset: int) -> None:
        nonlocal found
        if not is_importing_a_package():
            found |= Variation.NEW_ID

    _watched = []
    sys.monitoring.use_tool_id(TOOL, "osier")
    sys.monitoring.register_callback(TOOL, sys.monitoring.events.CALL, on_call)
    sys.monitoring.register_callback(TOOL, sys.monitoring.events.PY_START, on_new_id)
    for code in ID_MAKERS:
        sys.monitoring.set_local_events(TOOL, code, sys.monitoring.events.PY_START)
    try:
        work()
    finally:
        for code in _watched + ID_MAKERS:
            sys.monitoring.set_local_events(TOOL, code, 0)
        _watched = None
        sys.monitoring.free_tool_id(TOOL)
    return found
