#!/bin/bash
# Usage: suite.sh CHECKOUT PROGRAM [FILTER], the paths being those that the tests were compiled with.
# A daemon gets its cgroups from systemd by itself; the variable makes the tests insist on them.
set -eu
mkdir -p "$1" "$(dirname "$2")"
tar -xf source.tar -C "$1"
dpkg-deb --extract duly.deb unpacked
cp unpacked/usr/bin/duly "$2"
cd "$1"
DULY_TEST_CGROUPS=1 /mnt/it "${@:3}"
