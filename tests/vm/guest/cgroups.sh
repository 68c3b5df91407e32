#!/bin/bash
# Tasks' cgroups where systemd delegates only some controllers, or blocks clone3, and slowing a task in them.
# shellcheck disable=SC2016
# shellcheck source=tests/vm/guest/lib.sh
. "$(dirname "$0")/lib.sh"
OWN='/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)'

# start NAME PROPERTY...: a runner in a unit with these properties, and a daemon that the commands below talk to.
start() {
    export DULY_SOCKET=/run/$1/duly.sock
    systemd-run --quiet --unit "duly-$1-runner" "${@:2}" duly runner --state "/run/$1-runner" --listen "/run/$1.sock" --delegated
    systemd-run --quiet --unit "duly-$1" duly daemon --state "/run/$1" --socket "$DULY_SOCKET" --runner-socket "/run/$1.sock"
    eventually duly run -- true
}

# uses CGROUP LEAST MOST: whether it uses between these percentages of a CPU, over five seconds.
uses() {
    local before after used began=${EPOCHREALTIME/./}
    read -r _ before <"$1/cpu.stat" && sleep 5 && read -r _ after <"$1/cpu.stat" || return
    used=$(((after - before) * 100 / (${EPOCHREALTIME/./} - began)))
    ((used >= $2 && used <= $3))
}

# The guest has two CPUs, so a trickle is 10. Under emulation, duly and this script take a good part of one CPU.
check_giving_way() {
    local spin='while :; do :; done' slow cgroup
    rm -f /run/cgroup /run/signalled /run/wake
    slow=$(duly add --within 4h --cpus all -c "trap 'touch /run/signalled' CONT; echo $OWN >/run/cgroup; $spin & $spin")
    eventually test -s /run/cgroup && cgroup=$(cat /run/cgroup)
    mkfifo /run/wake
    duly add --within 1s --cpus all -c "cat /run/wake; $spin & $spin" >/dev/null
    eventually is_in paused "$slow"
    check "$1: a task that gives way to a sleeper gets the idle CPUs" '' eventually uses "$cgroup" 130 210
    echo >/run/wake
    check "$1: it gets a trickle once the other wakes" '' eventually uses "$cgroup" 4 20
    check "$1: it gets no signal" 1 status_of test -e /run/signalled
    systemctl kill --signal KILL "duly-$2"
    check "$1: it shares the CPUs once the daemon has gone" '' eventually uses "$cgroup" 70 130
    systemctl stop "duly-$2-runner"
}

check_all() {
    check "$1: a task has a cgroup" 1 duly run -c 'grep -c "$DULY_TREE" /proc/self/cgroup'
    check "$1: its controllers" "$2" duly run -c "cat $OWN/cgroup.controllers"
    check "$1: stated memory is enforced" memory outcome "$(duly add --cpus 0.5 --memory 20M -c 'tail /dev/zero')"
}

# A slice that withholds a controller stands in for a user's systemd before version 252.
for controller in cpu memory; do
    printf '[Slice]\nDisableControllers=%s\n' $controller >/run/systemd/system/no$controller.slice
done
systemctl daemon-reload

start memory --slice nocpu.slice -p Delegate=yes
check_all "without cpu" memory
check_giving_way "without cpu" memory
start cpu --slice nomemory.slice -p Delegate=yes
check_all "without memory" cpu
start sandbox -p Delegate=yes -p RestrictNamespaces=yes
check_all "without clone3" 'cpu memory'

check "a task that reserves no CPU has the usual weight" 100 duly run --cpus 0 -c "cat $OWN/cpu.weight"
check "a nice task has the weight of a nice process" 11 nice -n 10 duly run -c "cat $OWN/cpu.weight"
check_giving_way "with cpu" sandbox
finish
