#!/usr/bin/env bash
# Usage: bench/run.sh PYTHON [MEASURE…]. Installs the peers apart from the project, then measures with no network.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift

tests/interop/install.sh
peers=$PWD/.tools/peers
if [ ! -e "$peers/installed" ]; then
    "${PEER_PYTHON:-python3.14}" -m venv --clear "$peers/python" # acpremote does not install on 3.15
    "$peers/python/bin/pip" install --quiet --disable-pip-version-check 'acpremote==1.10.*'
    PATH=$PWD/.tools/node/bin:$PATH npm install --prefix "$peers" --ignore-scripts --no-audit --no-fund --loglevel error \
        stdio-to-ws@0.2 @sandbox-agent/cli@0.4.2
    touch "$peers/installed"
fi
exec tests/interop/isolated.sh "$python" -m bench "$@"
