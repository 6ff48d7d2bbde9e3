"""Modules that cannot work in WebAssembly, and what to use in their place."""

import builtins
import sys
import threading
from types import ModuleType
from typing import Any, NoReturn

from . import bundle

OVERLAP = "to overlap calls use `ctx.start` or `asyncio.gather`, and to use more cores fan out with `ctx.send`"

_ADVICE = {
    "a node has no sockets; use `ctx.http`, and grant the address in `allow.http`": (
        "aiohttp ftplib http.client http.server httpx imaplib poplib requests smtplib socket socketserver ssl "
        "urllib.request urllib3 xmlrpc"
    ),
    "a node has no sockets; use `ctx.chat`, and grant the model in `allow.models`": "anthropic openai",
    "a node cannot start programs; put the program behind a service and use `ctx.http`": "pty subprocess webbrowser",
    f"a node has no processes or threads; {OVERLAP}": "multiprocessing",
    "a node cannot load native code; use a pure-Python package, or write this node in Rust": "cffi ctypes mmap",
    "a node has no terminal or screen; use `ctx.interrupt` to ask a person": "curses readline termios tkinter turtle",
    "this interpreter was built without it; use `zlib` or `gzip`": "bz2 compression.zstd lzma",
}
ADVICE = {module: advice for advice, modules in _ADVICE.items() for module in modules.split()}

_import = builtins.__import__


def checked_import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """Refuses only the author's own imports: libraries often import these modules and never use them."""
    if level == 0 and globals and bundle.is_own(globals.get("__file__")):
        top = name.partition(".")[0]
        for module in (top, name, *(f"{name}.{item}" for item in fromlist or ())):
            if module in ADVICE and f"{top}.py" not in bundle.FILES and top not in bundle.FOLDERS:
                raise ImportError(f"`{module}` cannot work in WebAssembly: {ADVICE[module]}", name=module)
    return _import(name, globals, locals, fromlist, level)


def advise(missing: str) -> str:
    """What to do about a module that was not found."""
    top = missing.partition(".")[0]
    if advice := ADVICE.get(top.lstrip("_")):
        return f"`{top.lstrip('_')}` cannot work in WebAssembly: {advice}"
    if missing in bundle.NATIVE_MODULES:
        return (
            f"{bundle.NATIVE_MODULES[missing]} needs native code (`{missing}`), which cannot work in WebAssembly; "
            "use a pure-Python package, or pin a version that is pure Python"
        )
    if bundle.PACKAGES + top in bundle.FOLDERS:
        return f"the installed package `{top}` has no such module"
    return "a node can import the standard library, modules beside it, and pure-Python packages in requirements.txt"


def start_thread(_thread: object) -> NoReturn:
    raise RuntimeError(f"`threading` cannot start threads in WebAssembly; {OVERLAP}")


def no_bzip2(*_args: object) -> NoReturn:
    raise RuntimeError(f"`bz2` cannot work in WebAssembly: {ADVICE['bz2']}")


def install() -> None:
    # Packages such as NetworkX import `bz2` unconditionally, for files that a node does not have.
    sys.modules["_bz2"] = ModuleType("_bz2")
    vars(sys.modules["_bz2"]).update(BZ2Compressor=no_bzip2, BZ2Decompressor=no_bzip2)
    vars(builtins).update(__import__=checked_import)
    threading.Thread.start = start_thread  # type: ignore[assignment, method-assign]
