"""C extensions, built by the distribution's own `setup.py` with a compiler and a linker for WebAssembly."""

import shutil
import sys
from pathlib import Path

from .toolchain import SHARED_LIBRARY, Toolchain, run

WASM_MAGIC = b"\0asm"


def build(toolchain: Toolchain, source: Path, scratch: Path) -> dict[str, Path]:
    """The libraries that were built, by their paths without a suffix."""
    compiler, link = toolchain.c_compiler(), linker(toolchain)
    tools = {"CC": compiler, "CXX": compiler, "LDSHARED": link, "LDCXXSHARED": link, "AR": toolchain.zig("ar")}
    environment = toolchain.environment() | tools | {"CFLAGS": "-DNDEBUG -fwrapv"}
    # What `sysconfig.get_platform()` then says, from which a `setup.py` chooses code for a processor.
    environment["_PYTHON_HOST_PLATFORM"] = "wasi-wasm32"
    options = ["--no-deps", f"--wheel-dir={scratch / 'wheel'}"]
    run([*toolchain.pip, "wheel", *options, source], environment)
    (wheel,) = (scratch / "wheel").iterdir()
    built = scratch / "built"
    shutil.unpack_archive(wheel, built, "zip")
    libraries = [path for path in built.rglob("*.so") if path.read_bytes().startswith(WASM_MAGIC)]
    return {path.relative_to(built).as_posix().partition(".")[0]: path for path in libraries}


def linker(toolchain: Toolchain) -> str:
    (lld,) = toolchain.prefix.glob("lib/rustlib/*/bin/rust-lld")
    wrapper = Path(__file__).with_name("ld.py")
    return toolchain.program(
        "wasm-link", sys.executable, "-I", wrapper, lld, builtins(toolchain), *SHARED_LIBRARY, "--"
    )


def builtins(toolchain: Toolchain) -> Path:
    """The routines that compiled C calls for wide arithmetic, which the interpreter's libc does not export."""
    library = toolchain.root / "builtins.a"
    if not library.exists():
        empty = toolchain.file("builtins.zig", "")
        options = ["-target", "wasm32-wasi", "-OReleaseSmall", "-fPIC", "-fcompiler-rt", f"-femit-bin={library}"]
        run([toolchain.zig("build-lib"), empty, *options], toolchain.environment(), toolchain.root)
    return library
