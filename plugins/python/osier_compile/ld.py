"""`ld.py LLD OPTION... -- ARGUMENT...`: links for WebAssembly, given the arguments meant for this machine's linker."""

import os
import sys

separator = sys.argv.index("--")
lld, *options = sys.argv[1:separator]
given = sys.argv[separator + 1 :]
objects = [argument for argument in given if argument.endswith((".o", ".a"))]
output = given[given.index("-o") + 1]
os.execv(lld, [lld, "-flavor", "wasm", "--strip-debug", *objects, *options, "-o", output])
