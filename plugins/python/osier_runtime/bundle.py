"""The script's own modules and its packages, and how they are imported."""

import importlib
import json
import posixpath
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.abc import SourceLoader
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.resources import as_file
from importlib.resources.abc import Traversable, TraversableResources
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from . import adapters, trial_runs, varying

PACKAGES = "site-packages/"
# Where componentize-py finds the compiled extensions while it builds the interpreter: the second folder on its path.
EXTENSION_FOLDER = Path("/1")
# A script may begin with this and four bytes, from which the host learns where its first layer ends.
LAYERED = b"\0layers\0"

FILES: dict[str, memoryview] = {}
# The names in each folder.
FOLDERS: dict[str, set[str]] = {}
# The files that the script's author wrote, as opposed to installing them.
OWN: list[str] = []
# The native extension modules and the installed packages that were left out, each with the reason.
NATIVE_MODULES: dict[str, str] = {}
# The ones that were linked into the interpreter, each with the path by which it is loaded.
EXTENSIONS: dict[str, str] = {}

# The script's folder within the graph's, with a `/` at its end, or nothing. An own module's `__file__` begins with it.
own_folder = ""
# The author's top-level files and folders that are not beside the script, each with its path from the graph's folder.
PLACES: dict[str, str] = {}
# The author's top-level modules that come after the standard library, as if their folder were last on `sys.path`.
APPENDED: set[str] = set()


def mount(script: bytes) -> Iterator[dict[str, Any]]:
    """Yields the header of each layer, once its files are there. A layer is a line of JSON, then the files' bytes."""
    global own_folder
    start = len(LAYERED) + 4 if script.startswith(LAYERED) else 0
    while start < len(script):
        end = script.index(b"\n", start) + 1
        header = json.loads(script[start:end])
        start = end
        own_folder = header.get("folder", "")
        PLACES.update(header.get("places", ()))
        APPENDED.update(header.get("appended", ()))
        for path, size in header["files"]:
            FILES[path] = memoryview(script)[start : start + size]
            start += size
            add_to_folders(FOLDERS, path)
        NATIVE_MODULES.update(header.get("native_modules", ()))
        OWN.extend(path for path, _ in header["files"] if is_own(path))
        yield header


def add_to_folders(folders: dict[str, set[str]], path: str) -> None:
    while path:
        path, _, name = path.rpartition("/")
        is_known = path in folders
        folders.setdefault(path, set()).add(name)
        if is_known:
            return


def locate(path: str) -> str:
    """The name in `FILES` or `FOLDERS` for a path, which may be from the graph's folder or from the script's."""
    for name, place in PLACES.items():
        if f"{path}/".startswith(f"{place}/"):
            inner = name + path[len(place) :]
            if inner in FILES or inner in FOLDERS:
                return inner
    if own_folder and f"{path}/".startswith(own_folder):
        inner = path[len(own_folder) :]
        if inner in FILES or inner in FOLDERS:
            return inner
    return path


def place_of(path: str) -> str:
    """The reverse of `locate`."""
    if path.startswith(PACKAGES):
        return path
    name, slash, rest = path.partition("/")
    return PLACES[name] + slash + rest if name in PLACES else own_folder + path


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def has_package(name: str) -> bool:
    return PACKAGES + name in FOLDERS


def is_own(path: object) -> bool:
    return isinstance(path, str) and not path.startswith(PACKAGES) and locate(path) in FILES


def read(path: str) -> bytes:
    return bytes(FILES[path])


@dataclass
class Resource(Traversable, TraversableResources):
    """A file or folder, as `importlib.resources` and `importlib.metadata` want one."""

    path: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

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
        return map(self.joinpath, sorted(FOLDERS.get(self.path, ())))

    def joinpath(self, *descendants: Any) -> "Resource":
        return Resource(posixpath.normpath(posixpath.join(self.path, *descendants)))

    def open(self, mode: str = "r", *args: Any, **options: Any) -> Any:
        return open(self.path, mode, -1, *args, **options)

    def read_bytes(self) -> bytes:
        return Path(self.path).read_bytes()

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:
        return str(self.open(encoding=encoding, errors=errors).read())


def compiled(path: str) -> CodeType:
    """The author's modules may run again for each task. A package's run once, so their code is not kept."""
    return compile_own(path) if is_own(path) else compile_file(path)


@cache
def compile_own(path: str) -> CodeType:
    code = compile_file(path)
    varying.watch(code)
    return code


def compile_file(path: str) -> CodeType:
    try:
        return compile(read(path), path, "exec", dont_inherit=True)
    except (SyntaxError, UnicodeDecodeError) as error:
        # Python names no file for these.
        if getattr(error, "filename", None):
            raise
        raise SyntaxError(f"{path} is not UTF-8 text; save it as UTF-8") from None


@dataclass
class Loader(SourceLoader):
    path: str

    def get_filename(self, fullname: str) -> str:
        return self.path

    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def exec_module(self, module: ModuleType) -> None:
        if self.path.startswith(PACKAGES):
            super().exec_module(module)
            adapters.apply(module, module.__name__)
        else:
            trial_runs.execute(compiled(self.path), FILES[self.path], vars(module))

    def get_code(self, fullname: str) -> CodeType:
        return compiled(self.path)

    def get_resource_reader(self, fullname: str) -> Resource:
        return Resource(posixpath.dirname(self.path))


class ExtensionLoader(ExtensionFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        adapters.apply(module, self.name)


def spec_for(name: str, path: str) -> ModuleSpec:
    origin = place_of(path)
    spec = ModuleSpec(name, Loader(path), origin=origin)
    spec.has_location = True
    if posixpath.basename(path) == "__init__.py":
        spec.submodule_search_locations = [posixpath.dirname(origin)]
    return spec


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in APPENDED and top in sys.stdlib_module_names:
            return None
        # A package's patch is imported just before it, and registers its changes with `adapters`.
        if f"{PACKAGES}osier_patches/{name}.py" in FILES:
            importlib.import_module(f"osier_patches.{name}")
        stems = [root + name.replace(".", "/") for root in ("", PACKAGES)]
        for stem in stems:
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if file in FILES:
                    return spec_for(name, file)
        if name in EXTENSIONS:
            return ModuleSpec(name, ExtensionLoader(name, EXTENSIONS[name]), origin=EXTENSIONS[name])
        folders = [stem for stem in stems if stem in FOLDERS]
        if not folders or top in sys.stdlib_module_names:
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


@dataclass
class FolderFinder:
    """Lets `pkgutil` list the modules in a package's folder, which is how many packages find their plugins."""

    folder: str

    def __post_init__(self) -> None:
        self.folder = locate(self.folder)
        if not self.folder or self.folder not in FOLDERS:
            raise ImportError(f"{self.folder} is not in the bundle")

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        return Finder().find_spec(name)

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        for name in sorted(FOLDERS[self.folder]):
            if posixpath.join(self.folder, name, "__init__.py") in FILES:
                yield prefix + name, True
            elif name.endswith(".py") and name != "__init__.py":
                yield prefix + name.removesuffix(".py"), False


def install() -> None:
    # Ahead of the standard library, as a script's folder is.
    sys.meta_path.insert(-1, Finder())
    sys.path_hooks.insert(0, FolderFinder)
    for path in EXTENSION_FOLDER.rglob("*.so"):
        EXTENSIONS[str(path.relative_to(EXTENSION_FOLDER)).partition(".")[0].replace("/", ".")] = str(path)
    # Otherwise a package's data file is copied to a temporary one.
    as_file.register(Resource, lambda resource: nullcontext(Path(resource)))  # type: ignore[attr-defined]
