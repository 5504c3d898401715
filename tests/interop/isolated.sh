#!/bin/sh
# isolated.sh COMMAND…: run it with an empty environment, no network but loopback, and a process table of its own.
# Whatever it leaves running ends with it. Linux only; needs root or unprivileged user namespaces.
set -eu

if [ $# -eq 0 ]; then
    echo "Usage: $0 COMMAND [ARGUMENT…]" >&2
    exit 2
fi

PATH=/usr/sbin:/usr/bin:/sbin:/bin
namespaces="--net --pid --fork --kill-child --mount-proc"
[ "$(id -u)" -eq 0 ] || namespaces="--map-root-user $namespaces"

if ! unshare $namespaces ip link set lo up; then
    echo "Cannot isolate $1: that needs unshare, ip, and either root or unprivileged user namespaces." >&2
    exit 1
fi

# The inner shell is process 1, and reaps orphans while it waits. `exit` keeps it from becoming the command.
exec env -i PATH="$PATH" LANG=C.UTF-8 unshare $namespaces sh -c 'ip link set lo up && "$@"; exit $?' init "$@"
