"""An error as Python would print it, with the program's own frames and no others."""

import linecache
from traceback import StackSummary, TracebackException

from osier_runtime import unavailable
from osier_runtime.wire import printable

from .program import FILE

NO_MODULE = "only the standard library and the node's `config.packages` can be imported"


def describe(error: BaseException, code: str) -> str:
    linecache.cache[FILE] = (len(code), None, code.splitlines(keepends=True), FILE)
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
    is_known = missing.partition(".")[0].lstrip("_") in unavailable.ADVICE
    return unavailable.advise(missing) if is_known else NO_MODULE
