"""Runs a script's top level, and finds its functions."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from componentize_py_types import Err

from . import bundle, varying


class Script:
    def __init__(self, path: str) -> None:
        self.path = path
        self.variation = varying.uses_clock_or_randomness(self.evaluate)
        self.runs_per_task = bool(self.variation)

    def evaluate(self) -> None:
        for name in own_modules():
            del sys.modules[name]
        name = bundle.module_name(self.path)
        if "/" in self.path:
            # Its package comes first, and may import it.
            module = import_module(name)
        else:
            module = module_from_spec(bundle.spec_for(name, self.path))
            sys.modules.setdefault(name, module)
            bundle.Loader(self.path).exec_module(module)
        self.module = module
        self.functions = dict(public_functions(module))
        own = [function for function in self.functions.values() if getattr(function, "__module__", None) == name]
        candidates = own or list(self.functions.values())
        self.default = self.functions.get("default") or (candidates[0] if len(candidates) == 1 else None)

    def find(self, name: str) -> Callable[..., Any]:
        function = self.functions.get(name) if name else self.default
        if function is not None:
            return function
        if not self.functions:
            raise Err("the script defines no function; write `def name(state, ctx):`")
        problem = f"defines no function `{name}`" if name else "has several functions, so add `#name` to its path"
        raise Err(f"the script {problem}; it defines `{'`, `'.join(self.functions)}`")


def own_modules() -> list[str]:
    """The author's modules that have been imported."""
    names = map(bundle.module_name, bundle.OWN)
    return [name for name in set(names) if bundle.is_own(getattr(sys.modules.get(name), "__file__", None))]


def public_functions(module: ModuleType) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The module's callables, except classes, private names and what was imported from a library."""
    for name, value in vars(module).items():
        if name.startswith("_") or not callable(value) or isinstance(value, type):
            continue
        home = sys.modules.get(getattr(value, "__module__", None) or "builtins", module)
        foreign = home is not module and not bundle.is_own(getattr(home, "__file__", None))
        if not foreign or not (hasattr(home, name) or home.__name__ in ("builtins", "typing", "collections.abc")):
            yield name, value
