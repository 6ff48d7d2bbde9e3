"""Changes that a library needs in order to work in a node. Each is made when its module is imported, if it ever is."""

from collections.abc import Callable
from typing import Any

BY_MODULE: dict[str, Callable[[Any], None]] = {}


def apply(module: object, name: str) -> None:
    if adapt := BY_MODULE.get(name):
        adapt(module)
