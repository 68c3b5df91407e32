#!/bin/bash
# The runner's folder is on btrfs, where even overwriting a file takes room, and that disk fills.
image=$PWD/btrfs.img
# shellcheck source=tests/vm/guest/lib.sh
. "$(dirname "$0")/lib.sh"
work=$(mktemp -d)
export DULY_SOCKET=$work/duly.sock
mkdir "$work/disk"
mount -o loop "$image" "$work/disk"

start_runner() {
    duly runner --state "$work/disk" --listen "$work/disk/socket" 2>>"$work/log" &
    runner=$!
}
fill() {
    for _ in 1 2 3; do
        dd if=/dev/urandom of="$work/disk/filler" bs=4k oflag=append conv=notrunc 2>/dev/null
        sync -f "$work/disk"
    done
}

start_runner
duly daemon --state "$work/state" --socket "$DULY_SOCKET" --runner-socket "$work/disk/socket" --cpus 4 2>>"$work/log" &
eventually duly run -- true
survivor=$(duly add -c "$(until_exists "$work/go")")
eventually is_in running "$survivor"
fill
check "a task runs on the full disk" success outcome "$(duly add -- true)"
victim=$(duly add -c "echo \$\$ >$work/pid; exec sleep 999")
touch "$work/go"
check "a running task goes on" success outcome "$survivor"

eventually test -s "$work/pid"
kill -9 "$runner"
wait "$runner" 2>/dev/null
fill
start_runner
check "the next runner starts, and reports what was running" lost outcome "$victim"
check "and has killed it" '1|2' status_of grep -qs '^State:.[^ZX]' "/proc/$(<"$work/pid")/status"
check "and runs tasks" success outcome "$(duly add -- true)"

duly stop
kill "$runner"
wait
((failures == 0)) || cat "$work/log"
umount "$work/disk"
rm -r "$work"
finish
