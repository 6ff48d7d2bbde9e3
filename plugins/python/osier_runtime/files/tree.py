"""What is at each path. The root is the graph's folder, and is also the working directory."""

import errno
import os
import posixpath
from functools import cache
from typing import Any

from wit_world.imports import host

from .. import bundle

SCRATCH = "tmp"
NOT_FOUND = "a node has no files but its packages', those that `allow.files` grants, and those it writes in /tmp"
READ_ONLY = "a node can write only in /tmp, which lasts for one task; to keep data, return it or use `ctx.memory`"

scratch_files: dict[str, bytearray] = {}
scratch_folders: dict[str, set[str]] = {SCRATCH: set()}


@cache
def granted_sizes() -> dict[str, int]:
    return dict(host.files())


@cache
def granted_folders() -> dict[str, set[str]]:
    folders = {"": {SCRATCH}}
    for path in granted_sizes():
        bundle.add_to_folders(folders, path)
    return folders


def finish_loading() -> None:
    granted_sizes.cache_clear()
    granted_folders.cache_clear()


def error(code: int, given: Any, message: str | None = None) -> OSError:
    return OSError(code, message or os.strerror(code), os.fspath(given))


def resolve(given: Any) -> str:
    """A path from the root, with no `/` in front."""
    if not (path := os.fsdecode(given)):
        raise error(errno.ENOENT, given)
    return posixpath.normpath(f"/{path}").lstrip("/")


def size(path: str) -> int | None:
    """`None` unless it is a file."""
    content = scratch_files.get(path, bundle.FILES.get(bundle.locate(path)))
    if content is not None:
        return len(content)
    return None if path.startswith(bundle.PACKAGES) else granted_sizes().get(path)


def content(path: str) -> bytearray | memoryview | bytes | None:
    found = scratch_files.get(path, bundle.FILES.get(bundle.locate(path)))
    return host.read_file(path) if found is None and size(path) is not None else found


def names(path: str) -> set[str] | None:
    """`None` unless it is a folder."""
    if f"{path}/".startswith(bundle.PACKAGES):
        return bundle.FOLDERS.get(path)
    found = [scratch_folders.get(path), bundle.FOLDERS.get(bundle.locate(path)), granted_folders().get(path)]
    if all(folder is None for folder in found):
        return None
    return {name for folder in found for name in folder or ()}


def exists(path: str) -> bool:
    return size(path) is not None or names(path) is not None


def check_writable(path: str, given: Any) -> None:
    if not path.startswith(f"{SCRATCH}/"):
        raise error(errno.EACCES, given, READ_ONLY)
    if posixpath.dirname(path) not in scratch_folders:
        raise error(errno.ENOENT, given)


def siblings(path: str) -> set[str]:
    return scratch_folders[posixpath.dirname(path)]


def add(path: str, entry: bytearray | set[str]) -> None:
    siblings(path).add(posixpath.basename(path))
    if isinstance(entry, set):
        scratch_folders[path] = entry
    else:
        scratch_files[path] = entry


def remove(path: str) -> bytearray | set[str]:
    siblings(path).remove(posixpath.basename(path))
    return scratch_files.pop(path) if path in scratch_files else scratch_folders.pop(path)
