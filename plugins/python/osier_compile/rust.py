"""PyO3 extensions, built by Cargo alone. All share one target folder, and so one build of the standard library."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .toolchain import PYO3_CONFIG, SHARED_LIBRARY, Toolchain, run

TARGET = "wasm32-wasip1"
# Link-time optimisation would double the time of a build, and small code is quicker for the sandbox to compile.
PROFILE = {"OPT_LEVEL": "s", "LTO": "off", "CODEGEN_UNITS": "4", "PANIC": "abort", "DEBUG": "0", "STRIP": "debuginfo"}
# A `setup.py` names its features in code. These are the usual ones.
USUAL_FEATURES = ("python", "extension-module")


@dataclass
class Crate:
    manifest: Path
    options: list[str]


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}


def find_crate(source: Path) -> Crate | None:
    tools = read_toml(source / "pyproject.toml").get("tool", {})
    settings: dict[str, Any] = tools.get("maturin") or next(
        iter(tools.get("setuptools-rust", {}).get("ext-modules", ())), {}
    )
    manifest = source / settings.get("manifest-path", settings.get("path", "Cargo.toml"))
    if not manifest.is_file():
        return None
    declared = read_toml(manifest).get("features", {})
    features = settings.get("features", []) if settings else [name for name in USUAL_FEATURES if name in declared]
    # maturin also takes a table, for a feature that depends on the version of Python.
    options = [f"--features={feature}" for feature in features if isinstance(feature, str)]
    return Crate(manifest, [*options, "--no-default-features"] if settings.get("no-default-features") else options)


def build(toolchain: Toolchain, crate: Crate, scratch: Path) -> Path:
    empty_libc = toolchain.file("stubs/libc.a", "!<arch>\n")
    flags = ["-Crelocation-model=pic", "-Clink-self-contained=no", f"-Lnative={empty_libc.parent}"]
    flags += [f"-Clink-arg={option}" for option in SHARED_LIBRARY]
    environment = toolchain.environment() | {f"CARGO_PROFILE_RELEASE_{name}": value for name, value in PROFILE.items()}
    environment |= {
        # Allows `-Zbuild-std`. A released standard library is not position-independent.
        "RUSTC_BOOTSTRAP": "1",
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
        "CARGO_TARGET_DIR": str(toolchain.root / "target"),
        "CARGO_BUILD_BUILD_DIR": str(toolchain.root / "target"),
        "CARGO_INCREMENTAL": "0",
        "PYO3_CONFIG_FILE": str(toolchain.file("pyo3-config.txt", PYO3_CONFIG)),
        "PYO3_BUILD_EXTENSION_MODULE": "1",
        "CC_wasm32_wasip1": toolchain.c_compiler(),
        "AR_wasm32_wasip1": toolchain.zig("ar"),
    }
    command: list[str | Path] = [toolchain.prefix / "bin/cargo", "rustc", "--manifest-path", crate.manifest]
    command += ["--lib", "--crate-type=cdylib", "--release", f"--target={TARGET}", "-Zbuild-std=std,panic_abort"]
    # Outside the source, whose `.cargo` folder has settings for native code.
    output = run(
        [*command, "--quiet", "--message-format=json-render-diagnostics", *crate.options], environment, scratch
    )
    messages = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    files = [file for message in messages for file in message.get("filenames", ()) if file.endswith(".wasm")]
    return Path(files[-1])
