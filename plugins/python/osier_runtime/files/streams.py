"""`open`, and the functions of `os` that take a file descriptor."""

import errno
import io
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import folders, tree

MODE_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}


@dataclass
class OpenFile:
    path: str
    content: Any
    flags: int
    position: int = 0

    def allows(self, access: int) -> bool:
        return self.flags & (os.O_RDONLY | os.O_WRONLY | os.O_RDWR) in (access, os.O_RDWR)


_open_files: dict[int, OpenFile] = {}
# Above any that libc gives out.
_descriptors = itertools.count(1000)


def find(descriptor: int, access: int | None = None) -> OpenFile:
    file = _open_files.get(descriptor)
    if file is None or (access is not None and not file.allows(access)):
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    return file


def open_descriptor(path: Any, flags: int, mode: int = 0o777) -> int:
    resolved = tree.resolve(path)
    content = tree.content(resolved)
    if content is None and tree.names(resolved) is not None:
        raise tree.error(errno.EISDIR, path)
    if content is not None and flags & os.O_EXCL:
        raise tree.error(errno.EEXIST, path)
    if content is None and flags & os.O_CREAT:
        tree.check_writable(resolved, path)
        tree.add(resolved, content := bytearray())
    if content is None:
        raise tree.error(errno.ENOENT, path, tree.NOT_FOUND)
    file = OpenFile(resolved, content, flags)
    if file.allows(os.O_WRONLY):
        if not isinstance(content, bytearray):
            raise tree.error(errno.EACCES, path, tree.READ_ONLY)
        if flags & os.O_TRUNC:
            content.clear()
    descriptor = next(_descriptors)
    _open_files[descriptor] = file
    return descriptor


def close(descriptor: int) -> None:
    find(descriptor)
    del _open_files[descriptor]


def read(descriptor: int, size: int) -> bytes:
    file = find(descriptor, os.O_RDONLY)
    data = bytes(file.content[file.position : file.position + size])
    file.position += len(data)
    return data


def write(descriptor: int, data: Any) -> int:
    file = find(descriptor, os.O_WRONLY)
    data = bytes(memoryview(data))
    start = len(file.content) if file.flags & os.O_APPEND else file.position
    file.content += bytes(max(start - len(file.content), 0))
    file.position = start + len(data)
    file.content[start : file.position] = data
    return len(data)


def lseek(descriptor: int, offset: int, whence: int) -> int:
    file = find(descriptor)
    position = offset + (0, file.position, len(file.content))[whence]
    if position < 0:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    file.position = position
    return position


def ftruncate(descriptor: int, size: int) -> None:
    content = find(descriptor, os.O_WRONLY).content
    content[size:] = bytes(max(size - len(content), 0))


def fstat(descriptor: int) -> os.stat_result:
    file = find(descriptor)
    return folders.status(file.path, len(file.content))


def fsync(descriptor: int) -> None:
    find(descriptor)


class RawFile(io.RawIOBase):
    def __init__(self, descriptor: int, name: Any, mode: str, closefd: bool) -> None:
        self._descriptor = descriptor
        self.name = name
        self.mode = mode
        self.closefd = closefd

    def fileno(self) -> int:
        return self._descriptor

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def writable(self) -> bool:
        return "r" not in self.mode or "+" in self.mode

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = read(self._descriptor, len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return read(self._descriptor, len(find(self._descriptor).content))

    def write(self, data: Any) -> int:
        return write(self._descriptor, data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return lseek(self._descriptor, offset, whence)

    def truncate(self, size: int | None = None) -> int:
        size = self.tell() if size is None else size
        ftruncate(self._descriptor, size)
        return size

    def close(self) -> None:
        super().close()
        if self.closefd:
            _open_files.pop(self._descriptor, None)


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> Any:
    kind = mode.replace("b" if "b" in mode else "t", "", 1).replace("+", "", 1)
    if kind not in MODE_FLAGS:
        raise ValueError(f"invalid mode: {mode!r}")
    if isinstance(file, int):
        find(descriptor := file)
    else:
        file = os.fspath(file)
        access = os.O_RDWR if "+" in mode else os.O_RDONLY if kind == "r" else os.O_WRONLY
        descriptor = (opener or open_descriptor)(file, access | MODE_FLAGS[kind])
    raw = RawFile(descriptor, file, f"{kind}b{'+' * ('+' in mode)}", closefd)
    if kind == "a":
        raw.seek(0, os.SEEK_END)
    if buffering == 0:
        return raw
    buffered: Any = io.BufferedRandom if "+" in mode else io.BufferedReader if kind == "r" else io.BufferedWriter
    binary = buffered(raw, 8192)
    if "b" in mode:
        return binary
    text = io.TextIOWrapper(
        binary, "utf-8" if encoding in (None, "locale") else encoding, errors, newline, buffering == 1
    )
    vars(text).update(mode=mode)
    return text


def ours_or_native(function: Callable[..., Any]) -> Callable[..., Any]:
    """Standard input and output stay with libc."""
    native = getattr(os, function.__name__)
    return lambda descriptor, *args: (native if descriptor in (0, 1, 2) else function)(descriptor, *args)


OS_FUNCTIONS: dict[str, Any] = {
    "open": open_descriptor,
    **{
        function.__name__: ours_or_native(function) for function in (close, fstat, fsync, ftruncate, lseek, read, write)
    },
}
