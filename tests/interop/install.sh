#!/usr/bin/env bash
# Put Node at .tools/node/bin/node, and the real agents and third-party clients in .tools/agents (about 1.4 GB).
# With GATEWAYD_NVIM_PLUGINS set, also put Neovim at .tools/nvim/bin/nvim. Does nothing if they are there.
set -euo pipefail

packages=(
    @agentclientprotocol/claude-agent-acp@0.119.2
    @agentclientprotocol/codex-acp@2.18.0
    @agentclientprotocol/sdk@2.16.1
    @google/gemini-cli@0.72.0
    acpx@0.28.0
    opencode-ai@1.19.6
    ws@8.23.4
)
tools="$(cd "$(dirname "$0")/../.." && pwd)/.tools"
node="$tools/node/bin/node"
stamp="$tools/agents/installed"

is_recent() {
    "$1" -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)' 2>/dev/null
}

if ! is_recent "$node"; then
    rm -rf "$tools/node"
    if is_recent node; then
        mkdir -p "$tools/node/bin"
        ln -s "$(node -p process.execPath)" "$node" # not a version manager's shim, which needs its environment
    elif command -v micromamba >/dev/null; then
        echo "Installing Node from conda-forge into $tools/node" >&2
        micromamba create --yes --quiet --prefix "$tools/node" --override-channels --channel conda-forge 'nodejs>=26'
    else
        echo "The real agents need Node 26 or later. Put it on PATH, or install micromamba, and run this again." >&2
        exit 1
    fi
fi

if [[ -n ${GATEWAYD_NVIM_PLUGINS:-} && ! -x $tools/nvim/bin/nvim ]]; then
    rm -rf "$tools/nvim"
    if nvim --clean --headless -c 'if has("nvim-0.12") | quit | else | cquit | endif' 2>/dev/null; then
        mkdir -p "$tools/nvim/bin"
        ln -s "$(command -v nvim)" "$tools/nvim/bin/nvim"
    elif command -v micromamba >/dev/null; then
        echo "Installing Neovim from conda-forge into $tools/nvim" >&2
        micromamba create --yes --quiet --prefix "$tools/nvim" --override-channels --channel conda-forge 'nvim=0.12'
    fi
fi

if [[ ! -f $stamp || $(<"$stamp") != "${packages[*]}" ]]; then
    echo "Installing the agents from npm into $tools/agents" >&2
    PATH="$tools/node/bin:$PATH" npm install --prefix "$tools/agents" --ignore-scripts --save-exact \
        --no-package-lock --no-audit --no-fund --loglevel error "${packages[@]}" >&2
    echo "${packages[*]}" >"$stamp"
fi
