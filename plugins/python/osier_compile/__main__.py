"""`python -m osier_compile REQUIREMENTS NAME OUTPUT FILE...`, run by the Python that comes with the compilers.

`REQUIREMENTS` pins the distribution `NAME`. Each `FILE` is the path of one of its extension modules without a suffix,
such as `pydantic_core/_pydantic_core`, and is written below `OUTPUT` as a shared library.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import c, rust
from .toolchain import SUFFIX, Toolchain, run


def download_source(toolchain: Toolchain, requirements: str, name: str, scratch: Path) -> Path:
    options = ["--no-deps", f"--no-binary={name}", f"--requirement={requirements}", f"--dest={scratch / 'archive'}"]
    run([*toolchain.pip, "download", *options], toolchain.environment())
    (archive,) = (scratch / "archive").iterdir()
    shutil.unpack_archive(archive, scratch / "source")
    (source,) = (scratch / "source").iterdir()
    return source


def main(requirements: str, name: str, output: str, *files: str) -> None:
    toolchain = Toolchain(Path(sys.prefix))
    with tempfile.TemporaryDirectory(dir=output) as folder:
        scratch = Path(folder)
        source = download_source(toolchain, requirements, name, scratch)
        if crate := rust.find_crate(source):
            if len(files) != 1:
                sys.exit(f"it has {len(files)} extension modules, and Osier builds only one from a Rust project")
            libraries = {files[0]: rust.build(toolchain, crate, scratch)}
        else:
            libraries = c.build(toolchain, source, scratch)
        for file in files:
            if file in libraries:
                destination = Path(output, file + SUFFIX)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(libraries[file], destination)
        if libraries.keys().isdisjoint(files):
            sys.exit("its build made none of its extension modules")


try:
    main(*sys.argv[1:])
except subprocess.CalledProcessError as error:
    # A compiler's last lines say why it stopped.
    sys.exit("\n".join(error.stderr.splitlines()[-30:]))
