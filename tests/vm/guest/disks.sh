#!/bin/bash
# The daemon's state is under a quota that runs out, and then on a btrfs disk that fills.
tar -xf images.tar
images=$PWD
# shellcheck source=tests/vm/guest/lib.sh
. "$(dirname "$0")/lib.sh"

# The daemon's log and socket are on another disk.
alice() { as alice duly --socket /home/alice/duly.sock "$@"; }
start() {
    alice daemon --state "$disk/state" --cpus 4 >/dev/null 2>>/tmp/log &
    eventually alice status
}
fill() {
    for _ in 1 2 3; do
        as alice dd if=/dev/urandom of="$disk/filler" bs=64k oflag=append conv=notrunc 2>/dev/null
        sync -f "$disk"
    done
}
is_low() { [[ $(field disk_low alice status) == true ]]; }

fills_up() {
    disk=$2
    chown alice "$disk"
    start
    local running waiting
    running=$(alice add -c "$(until_exists "/tmp/$1")")
    waiting=$(seq 2000 | alice add --each --at 1h -- true)
    check "$1: a job that is too large once stored is refused" '.*too full.*' \
        as alice sh -c "seq 400 | duly --socket duly.sock add --each --at 1h -- true $(printf %0100000d 0)"
    fill
    check "$1: status warns" '' eventually is_low
    check "$1: a submission is refused" '.*too full.*' alice add -- true
    touch "/tmp/$1"
    check "$1: a running task ends, and its result is stored" 0 status_of alice wait "$running"
    kill -9 "$(field pid alice status)"
    fill
    check "$1: the daemon starts" '' start
    check "$1: tasks can be removed" '2000 tasks removed\.|2,000 tasks removed\.' alice rm "$waiting"
    rm "$disk/filler"
    check "$1: it takes work again" '' eventually alice add --wait -- true
    alice stop 2>/dev/null
}

mkdir /quota /btrfs
mount -o loop,usrquota "$images/quota.img" /quota
# Q_SETQUOTA for a user, with a hard limit of 100 MiB.
python3 -c "
import ctypes, struct
limits = struct.pack('8QI4x', 100 << 10, 0, 0, 0, 0, 0, 0, 0, 1)
assert ctypes.CDLL(None).quotactl(ctypes.c_uint(0x800008 << 8), b'$(findmnt -no SOURCE /quota)', $(id -u alice), limits) == 0"
fills_up quota /quota
mount -o loop "$images/btrfs.img" /btrfs
fills_up btrfs /btrfs

((failures == 0)) || cat /tmp/log
finish
