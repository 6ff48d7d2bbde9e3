"""Modules that cannot work in WebAssembly, and what to use in their place."""

import asyncio
import builtins
import errno
import socket
import subprocess
import sys
import threading
from types import ModuleType
from typing import Any, NoReturn

from . import bundle

OVERLAP = "to overlap calls use `ctx.start` or `asyncio.gather`, and to use more cores fan out with `ctx.send`"

NO_SOCKETS = "a node has no sockets; use `ctx.http`, `urllib`, `requests` or `httpx`, and grant the URL in `allow.http`"
NO_PROGRAMS = "a node cannot start programs; put the program behind a service and use `ctx.http`"

_ADVICE = {
    NO_SOCKETS: "ftplib http.server imaplib poplib smtplib socket socketserver xmlrpc.server",
    NO_PROGRAMS: "pty subprocess webbrowser",
    f"a node has no processes or threads; {OVERLAP}": "concurrent.interpreters multiprocessing",
    "a node cannot load this machine's libraries; use another package, or write this node in Rust": "cffi ctypes mmap",
    "a node has no terminal or screen; use `ctx.interrupt` to ask a person": "curses readline termios tkinter turtle",
    "this interpreter was built without it; use `zlib` or `gzip`": "bz2 compression.zstd lzma",
}
ADVICE = {module: advice for advice, modules in _ADVICE.items() for module in modules.split()}
ADVISED_PACKAGES = {module.partition(".")[0] for module in ADVICE}

_import = builtins.__import__


def checked_import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    top = name.partition(".")[0]
    if top in ADVISED_PACKAGES and level == 0 and globals and is_written_for_osier(globals.get("__file__")):
        for module in (top, name, *(f"{name}.{item}" for item in fromlist or ())):
            if module in ADVICE and f"{top}.py" not in bundle.FILES and top not in bundle.FOLDERS:
                raise ImportError(f"`{module}` cannot work in WebAssembly: {ADVICE[module]}", name=module)
    return _import(name, globals, locals, fromlist, level)


def is_written_for_osier(file: object) -> bool:
    """Libraries and LangGraph programs often import these modules and never use them, so only a use fails there."""
    return bundle.is_own(file) and not bundle.has_package("langgraph")


def advise(missing: str) -> str:
    """What to do about a module that was not found."""
    top = missing.partition(".")[0]
    if advice := ADVICE.get(top.lstrip("_")):
        return f"`{top.lstrip('_')}` cannot work in WebAssembly: {advice}"
    if reason := bundle.NATIVE_MODULES.get(missing) or bundle.NATIVE_MODULES.get(top):
        return reason
    if bundle.has_package(top):
        return f"the installed package `{top}` has no such module"
    return "a node can import the standard library, modules beside it, and the packages in requirements.txt"


def start_thread(_thread: object) -> NoReturn:
    raise RuntimeError(f"`threading` cannot start threads in WebAssembly; {OVERLAP}")


def no_sockets(*_args: object, **_keywords: object) -> NoReturn:
    raise PermissionError(errno.EACCES, NO_SOCKETS)


def no_programs(*_args: object, **_keywords: object) -> NoReturn:
    raise OSError(errno.ENOTSUP, NO_PROGRAMS)


def no_bzip2(*_args: object) -> NoReturn:
    raise RuntimeError(f"`bz2` cannot work in WebAssembly: {ADVICE['bz2']}")


def no_interpreters(*_args: object) -> NoReturn:
    raise RuntimeError(f"`concurrent.interpreters` cannot work in WebAssembly; {OVERLAP}")


def provide(name: str, **contents: object) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(contents)


def install() -> None:
    # Packages such as NetworkX and AnyIO import these unconditionally, and seldom use them.
    provide("_bz2", BZ2Compressor=no_bzip2, BZ2Decompressor=no_bzip2)
    provide(
        "concurrent.interpreters", create=no_interpreters, ExecutionFailed=type("ExecutionFailed", (Exception,), {})
    )
    # Some libraries try a socket to see what it supports, which would leave a WASI handle in the snapshot.
    socket.socket.__init__ = no_sockets  # type: ignore[method-assign]
    vars(socket).update(getaddrinfo=no_sockets, gethostbyname=no_sockets)
    subprocess.Popen.__init__ = no_programs  # type: ignore[method-assign]
    asyncio.BaseEventLoop._make_subprocess_transport = no_programs  # type: ignore[attr-defined]
    vars(builtins).update(__import__=checked_import)
    threading.Thread.start = start_thread  # type: ignore[assignment, method-assign]
