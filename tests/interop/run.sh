#!/bin/sh
# run.sh PYTHON [PYTEST ARGUMENT…]: test gatewayd with real agents and third-party clients, offline.
set -eu

python=$("${1:?Usage: $0 PYTHON [PYTEST ARGUMENT…]}" -c 'import sys; print(sys.executable)')
shift
cd "$(dirname "$0")/../.."

tests/interop/install.sh
# The project's own options leave this directory out.
exec tests/interop/isolated.sh "$python" -m pytest -q --timeout 300 \
    --override-ini addopts=--strict-markers --override-ini testpaths=tests/interop "$@"
