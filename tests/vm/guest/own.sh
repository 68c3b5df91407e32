# shellcheck shell=bash
# A user's own daemon: whoever starts it, when its runner fails, when its socket is deleted, and in a shared home.
source lib.sh
useradd --create-home erin
loginctl enable-linger erin && eventually systemctl is-active "user@$(id -u erin)"
program=$(command -v duly) state=/home/erin/.local/state/duly
own() { logged_in erin "$program" --user "$@"; }

logged_in erin /usr/bin/nice -n 19 "$program" --user ls >/dev/null 2>&1
check "a daemon that a niced command started is replaced" 0 own run -- nice
check "and its successor has cgroups" true field cgroups own status
own install >/dev/null 2>&1

# A runner that cannot make its lock exits with 1.
runner=$(field runner_pid own status)
lock=$(echo "$state"/runner/*/lock)
rm "$lock" && mkdir "$lock" && kill -KILL "$runner"
eventually sh -c 'journalctl --boot | grep -q "runner ended (exit status: 1)"'
rmdir "$lock"
task=$(own add -c "touch started; $(until_exists restarted)")
eventually test -e /home/erin/started
logged_in erin systemctl --user restart duly
touch /home/erin/restarted
check "a task of a failed runner's successor survives a restart" 0 status_of own wait "$task"

rm "$state/duly.sock"
eventually test -S "$state/duly.sock"
check "a deleted socket comes back" true field supervised own status
logged_in erin systemctl --user kill --signal KILL duly.service
eventually sh -c 'journalctl --boot | grep -A 99 "duly.service: Scheduled restart" | grep -q "is listening"'
check "and outlives a crash" true field supervised own status

mkdir "$state/hosts"
check "it installs in a shared home" '.*Your daemon is running.*' own install
check "for this host alone" "ConditionHost=$(uname -n)" grep ConditionHost /home/erin/.config/systemd/user/duly.socket
check "where systemd runs it" true field supervised own status
finish
