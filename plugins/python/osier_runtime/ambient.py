"""Printing, sleeping and `random`, made to work in tasks that all start from one memory snapshot."""

import io
import math
import random
import sys
import time
from collections.abc import Callable
from typing import Any

from wit_world.imports import host

from .calls import Call

_loading = True
# What the top level printed. It runs once, ahead of time, but belongs in the log of every task.
_early_prints: list[str] = []


class Log(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        text = str(data, "utf-8", "backslashreplace")
        if _loading:
            _early_prints.append(text)
        else:
            host.log(text)
        return len(data)


# The host takes whole lines.
LOG = io.TextIOWrapper(Log(), "utf-8", "backslashreplace", line_buffering=True)  # type: ignore[type-var]


def printed_early() -> str:
    LOG.flush()
    return "".join(_early_prints)


def finish_loading() -> None:
    global _loading
    LOG.flush()
    _loading = False


def is_loading() -> bool:
    return _loading


def print_again() -> None:
    if _early_prints:
        host.log(printed_early())


def sleep(seconds: float) -> None:
    Call("sleep", math.ceil(seconds * 1000)).result()


def reseed_on_first_use() -> None:
    """Reseeds, on its first use in a task, each generator that the system seeded before the memory snapshot."""
    generator: Any = random.Random
    native_seed = generator.seed

    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        native_seed(self, a, version)
        self._seed_is_shared = a is None and _loading

    def reseeding(draw: Callable[..., Any]) -> Callable[..., Any]:
        def method(self: Any, *args: Any) -> Any:
            if self._seed_is_shared and not _loading:
                self.seed(host.random() << 64 | host.random())
            return draw(self, *args)

        return method

    generator._seed_is_shared = False
    generator.seed = seed
    generator.random, generator.getrandbits = reseeding(generator.random), reseeding(generator.getrandbits)
    default = vars(random)["_inst"]
    default.seed()
    vars(random).update(seed=default.seed, random=default.random, getrandbits=default.getrandbits)


def install() -> None:
    vars(sys).update(stdout=LOG, stderr=LOG, __stdout__=LOG, __stderr__=LOG, stdin=io.StringIO())
    vars(time).update(sleep=sleep)
    sys.set_int_max_str_digits(0)
    reseed_on_first_use()
