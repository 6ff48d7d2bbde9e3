#!/bin/sh
# Builds node.wasm. Needs jco, and a clang for WASI: Debian's, or wasi-sdk's named by CLANG.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# A reactor is a module with exports in place of a `main`.
"${CLANG:-clang}" --target=wasm32-wasi -mexec-model=reactor -O2 -Wall -Wextra -s node.c -o "$work/core.wasm"

# The module's world, with Osier's contract as a dependency.
mkdir -p "$work/wit/deps"
cp world.wit "$work/wit"
cp -R "${WIT:-../../wit}" "$work/wit/deps/osier"

# Notes the world in the module, then wraps that as a component, with its WASI calls adapted to 0.2.
jco embed "$work/core.wasm" --wit "$work/wit" --output "$work/typed.wasm"
jco new "$work/typed.wasm" --wasi-reactor --output node.wasm
