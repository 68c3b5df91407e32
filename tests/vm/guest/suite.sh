#!/bin/bash
# Usage: suite.sh CHECKOUT PROGRAM [FILTER], the paths being those that the tests were compiled with.
# A daemon gets its cgroups from systemd by itself; the variable makes the runner's own tests insist on them.
set -eu
mkdir -p "$1" "$(dirname "$2")"
tar -xf source.tar -C "$1"
dpkg-deb --extract duly.deb unpacked
cp unpacked/usr/bin/duly "$2"
cd "$1"
# Emulation is too slow for the tests of size, and for a daemon to answer between many quick kills.
CARGO_WORKSPACE_DIR=$1 DULY_TEST_CGROUPS=1 DULY_TEST_KILLS=10 /mnt/it --skip hundred_thousand --skip stay_flat "${@:3}"
