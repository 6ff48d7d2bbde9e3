"""`python -m osier_compile.snapshot OUTPUT` builds Osier's own extension, `_osier_snapshot.c`, into that folder."""

import sys
import tempfile
from pathlib import Path

from . import c
from .toolchain import SUFFIX, Toolchain, run

NAME = "_osier_snapshot"

toolchain = Toolchain(Path(sys.prefix))
with tempfile.TemporaryDirectory() as scratch:
    source, compiled = Path(__file__).with_name(f"{NAME}.c"), Path(scratch, f"{NAME}.o")
    run([toolchain.c_compiler(), "-DNDEBUG", "-c", source, "-o", compiled], toolchain.environment())
    run([c.linker(toolchain), compiled, "-o", Path(sys.argv[1], NAME + SUFFIX)], toolchain.environment())
