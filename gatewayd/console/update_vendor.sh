#!/usr/bin/env bash
# Copies marked and DOMPurify, unchanged, from their npm packages into static/vendor/.
# Usage: update_vendor.sh [MARKED_VERSION [DOMPURIFY_VERSION]]
set -euo pipefail
vendor="$(cd "$(dirname "$0")" && pwd)/static/vendor"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"

take() {
    local name=$1 version=$2
    shift 2
    tar xzf "$(npm pack --silent "$name@$version")"
    rm -rf "${vendor:?}/$name"
    mkdir -p "$vendor/$name"
    (cd package && cp "$@" "$vendor/$name/" && node -p 'require("./package.json").version' >"$vendor/$name/VERSION")
    rm -r package
}

take marked "${1:-latest}" lib/marked.esm.js LICENSE
take dompurify "${2:-latest}" dist/purify.es.mjs LICENSE LICENSE-MPL
