#!/usr/bin/env bash
# Runs a command as root in namespaces of its own: it has only a loopback interface, and no process outlives it.
# With 127.0.0.1 as its only address, getaddrinfo would take the host for one without IPv4.
set -euo pipefail
# shellcheck disable=SC2016 # the inner shell expands it
exec unshare --net --pid --fork --kill-child --mount-proc bash -ec 'ip link set lo up; ip address add 127.0.0.2/8 dev lo; "$@"; exit' bash "$@"
