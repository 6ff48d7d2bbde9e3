"""`os.environ`, which each task fetches from the host when it first looks at it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from wit_world.imports import host

VIEWS: tuple[Any, ...] = (os.environ, os.environb)

_variables: dict[bytes, bytes] | None = None
# What the top level set or, with `None`, removed. It holds for every task.
_changes: dict[bytes, bytes | None] = {}


class Environ(os._Environ):  # type: ignore[type-arg]
    @cached_property
    def _data(self) -> dict[bytes, bytes]:
        global _variables
        if _variables is None:
            _variables = {name: value for name, value in (granted() | _changes).items() if value is not None}
        return _variables


def granted() -> dict[bytes, bytes]:
    return {name.encode(): value.encode() for name, value in host.environment()}


def replace(variables: dict[bytes, bytes] | None) -> None:
    global _variables
    _variables = variables
    for view in VIEWS:
        vars(view).pop("_data", None)


@contextmanager
def emptied() -> Iterator[None]:
    before = _variables
    replace({})
    try:
        yield
    finally:
        replace(before)


def finish_loading() -> None:
    if _variables is not None:
        given = granted()
        _changes.update({name: _variables.get(name) for name, _ in given.items() ^ _variables.items()})
    replace(None)


def install() -> None:
    """Waits for the first `load`, before which componentize-py empties and refills `os.environ`."""
    for view in VIEWS:
        view.__class__ = Environ
    replace(_variables)
