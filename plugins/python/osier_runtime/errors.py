"""Errors as the script's author should see them: with their own files and lines, and none of the SDK's."""

import contextlib
import traceback

from . import bundle, unavailable
from .wire import printable

SHOWN_FRAMES = 10
SHOWN_CAUSES = 3
MAX_CAUSES = 16


def describe(error: BaseException) -> str:
    return printable("\n".join(lines(error, SHOWN_CAUSES)))


def cause_messages(error: BaseException) -> list[str]:
    """The messages of an error and its causes. The host looks for its own among them, to give the failure a kind."""
    errors = [error]
    messages = []
    for cause in errors:
        # An exception's own `__str__` may fail.
        with contextlib.suppress(Exception):
            messages.append(printable(str(cause)))
        errors.extend(direct_causes(cause)[: MAX_CAUSES - len(errors)])
    return messages


def direct_causes(error: BaseException) -> list[BaseException]:
    causes: list[BaseException] = list(getattr(error, "exceptions", ()))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return causes if earlier is None else [*causes, earlier]


def lines(error: BaseException, causes: int) -> list[str]:
    kind = type(error).__qualname__
    summary = traceback.format_exception_only(error)
    # The message leads, even for a syntax error, whose place Python puts first.
    place = [line.rstrip("\n") for line in summary if line.startswith("  ")] if isinstance(error, SyntaxError) else []
    message = "".join(summary[len(place) :]).rstrip("\n")
    report = [message.replace(f"osier.{kind}", kind, 1), *frames(error), *place]
    if isinstance(error, ModuleNotFoundError) and error.name:
        report.append(unavailable.advise(error.name))
    elif isinstance(error, ImportError):
        # `from package import module` reports a missing module as a missing name.
        module = f"{error.name}.{error.name_from}"
        if module in bundle.NATIVE_MODULES:
            report.append(unavailable.advise(module))
    for cause in direct_causes(error)[:causes]:
        first, *rest = lines(cause, causes - 1)
        report += [f"caused by {first}", *rest]
    return report


def is_shown(file: str) -> bool:
    return file in bundle.FILES and not file.startswith(f"{bundle.PACKAGES}osier_")


def frames(error: BaseException) -> list[str]:
    stack = [(frame.f_code, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    stack = [(code, number) for code, number in stack if is_shown(code.co_filename)]
    # However deep a package goes, the author's own last line stays in view.
    own = [frame for frame in stack[:-SHOWN_FRAMES] if bundle.is_own(frame[0].co_filename)]
    report = []
    for code, number in own[-1:] + stack[-SHOWN_FRAMES:]:
        source = b"".join(bundle.read(code.co_filename).splitlines()[number - 1 : number])
        text = source.decode("utf-8-sig", "backslashreplace").strip()
        report.append(f'  File "{code.co_filename}", line {number}, in {code.co_name}\n    {text}')
    return report
