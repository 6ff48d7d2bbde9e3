# What scripts/test and scripts/lint share. Tools go into git-ignored folders of the checkout.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
# Osier puts each language's build tools here on first use, the Rust wasm target included.
export OSIER_CACHE_DIR="${OSIER_CACHE_DIR:-$CARGO_TARGET_DIR/tmp/cache}"
export PATH="$PWD/.venv/bin:$PWD/scripts/linters/node_modules/.bin:$PATH:$PWD/.tools/temporal/bin"

failures=()

# Runs a command and goes on if it fails, so that one run shows every fault.
check() {
  printf '\n==> %s\n' "$*"
  "$@" || failures+=("$*")
}

report() {
  [ ${#failures[@]} -eq 0 ] && return
  printf 'FAILED: %s\n' "${failures[@]}" >&2
  exit 1
}

# sources NAME [FOLDER...]: the files called NAME, leaving out what tools put among them.
sources() {
  local name=$1
  shift
  find "${@:-.}" \( -name target -o -name node_modules -o -name '.?*' \) -prune -o -name "$name" -print | sort
}

guest_crates() {
  sources Cargo.toml plugins examples bench/graphs tests | grep -v ^examples/embedded/
}

# guest_cargo VERB MANIFEST [ARG...]: builds natively, with this checkout's SDK in place of a published one.
guest_cargo() {
  local verb=$1 manifest=$2
  shift 2
  if grep -q '^osier-sdk *= *"' "$manifest"; then
    set -- --config 'patch.crates-io.osier-sdk.path="plugins/rust"' "$@"
  fi
  CARGO_TARGET_DIR="$CARGO_TARGET_DIR/guests" cargo "$verb" --quiet --manifest-path "$manifest" "$@"
}

# Sets OSIER_BIN to a debug build, unless it names one already.
build_osier() {
  [ -n "${OSIER_BIN:-}" ] && return
  cargo build --workspace --all-features --locked
  export OSIER_BIN="$CARGO_TARGET_DIR/debug/osier"
}

# install_into FOLDER LIST COMMAND...: runs COMMAND unless FOLDER already holds what LIST pins.
install_into() {
  local stamp="$1/.installed" list=$2
  shift 2
  [ -f "$stamp" ] && [ "$(<"$stamp")" = "$list" ] && return
  "$@"
  printf '%s' "$list" >"$stamp"
}

# install_packages FOLDER: what its package-lock.json pins.
install_packages() {
  install_into "$1/node_modules" "$(<"$1/package-lock.json")" npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

install_tools() {
  local tool
  for tool in cargo node npm python3; do
    command -v "$tool" >/dev/null || { echo "$tool is needed and is not on PATH" >&2 && exit 1; }
  done
  cargo clippy --version >/dev/null 2>&1 && cargo fmt --version >/dev/null 2>&1 || rustup component add clippy rustfmt

  [ -x .venv/bin/pip ] || python3 -m venv .venv
  local pins
  # Osier itself installs the packages of a graph's nodes, and `langgraph dev` has an environment of its own.
  pins=$(sources requirements.txt scripts bench examples tests | grep -Ev '^(bench/graphs|tests/(libraries|langgraph_dev))/' | xargs cat)
  install_into .venv "$pins" .venv/bin/pip install --quiet --disable-pip-version-check -r <(echo "$pins")

  for tool in scripts/linters plugins/js plugins/std-javascript host/server/inspector tests/mcp tests/server \
    bench/graphs/langgraph-js; do
    install_packages "$tool"
  done
}

# debian PACKAGE...
debian() {
  [ "$EUID" -eq 0 ] || { echo "run: sudo apt install $*" >&2 && exit 1; }
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# conda WHAT FOLDER PACKAGE: installs into .tools/FOLDER.
conda() {
  command -v micromamba >/dev/null || { echo "$1 is needed and is not on PATH" >&2 && exit 1; }
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$PWD/.tools/$2" "$3"
}

install_postgres() {
  command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || debian postgresql
}

install_pgbouncer() {
  PATH="$PATH:/usr/sbin" command -v pgbouncer >/dev/null || debian pgbouncer
}

install_temporal() {
  command -v temporal >/dev/null || conda "Temporal's CLI" temporal temporalio-cli
}

# A registry for the `oci://` tests, a browser for the server's, and what builds the C and Go examples.
install_test_programs() {
  local jco=@bytecodealliance/jco@1.42.0
  if ! command -v docker-registry >/dev/null || ! command -v "${CHROMIUM:-chromium}" >/dev/null ||
    ! "${CLANG:-clang}" --target=wasm32-wasi -xc -o /dev/null - <<<'int main(void) {}' 2>/dev/null; then
    debian chromium docker-registry clang lld wasi-libc libclang-rt-dev-wasm32
  fi
  if ! PATH="$PWD/.tools/go/bin:$PATH" go list -f '{{context.ReleaseTags}}' runtime 2>/dev/null | grep -qw go1.24; then
    conda 'Go 1.24 or later' go 'go-nocgo>=1.24'
  fi
  # For the test of a clock that goes back.
  compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' >/dev/null || debian libfaketime
  install_into .tools "$jco" npm install --prefix .tools --ignore-scripts --no-audit --no-fund "$jco"
}
