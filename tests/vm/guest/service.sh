# shellcheck shell=bash
# Leaves a queue and schedules behind, for rebooted.sh.
source lib.sh
dpkg-deb --extract /mnt/duly.deb /root/unpacked
for user in bob carol; do useradd --create-home $user; done
mkswap "$(fallocate -l 256M /swap && chmod 600 /swap && echo /swap)" >/dev/null && swapon /swap

echo "-- installing"
check "it installs" 0 status_of /root/unpacked/usr/bin/duly install
usermod -aG duly,audio alice
usermod -aG duly bob
check "systemd finds no fault in the units" '' systemd-analyze verify --man=no /etc/systemd/system/duly*
check "the daemon is well confined" 0 status_of systemd-analyze security --threshold 20 duly.service
systemd-analyze security duly.service | tail -n 1
check "the daemon is its own user" duly ps -o user= "$(pid_of duly)"
check "attempts get cgroups" true field cgroups duly status
check "metrics are served" '.*duly_cpus_budget 2.*' curl -s http://127.0.0.1:9717/metrics

echo "-- users"
check "a task has its owner's identity" "$(id alice | sed 's/[()]/./g')" as alice duly run -- id
check "and no capability" 0000000000000000 as bob duly run -c 'grep -E "^Cap(Inh|Prm|Eff|Amb)" /proc/self/status | cut -f2 | uniq'
check "no descriptor" $'0\n1\n2' as bob duly run -c 'ls /proc/$$/fd; :'
check "no variable of systemd's" '' as bob duly run -c 'env | grep -E "LISTEN|INVOCATION|JOURNAL|STATE_DIR" ; :'
check "and systemd's usual limit on files" 1024 as bob duly run -c 'ulimit -n'
check "it can open /dev/stderr" hello as bob duly run -c 'echo hello >/dev/stderr'
check "its folder is entered as its owner" '.*/root.*permission denied.*' as bob duly run --cwd /root -- true
check "its program is found as its owner" '.*permission denied.*' as bob duly run -- /root/unpacked/usr/bin/duly
as bob duly add --notify 'id -un >notified' -- false >/dev/null
check "a notify command runs as the owner" bob eval 'eventually test -s /home/bob/notified && cat /home/bob/notified'
secret=$(as alice duly add --name hidden-name -c "echo hidden-output; $(until_exists told)")
eventually is_in running "$secret"
check "another user sees whose a task is" alice field owner as bob duly show "$secret"
check "but none of its text" 0 eval "as bob duly show $secret --json | grep -c hidden"
check "nor its log" 1 status_of as bob duly logs "$secret"
check "and cannot cancel it" 1 status_of as bob duly cancel "$secret"
check "root reads its log" hidden-output eval "eventually eval 'duly logs $secret | grep -q .'; duly logs $secret"
check "the state is closed" '(.*Permission denied){2}' as bob ls /var/lib/duly /var/lib/duly-runner
check "the runner's socket is the daemon's alone" 'duly 600' stat -c '%U %a' /run/duly/runner.sock
check "one outside the group is told why not" '.*join the group.*' as carol duly ls
touch /home/alice/told

echo "-- limits"
hog=$(as alice duly add --memory 64M -c 'sleep 999 & head -c 150M /dev/zero | tail -n 1 >/dev/null; wait')
check "stated memory kills, though there is swap" memory outcome "$hog"
capped=$(as bob duly add --cap 2s -c 'setsid env -i sleep 999 & sleep 999')
check "a cap fires" cap outcome "$capped"
check "both whole trees are gone" '' pgrep -af 'sleep 999'
check "cpus set the weight" 50 as bob duly run --cpus 0.5 -c 'cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.weight'
check "no cgroup is left" 1 eval 'find /sys/fs/cgroup/system.slice/duly-runner.service -mindepth 1 -type d | wc -l'

echo "-- reloading"
printf 'cpus = 3\n[peak]\nutilization = 1.0\n' >/etc/duly/duly.toml
daemon=$(pid_of duly)
systemctl reload duly
check "a reload applies the file" '' eventually eval '[ $(field cpus_budget duly status) = 3.0 ]'
cp /etc/duly/duly.toml /root/good.toml && echo 'cpsu = 9' >/etc/duly/duly.toml
check "a bad file fails the reload" 1 status_of systemctl reload duly
check "the old settings stay, in the same daemon" "3.0 $daemon" echo "$(field cpus_budget duly status)" "$(pid_of duly)"
cp /root/good.toml /etc/duly/duly.toml

echo "-- restarting under a running task"
task=$(as alice duly add -c "echo once >>starts; $(until_exists restarted); exit 7")
eventually is_in running "$task"
systemctl restart duly
check "after a restart" running field state duly show "$task"
kill -KILL "$(pid_of duly)"
check "after SIGKILL" running eval "sleep 0.5; field state duly show $task"
check "after an upgrade" running eval "/root/unpacked/usr/bin/duly install 2>/dev/null; field state duly show $task"
check "the runner refuses a restart of its own" '[1-9]' status_of systemctl restart duly-runner
mkdir /run/systemd/system/duly.service.d && printf '[Service]\nWatchdogSec=6\n' >/run/systemd/system/duly.service.d/quick.conf
systemctl daemon-reload && systemctl restart duly
daemon=$(pid_of duly)
check "an idle daemon feeds the watchdog" "$daemon" eval 'sleep 8; pid_of duly'
kill -STOP "$daemon"
check "a hung one is replaced, and its client served" running field state duly show "$task"
rm -r /run/systemd/system/duly.service.d && systemctl daemon-reload && systemctl restart duly
touch /home/alice/restarted
check "the task ran once, and its status is kept" 'exit 7 once' echo "$(outcome "$task")" "$(field exit_code duly show "$task")" "$(cat /home/alice/starts)"
lost=$(as bob duly add -c 'setsid sleep 999 & sleep 999')
eventually pgrep -f '^sleep 999'
kill -KILL "$(pid_of duly-runner)"
check "a task is lost with its runner" lost outcome "$lost"
check "and leaves nothing" '' pgrep -af 'sleep 999'

echo "-- a user's own daemon"
own() { logged_in carol "$(command -v duly)" --user "$@"; }
loginctl enable-linger carol && eventually systemctl is-active "user@$(id -u carol)"
check "one started on demand gets cgroups" true field cgroups own status
check "and warns that schedules need a service" '.*duly install.*' own schedule add tick '@every 2s' -c 'date >>ticks'
task=$(own add -c "$(until_exists installed)")
check "it installs" '.*Your daemon is running.*' own install
check "systemd runs it" true field supervised own status
logged_in carol systemctl --user restart duly
touch /home/carol/installed
check "its task survives that and a restart" 0 status_of own wait "$task"
check "with a service there is no warning" '[^`]*' own schedule add tick '@every 2s' -c 'date >>ticks'

echo "-- before the reboot"
as bob duly schedule add tick '@every 2s' --cpus 0 -c 'date >>ticks' 2>/dev/null
as alice duly add --cpus 3 -- sleep 999 >/root/running
eventually is_in running "$(</root/running)"
for _ in 1 2 3; do as bob duly add -c 'echo $DULY_TASK_ID >>queued'; done >/root/queued
check "a queue is waiting" queued field state duly show "$(tail -n 1 /root/queued)"
finish
