#!/bin/sh
# run.sh PYTHON [PYTEST ARGUMENT…]: test gatewayd with real agents and third-party clients, offline.
# The tests in Neovim need tmux, and GATEWAYD_NVIM_PLUGINS: a folder with codecompanion.nvim and plenary.nvim in it.
set -eu

python=$("${1:?Usage: $0 PYTHON [PYTEST ARGUMENT…]}" -c 'import sys; print(sys.executable)')
shift
plugins=${GATEWAYD_NVIM_PLUGINS:+$(realpath "$GATEWAYD_NVIM_PLUGINS")}
cd "$(dirname "$0")/../.."

tests/interop/install.sh
# The project's own options leave this directory out.
exec tests/interop/isolated.sh env GATEWAYD_NVIM_PLUGINS="$plugins" "$python" -m pytest -q -rfEs --timeout 300 \
    --override-ini addopts=--strict-markers --override-ini testpaths=tests/interop "$@"
