#!/bin/sh
# Builds node.wasm. Needs Go 1.24 or later, and jco.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# `c-shared` makes a reactor: a module with exports in place of a `main`. The bindings link to the runtime's `sbrk`.
GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -buildvcs=false -trimpath -ldflags='-s -checklinkname=0' -o "$work/core.wasm"

# The module's world, with Osier's contract as a dependency.
mkdir -p "$work/wit/deps"
cp world.wit "$work/wit"
cp -R "${WIT:-../../wit}" "$work/wit/deps/osier"

# Notes the world in the module, then wraps that as a component, with its WASI calls adapted to 0.2.
jco embed "$work/core.wasm" --wit "$work/wit" --output "$work/typed.wasm"
jco new "$work/typed.wasm" --wasi-reactor --output node.wasm
