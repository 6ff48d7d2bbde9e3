"""The functions of `os` that take a path."""

import errno
import os
import posixpath
import stat as modes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, Self
from zlib import crc32

from . import tree

# Files are known by their content alone, so all have one time. It is in 1980, before which a zip file has none.
TIME = 315_619_200
TIMES = {f"st_{kind}time{unit}": TIME * scale for kind in "amc" for unit, scale in (("", 1), ("_ns", 10**9))}


def status(path: str, size: int | None) -> os.stat_result:
    """A folder has no size."""
    mode = modes.S_IFDIR | 0o555 if size is None else modes.S_IFREG | 0o444
    if path.partition("/")[0] == tree.SCRATCH:
        mode |= 0o200
    return os.stat_result((mode, crc32(os.fsencode(path)), 1, 1, 0, 0, size or 0, TIME, TIME, TIME), TIMES)


def stat(path: Any, **_options: Any) -> os.stat_result:
    if isinstance(path, int):
        return os.fstat(path)
    resolved = tree.resolve(path)
    if not tree.exists(resolved):
        raise tree.error(errno.ENOENT, path, tree.NOT_FOUND)
    return status(resolved, tree.size(resolved))


def access(path: Any, mode: int, **_options: Any) -> bool:
    return os.path.exists(path) and (stat(path).st_mode >> 6) & mode == mode


def listdir(path: Any = None) -> list[Any]:
    path = "." if path is None else os.fspath(path)
    names = tree.names(tree.resolve(path))
    if names is None:
        stat(path)
        raise tree.error(errno.ENOTDIR, path)
    return sorted(map(os.fsencode, names)) if isinstance(path, bytes) else sorted(names)


@dataclass
class DirEntry:
    name: Any
    path: Any

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return stat(self.path)

    def inode(self) -> int:
        return self.stat().st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink


class Scandir(Iterator[DirEntry]):
    def __init__(self, path: Any = None) -> None:
        self._entries = iter([DirEntry(name, posixpath.join(path or ".", name)) for name in listdir(path)])

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *_error: object) -> None:
        self._entries = iter(())

    __exit__ = close


def mkdir(path: Any, mode: int = 0o777) -> None:
    resolved = tree.resolve(path)
    if tree.exists(resolved):
        raise tree.error(errno.EEXIST, path)
    tree.check_writable(resolved, path)
    tree.add(resolved, set())


def changeable(path: Any) -> str:
    """Resolves the path of something that is in the scratch folder."""
    stat(path)
    resolved = tree.resolve(path)
    tree.check_writable(resolved, path)
    if posixpath.basename(resolved) not in tree.siblings(resolved):
        raise tree.error(errno.EACCES, path, tree.READ_ONLY)
    return resolved


def rmdir(path: Any, *, dir_fd: None = None) -> None:
    if listdir(path):
        raise tree.error(errno.ENOTEMPTY, path)
    tree.remove(changeable(path))


def unlink(path: Any, *, dir_fd: None = None) -> None:
    if os.path.isdir(path):
        raise tree.error(errno.EISDIR, path)
    tree.remove(changeable(path))


def rename(src: Any, dst: Any) -> None:
    source, target = changeable(src), tree.resolve(dst)
    tree.check_writable(target, dst)
    if source == target:
        return
    if target.startswith(f"{source}/"):
        raise tree.error(errno.EINVAL, dst)
    if tree.exists(target):
        (rmdir if source in tree.scratch_folders else unlink)(dst)
    if source in tree.scratch_folders:
        tree.add(target, set())
        for name in listdir(source):
            rename(f"{source}/{name}", f"{target}/{name}")
        tree.remove(source)
    else:
        tree.add(target, tree.remove(source))


def set_attributes(path: Any, *_values: Any, **_options: Any) -> None:
    """Modes and times are not kept."""
    changeable(path)


def readlink(path: Any) -> NoReturn:
    stat(path)
    raise tree.error(errno.EINVAL, path)


OS_FUNCTIONS: dict[str, Any] = {
    "access": access,
    "chmod": set_attributes,
    "listdir": listdir,
    "lstat": stat,
    "mkdir": mkdir,
    "readlink": readlink,
    "remove": unlink,
    "rename": rename,
    "replace": rename,
    "rmdir": rmdir,
    "scandir": Scandir,
    "stat": stat,
    "unlink": unlink,
    "utime": set_attributes,
}
