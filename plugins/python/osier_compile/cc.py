"""`cc.py ZIG HEADERS ARGUMENT...`: a C compiler for WebAssembly that takes the arguments meant for this machine's."""

import os
import sys

# These choose a target or a processor, or ask for debug information.
DROPPED = ("--target=", "-m", "-g", "-pthread", "-fstack-protector", "-flto", "-fno-plt")

zig, headers, *given = sys.argv[1:]
kept = [argument for argument in given if not argument.startswith(DROPPED)]
options = ["-target", "wasm32-wasi", "-fPIC", "-fvisibility=default", "-g0", "-fno-sanitize=all", f"-I{headers}"]
os.execv(zig, [zig, "cc", *options, *kept, "-Os"])
