"""Does at load time what every task would otherwise do anew: imports within functions, and a client's first call."""

import contextlib
import sys
from typing import Any

from . import bundle, stdlib, warm_up


def packages(imports: list[Any], own_modules: list[str]) -> None:
    """Skipped if one of the author's modules shadows a library, since those are not there yet."""
    if not any(name in sys.stdlib_module_names or is_library(name) for name in own_modules):
        libraries(imports)


def libraries(imports: list[Any]) -> None:
    """`imports` has the module and the names of each import statement."""
    for module, names in imports:
        if is_library(module):
            # If it fails, it fails again at the line that asks for it.
            with contextlib.suppress(Exception):
                __import__(module, fromlist=names)
    warm_up.imported_clients()
    warm_up.models_of_the_script()


def is_library(name: str) -> bool:
    installed = bundle.PACKAGES + name.partition(".")[0]
    is_installed = installed in bundle.FOLDERS or f"{installed}.py" in bundle.FILES
    return is_installed or name in stdlib.MODULES or name in bundle.EXTENSIONS
