"""The standard library, kept in memory. Its files exist only while the interpreter is built."""

import importlib
import marshal
import os
import sys
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from . import adapters

ROOT = Path(os.environ["PYTHONHOME"])

# For windows, terminals and installing Python.
LEFT_OUT = set(
    "__pycache__ antigravity curses ensurepip idlelib pydoc_data test tkinter turtle turtledemo venv".split()
)

# Imported ahead of time, so that they cost a script neither time nor memory of its own.
COMMON = """
    _strptime base64 bisect collections copy csv dataclasses datetime decimal enum fractions functools hashlib heapq
    hmac html itertools json logging math operator pathlib pprint random re secrets statistics string textwrap
    traceback typing unicodedata urllib.parse uuid
""".split()

# By name: whether it is a package, and its compressed bytecode.
MODULES: dict[str, tuple[bool, bytes]] = {}


class Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MODULES:
            return None
        return ModuleSpec(name, self, origin="built-in", is_package=MODULES[name][0])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        code = marshal.loads(zlib.decompress(MODULES[module.__name__][1]))
        module.__file__ = code.co_filename
        exec(code, vars(module))
        adapters.apply(module, module.__name__)


def sources(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.stem in LEFT_OUT:
            continue
        if path.suffix == ".py":
            yield path
        elif (path / "__init__.py").exists():
            yield from sources(path)


def install() -> None:
    for name in COMMON:
        importlib.import_module(name)
    for path in sources(ROOT):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if name not in sys.modules:
            code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
            MODULES[name] = (path.stem == "__init__", zlib.compress(marshal.dumps(code)))
    sys.meta_path[sys.meta_path.index(PathFinder)] = Importer()
