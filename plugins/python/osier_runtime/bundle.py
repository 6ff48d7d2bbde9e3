"""The script's own modules and packages: the only files that a node has. They are read-only."""

import builtins
import errno
import io
import json
import os
import posixpath
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.resources.abc import Traversable, TraversableResources
from types import CodeType
from typing import IO, Any

from . import varying

PACKAGES = "site-packages/"

FILES: dict[str, memoryview] = {}
FOLDERS: set[str] = set()
# The files that the script's author wrote, as opposed to installing them.
OWN: list[str] = []
# The native extension modules that were left out, each with the name and version of its distribution.
NATIVE_MODULES: dict[str, str] = {}


def mount(script: bytes) -> str:
    """Takes a line of JSON that names the files, then their bytes. Returns the name of the main one."""
    start = script.index(b"\n") + 1
    header = json.loads(script[:start])
    for path, size in header["files"].items():
        FILES[path] = memoryview(script)[start : start + size]
        start += size
        while path := posixpath.dirname(path):
            FOLDERS.add(path)
    NATIVE_MODULES.update(header["native_modules"])
    OWN.extend(filter(is_own, FILES))
    return str(header["main"])


def is_own(path: object) -> bool:
    return isinstance(path, str) and path in FILES and not path.startswith(PACKAGES)


def read(path: Any) -> bytes:
    content = FILES.get(posixpath.normpath(os.fsdecode(path)).lstrip("/"))
    if content is None:
        advice = "a node has no files, except those inside its packages; use `ctx.config`, state or `ctx.http`"
        raise FileNotFoundError(errno.ENOENT, advice, os.fspath(path))
    return bytes(content)


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    *_rest: Any,
    **_options: Any,
) -> IO[Any]:
    if isinstance(file, int) or set(mode) & set("wax+"):
        raise PermissionError(errno.EACCES, "a node has no files to write; return a delta or use `ctx.memory`", file)
    content = io.BytesIO(read(file))
    return content if "b" in mode else io.TextIOWrapper(content, encoding or "utf-8", errors, newline)


@dataclass
class Resource(Traversable, TraversableResources):
    """A file or folder, as `importlib.resources` and `importlib.metadata` want one."""

    path: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def files(self) -> "Resource":
        return self

    def is_dir(self) -> bool:
        return self.path in FOLDERS

    def is_file(self) -> bool:
        return self.path in FILES

    def iterdir(self) -> Iterator["Resource"]:
        return (Resource(path) for path in sorted([*FILES, *FOLDERS]) if posixpath.dirname(path) == self.path)

    def joinpath(self, *descendants: Any) -> "Resource":
        return Resource(posixpath.normpath(posixpath.join(self.path, *descendants)))

    def open(self, mode: str = "r", *args: Any, **options: Any) -> Any:
        return open_file(self.path, mode, -1, *args, **options)

    def read_bytes(self) -> bytes:
        return read(self.path)

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:
        return str(self.open(encoding=encoding, errors=errors).read())


@cache
def compiled(path: str) -> CodeType:
    try:
        code = compile(read(path), path, "exec", dont_inherit=True)
    except (SyntaxError, UnicodeDecodeError) as error:
        # Python names no file for these.
        if getattr(error, "filename", None):
            raise
        raise SyntaxError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if is_own(path):
        varying.watch(code)
    return code


@dataclass
class Loader(SourceLoader):
    path: str

    def get_filename(self, fullname: str) -> str:
        return self.path

    def get_data(self, path: str) -> bytes:
        return read(path)

    def get_code(self, fullname: str) -> CodeType:
        return compiled(self.path)

    def get_resource_reader(self, fullname: str) -> Resource:
        return Resource(posixpath.dirname(self.path))


def spec_for(name: str, path: str) -> ModuleSpec:
    spec = ModuleSpec(name, Loader(path), origin=path)
    spec.has_location = True
    if posixpath.basename(path) == "__init__.py":
        spec.submodule_search_locations = [posixpath.dirname(path)]
    return spec


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stems = [root + name.replace(".", "/") for root in ("", PACKAGES)]
        for stem in stems:
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if file in FILES:
                    return spec_for(name, file)
        folders = [stem for stem in stems if stem in FOLDERS]
        if not folders or name.partition(".")[0] in sys.stdlib_module_names:
            return None
        namespace = ModuleSpec(name, None)
        namespace.submodule_search_locations = folders
        return namespace

    def find_distributions(self, context: Any) -> Iterator[Any]:
        from importlib.metadata import PathDistribution, Prepared  # type: ignore[attr-defined]

        wanted = context.name and Prepared.normalize(context.name)
        for folder in Resource(PACKAGES.rstrip("/")).iterdir():
            if folder.name.endswith(".dist-info") and wanted in (None, Prepared.normalize(folder.name.split("-")[0])):
                yield PathDistribution(folder)  # type: ignore[arg-type]


def install() -> None:
    # Ahead of the standard library, as a script's folder is.
    sys.meta_path.insert(-1, Finder())
    for module in (builtins, io):
        vars(module).update(open=open_file)
