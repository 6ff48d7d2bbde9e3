"""The plugin's one function, which returns `{value}`, `{error}` or neither. What the program prints goes to the log."""

import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from wit_world.imports import host

from osier_runtime import adapters, unavailable
from osier_runtime.ctx import Context
from osier_runtime.state import State
from osier_runtime.wire import dumps, loads, printable

from . import installed, program, snapshot, tools, tracebacks  # noqa: F401 (`installed` imports the node's packages)
from .output import Output

# The host knows such a node by this name, also once `osier build` has made it a component.
FUNCTION = "std:python"
NO_CODE = 'there is no program: give the node the input {"code": "..."}, or name a state key in `config.from`'

NAMESPACE = vars(sys.modules["__main__"])


def run(state: State) -> str:
    config = loads(host.config())
    code = find_code(loads(host.input()), config, state)
    if code is None:
        return dumps({"error": NO_CODE})
    if "functions" in config:
        NAMESPACE.update(tools.globals_for(config))
    return outcome(code, config.get("writes", ()))


def find_code(given: object, config: dict[str, Any], state: State) -> str | None:
    code = given.get("code") if isinstance(given, dict) else None
    if code is None and "from" in config:
        code = state.get(config["from"])
    return code if isinstance(code, str) else None


def outcome(code: str, writes: Sequence[str] = ()) -> str:
    try:
        value = program.run(code, NAMESPACE)
        return "{}" if value is None else f'{{"value":{as_json(value, writes)}}}'
    except SystemExit as ending:
        return "{}" if ending.code in (None, 0) else dumps({"error": tracebacks.describe(ending)})
    except BaseException as error:  # noqa: BLE001 (it is the program's result)
        return dumps({"error": tracebacks.describe(error)})


def as_json(value: object, writes: Sequence[str]) -> str:
    """The value itself if JSON can hold it, and otherwise what Python's prompt would show."""
    try:
        return dumps(value)
    except (TypeError, ValueError, RecursionError):
        # As text it would write nothing, and nobody would know.
        if isinstance(value, dict) and any(key in value for key in writes):
            raise
        return dumps(printable(repr(value)))


def no_processes(*_args: object, **_keywords: object) -> NoReturn:
    raise RuntimeError("a program cannot start processes in WebAssembly; do the work in a plain loop")


def prepare() -> None:
    # `run` has to encode the value to learn whether it can, so the interpreter need not do that again.
    vars(sys.modules["osier_interpreter"]).update(dumps=str)
    # These would otherwise fail on some function that `os` lacks.
    adapters.BY_MODULE["multiprocessing.process"] = lambda module: setattr(module.BaseProcess, "start", no_processes)
    adapters.BY_MODULE["multiprocessing.connection"] = lambda module: setattr(module, "Pipe", no_processes)
    unavailable.OVERLAP = "use a plain loop, and to overlap calls of a tool begin each with `name.start(...)`"
    snapshot.import_common_modules()
    snapshot.restore_stock_import()
    snapshot.warm_up(outcome)
    snapshot.hide_own_files()
    NAMESPACE.clear()
    NAMESPACE.update(__name__="__main__", __doc__=None, state=State(), ctx=Context(), ToolError=tools.ToolError)
    output = Output(host.log)
    vars(sys).update(stdout=output, stderr=output, __stdout__=output, __stderr__=output, argv=[program.FILE])
    snapshot.compact_once_loaded(FUNCTION)


prepare()
globals()[FUNCTION] = run
