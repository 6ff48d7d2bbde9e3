"""Errors as the script's author should see them: with their own files and lines, and none of the SDK's."""

import traceback

from . import bundle, unavailable
from .wire import printable

SHOWN_FRAMES = 10
SHOWN_CAUSES = 3


def describe(error: BaseException) -> str:
    return printable("\n".join(lines(error, SHOWN_CAUSES)))


def lines(error: BaseException, causes: int) -> list[str]:
    kind = type(error).__qualname__
    summary = traceback.format_exception_only(error)
    # The message leads, even for a syntax error, whose place Python puts first.
    place = [line.rstrip("\n") for line in summary if line.startswith("  ")] if isinstance(error, SyntaxError) else []
    message = "".join(summary[len(place) :]).rstrip("\n")
    told = [message.replace(f"osier.{kind}", kind, 1), *frames(error), *place]
    if isinstance(error, ModuleNotFoundError) and error.name:
        told.append(unavailable.advise(error.name))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for cause in [*getattr(error, "exceptions", ()), *([earlier] if earlier else [])][:causes]:
        first, *rest = lines(cause, causes - 1)
        told += [f"caused by {first}", *rest]
    return told


def frames(error: BaseException) -> list[str]:
    stack = [(frame.f_code, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    stack = [(code, number) for code, number in stack if code.co_filename in bundle.FILES]
    # However deep a package goes, the author's own last line stays in view.
    own = [frame for frame in stack[:-SHOWN_FRAMES] if bundle.is_own(frame[0].co_filename)]
    told = []
    for code, number in own[-1:] + stack[-SHOWN_FRAMES:]:
        source = b"".join(bundle.read(code.co_filename).splitlines()[number - 1 : number])
        text = source.decode("utf-8-sig", "replace").strip()
        told.append(f'  File "{code.co_filename}", line {number}, in {code.co_name}\n    {text}')
    return told
