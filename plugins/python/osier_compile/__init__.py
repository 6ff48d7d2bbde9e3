"""Compiles a distribution's native extensions to WebAssembly. It runs on the user's machine, not in a node."""
