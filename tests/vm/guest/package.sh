# shellcheck shell=bash
source lib.sh

check "it installs" 0 status_of dpkg -i /mnt/duly.deb
check "it is enabled and running" $'enabled\nactive' sh -c 'systemctl is-enabled duly.target; systemctl is-active duly'
check "it has man pages and completions" 0 status_of ls /usr/share/{man/man1/duly{,-add}.1.gz,zsh/vendor-completions/_duly} \
    /usr/share/{bash-completion/completions/duly,fish/vendor_completions.d/duly.fish}
usermod -aG duly alice
check "a member of the group runs a task" alice as alice duly run -- id -un

task=$(as alice duly add -c "echo before; $(until_exists upgraded); echo after")
eventually is_in running "$task"
daemon=$(pid_of duly) runner=$(pid_of duly-runner)
echo 'cpus = 3' >>/etc/duly/duly.toml
check "it upgrades" 0 status_of dpkg -i /mnt/newer.deb
check "the daemon is the new program" /usr/bin/duly readlink "/proc/$(pid_of duly)/exe"
check "the old daemon is gone" 1 status_of kill -0 "$daemon"
check "the runner is the old one" "$runner" pid_of duly-runner
check "the configuration is kept" 3.0 field cpus_budget duly status
touch /home/alice/upgraded
check "the running task ends well" success outcome "$task"
check "with all of its log" $'before\nafter' duly logs "$task"
systemctl stop duly
check "an idle runner exits with its daemon" '' eventually test ! -d "/proc/$runner"
systemctl start duly
check "the next runner is the new program" /usr/bin/duly readlink "/proc/$(pid_of duly-runner)/exe"

eventually is_in running "$(as alice duly add -- sleep 999)"
check "it is purged" 0 status_of dpkg --purge duly
check "no process is left" '' pgrep -a 'duly|sleep'
check "no file is left" '' find /etc /usr /run /var/lib /sys/fs/cgroup -ignore_readdir_race -name '*duly*'
check "no unit is left" '' systemctl list-units --all --no-legend 'duly*'
finish
