#!/bin/bash
# Memory as a cgroup counts it, and a daemon under a quota. Needs `duly` on PATH.
source "$(dirname "$0")/lib.sh"
mkdir -p /var/tmp/measuring && cd /var/tmp/measuring || exit
export DULY_SOCKET=$PWD/state/duly.sock
printf '[peak]\nutilization = 0.6\n' >duly.toml
systemd-run --quiet --unit measuring-runner -p Delegate=yes -p CPUQuota=150% -p MemoryMax=500M \
    "$(command -v duly)" runner --delegated --state "$PWD/state/runner"
systemd-run --quiet --unit measuring "$(command -v duly)" daemon --config "$PWD/duly.toml" --state "$PWD/state" \
    --runner-socket "$PWD/state/runner/runner.sock"
eventually duly run -- true

status() { duly status --json | python3 -c "import json, sys; node = json.load(sys.stdin)['nodes'][0]; print($1)"; }
check "the budgets follow the quota and the limit" "True 1.5 400" status "node['cgroups'], node['cpus_budget'], node['memory_budget_bytes'] >> 20"

mebibytes() { echo $(($(field peak_memory_bytes duly show "$(duly add --wait -- "$@")") >> 20)); }
check "a file that was written and deleted is not learned" "[0-9]|[12][0-9]" mebibytes sh -c 'head -c 150M /dev/zero >big; rm big'
truncate -s 200M data
check "nor is a mapped file" "[0-9]|[12][0-9]" mebibytes python3 -c '
import mmap
file = open("data", "rb")
sum(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[::4096])'
check "pages that forks share count once" "1[0-3][0-9]" mebibytes python3 -c '
import os, time
data = bytearray(b"x") * (100 << 20)
for _ in range(6):
    if not os.fork():
        time.sleep(2)
        os._exit(0)
for _ in range(6):
    os.wait()'

hog=$(duly add --cpus 0 -- python3 -c 'import time; data = bytearray(b"x") * (350 << 20); time.sleep(999)')
later=$(duly add --within 4h --at 20s -- true)
is_peak() { duly why "$later" | grep -i 'peak' | grep -q memory; }
check "use of most of the limit is a peak" "" eventually is_peak
duly cancel "$hog" "$later" >/dev/null 2>&1

check "leftovers finish their work" 100000 bash -c "duly run -- bash -c 'seq 100000 > >(sleep 1; cat >out); :' && wc -l <out"
check "or the task fails" leftovers outcome "$(duly add --kill-grace 1s -c 'while :; do :; done &')"
systemctl stop measuring measuring-runner
finish
