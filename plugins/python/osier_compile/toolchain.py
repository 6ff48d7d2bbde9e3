"""The compilers, and the files that point them at CPython 3.14 on 32-bit WebAssembly."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

SUFFIX = ".cpython-314-wasm32-wasi.so"
# componentize-py supplies libc and libpython when it links the interpreter.
SHARED_LIBRARY = ["--experimental-pic", "--shared", "--unresolved-symbols=import-dynamic"]

PYO3_CONFIG = """\
implementation=CPython
version=3.14
shared=true
abi3=false
pointer_width=32
build_flags=
suppress_build_script_link_lines=true
"""

SIZES = {
    "SIZEOF_LONG": 4,
    "SIZEOF_PTHREAD_KEY_T": 4,
    "SIZEOF_PTHREAD_T": 4,
    "SIZEOF_SIZE_T": 4,
    "SIZEOF_UINTPTR_T": 4,
    "SIZEOF_VOID_P": 4,
    "SIZEOF_LONG_DOUBLE": 16,
    "ALIGNOF_LONG": 4,
    "ALIGNOF_SIZE_T": 4,
    "ALIGNOF_MAX_ALIGN_T": 16,
}
MACHINE_FEATURES = r"HAVE_GCC_ASM_FOR_\w+|HAVE_GCC_UINT128_T|HAVE___UINT128_T|HAVE_FORK|PY_HAVE_PERF_TRAMPOLINE"

# Flags in the user's environment are meant for native code.
NATIVE_FLAGS = {"CARGO_ENCODED_RUSTFLAGS", "CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS"}


def run(command: Sequence[str | Path], environment: Mapping[str, str], folder: Path | None = None) -> str:
    done = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, errors="backslashreplace", check=True
    )
    return done.stdout


class Toolchain:
    """A conda environment with Rust, its library's source, Python and Zig. One build uses it at a time."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.root = prefix.parent
        self.pip = [sys.executable, "-P", "-m", "pip", "--quiet", "--no-input", "--disable-pip-version-check"]
        self.native_headers = prefix / "include/python3.14"
        self.headers = self.root / "include"
        self.zig_program = prefix / "lib/python3.14/site-packages/ziglang/zig"

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in NATIVE_FLAGS}
        return inherited | {
            "PATH": f"{self.prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
            "RUSTC": str(self.prefix / "bin/rustc"),
            "PIP_REQUIRE_VIRTUALENV": "0",
            "ZIG_GLOBAL_CACHE_DIR": str(self.root / "zig-cache"),
            "ZIG_LOCAL_CACHE_DIR": str(self.root / "zig-cache"),
        }

    def file(self, name: str, text: str) -> Path:
        """Writes only what has changed, since Cargo rebuilds everything that depends on a newer file."""
        path = self.root / name
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return path

    def program(self, name: str, *command: str | Path) -> str:
        """Makes a command into a single path, which is what build tools take."""
        path = self.file(f"bin/{name}", f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        path.chmod(0o755)
        return str(path)

    def zig(self, tool: str) -> str:
        return self.program(f"wasm-{tool}", self.zig_program, tool)

    def c_compiler(self) -> str:
        self.write_headers()
        wrapper = Path(__file__).with_name("cc.py")
        return self.program("wasm-clang", sys.executable, "-I", wrapper, self.zig_program, self.headers)

    def write_headers(self) -> None:
        shutil.copytree(self.native_headers, self.headers, dirs_exist_ok=True)
        config = (self.native_headers / "pyconfig.h").read_text()
        for name, size in SIZES.items():
            config = re.sub(rf"(?m)^#define {name} .*", f"#define {name} {size}", config)
        (self.headers / "pyconfig.h").write_text(re.sub(rf"(?m)^#define ({MACHINE_FEATURES}) .*", "", config))
