"""An error as Python would print it, with the program's own frames and no others."""

import sys
from traceback import StackSummary, TracebackException

from osier_runtime import unavailable
from osier_runtime.wire import printable

from .program import FILE

NO_MODULE = "only the standard library and the node's `config.packages` can be imported"


def describe(error: BaseException) -> str:
    report = TracebackException.from_exception(error, lookup_lines=False, compact=True)
    keep_own_frames(report)
    text = "".join(report.format()).rstrip("\n")
    if isinstance(error, ModuleNotFoundError) and error.name:
        text += f"\n{advise(error.name)}"
    return printable(text)


def keep_own_frames(first: TracebackException) -> None:
    reports = [first]
    for report in reports:
        report.stack = StackSummary.from_list([frame for frame in report.stack if frame.filename == FILE])
        reports.extend(filter(None, [report.__cause__, report.__context__, *(report.exceptions or ())]))


def advise(missing: str) -> str:
    top = missing.partition(".")[0]
    if top.lstrip("_") in unavailable.ADVICE:
        return unavailable.advise(missing)
    return f"`{missing}` is not available in WebAssembly" if missing in sys.stdlib_module_names else NO_MODULE
