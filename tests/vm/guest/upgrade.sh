# shellcheck shell=bash
# Upgrades from the released package and program, under running tasks.
source lib.sh
dpkg-deb --extract /mnt/released.deb /root/released
dpkg-deb --extract /mnt/duly.deb /root/new
gated() { echo "echo before; $(until_exists "$1"); echo after; exit 7"; }
ending() { "${@:2}" wait "$1" >/dev/null 2>&1; field exit_code "${@:2}" show "$1" && "${@:2}" logs "$1"; }
kept=$'7\nbefore\nafter'

# upgrade_system NAME COMMAND...: the command upgrades the released service, which is running.
upgrade_system() {
    local task old new
    usermod -aG duly alice
    task=$(as alice duly add -c "$(gated "$1")")
    eventually is_in running "$task"
    old=$(pid_of duly-runner)
    check "it upgrades" 0 status_of "${@:2}"
    new=$(pid_of duly-runner)
    check "the old runner goes on" 0 status_of kill -0 "$old"
    check "a new one is the service's main process" "$(command -v duly)" readlink "/proc/$new/exe"
    check "it starts a new task at once" "$new" as alice duly run -c 'echo $PPID'
    check "in a cgroup of the service" '0::/system.slice/duly-runner.service/[0-9].*' as alice duly run -- cat /proc/self/cgroup
    check "with the service's limits" 4321 as alice duly run -c 'ulimit -Hn'
    check "a second reload changes nothing" "$new" eval 'systemctl reload duly-runner && pid_of duly-runner'
    check "the old task is still running" running field state duly show "$task"
    touch "/home/alice/$1"
    check "it keeps its result and its log" "$kept" ending "$task" duly
    check "the old runner exits" '' eventually test ! -d "/proc/$old"
    check "the new one stays" "$new" as alice duly run -c 'echo $PPID'
    systemctl stop duly
    check "and exits with its daemon" '' eventually test ! -d "/proc/$new"
    check "the next one starts as usual" alice as alice duly run -- id -un
}
mkdir /etc/systemd/system/duly-runner.service.d
printf '[Service]\nLimitNOFILE=1024:4321\n' >/etc/systemd/system/duly-runner.service.d/limit.conf

echo "-- the package, with a user's service"
check "the released one installs" 0 status_of dpkg -i /mnt/released.deb
useradd --create-home carol
loginctl enable-linger carol && eventually systemctl is-active "user@$(id -u carol)"
own() { logged_in carol /usr/bin/duly --user "$@"; }
own install 2>/dev/null
theirs=$(own add -c "$(gated go)")
eventually eval "own logs $theirs | grep before"
old_runner=$(field runner_pid own status)
upgrade_system packaged dpkg -i /mnt/duly.deb
check "a command restarts the user's daemon" new own run -- echo new
check "which systemd still runs" true field supervised own status
check "with a new runner, which has cgroups" true eval "[ \$(field runner_pid own status) != $old_runner ] && field cgroups own status"
touch /home/carol/go
check "the user's task keeps its result and its log" "$kept" ending "$theirs" own
own install --remove 2>/dev/null
check "the package is purged" 0 status_of dpkg --purge duly

echo "-- duly install"
hash -r
check "the released one installs" 0 status_of /root/released/usr/bin/duly install
check "a new command says what to do" '.*older version.*sudo duly install.*' /root/new/usr/bin/duly ls
upgrade_system installed /root/new/usr/bin/duly install

echo "-- stopping both runners"
duly install --remove 2>/dev/null
rm -r /var/lib/duly /var/lib/duly-runner
/root/released/usr/bin/duly install 2>/dev/null
task=$(as alice duly add -c 'trap "touch asked; exit" TERM; touch trapped; sleep 999 & wait')
eventually test -e /home/alice/trapped
/root/new/usr/bin/duly install 2>/dev/null
systemctl stop duly.target duly.socket duly-runner.socket
check "an old task gets SIGTERM" 0 status_of test -e /home/alice/asked
systemctl start duly.target
check "and is lost" lost outcome "$task"
finish
