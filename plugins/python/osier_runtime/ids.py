"""Reseeds the generator inside `uuid_utils`, which would otherwise give every task the ids that follow the snapshot."""

from collections.abc import Callable
from typing import Any

from . import adapters, ambient

DRAWING = ("uuid1", "uuid4", "uuid6", "uuid7", "_uuid4_int", "_uuid7_int")


def adapt_uuid_utils(module: Any) -> None:
    is_seed_shared = False

    def reseeding(draw: Callable[..., Any]) -> Callable[..., Any]:
        def function(*args: Any, **keywords: Any) -> Any:
            nonlocal is_seed_shared
            if ambient.is_loading():
                is_seed_shared = True
            elif is_seed_shared:
                is_seed_shared = False
                reseed()
            return draw(*args, **keywords)

        return function

    def reseed() -> None:
        if not hasattr(module, "reseed"):
            raise RuntimeError("this version of `uuid_utils` would repeat its ids in every task; use a later one")
        module.reseed()

    for name in DRAWING:
        if hasattr(module, name):
            setattr(module, name, reseeding(getattr(module, name)))


def install() -> None:
    adapters.BY_MODULE["uuid_utils._uuid_utils"] = adapt_uuid_utils
