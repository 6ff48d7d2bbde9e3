"""Standard output. It has no buffer, so the host has all that was printed even if it must stop the program."""

import io
from collections.abc import Callable
from typing import Any

from osier_runtime.wire import printable

# The log takes whole lines. One that ends with this goes on in the next.
UNFINISHED = "\0"


class Output(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, log: Callable[[str], object]) -> None:
        self._log = log

    @property
    def buffer(self) -> "BinaryOutput":
        return BinaryOutput(self)

    def writable(self) -> bool:
        return True

    def reconfigure(self, **_settings: object) -> None:
        """Programs call this to ask for UTF-8 or for no buffer, and it has both already."""

    def write(self, text: str, /) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if text:
            whole = text if text[-1] == "\n" else text + UNFINISHED
            self._log(whole if whole.isascii() else printable(whole))
        return len(text)


class BinaryOutput(io.RawIOBase):
    def __init__(self, output: Output) -> None:
        self._output = output

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._output.write(str(data, "utf-8", "backslashreplace"))
        return len(data)
