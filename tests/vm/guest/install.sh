# shellcheck shell=bash
# `duly install` for a user whose shell has XDG folders that their systemd knows nothing of.
source lib.sh
useradd --create-home dave
loginctl enable-linger dave && eventually systemctl is-active "user@$(id -u dave)"
as dave mkdir -p "my config/duly"
as dave sh -c 'echo "cpus = 7" >"my config/duly/duly.toml"'
own() { logged_in dave /usr/bin/env "XDG_CONFIG_HOME=/home/dave/my config" "$(command -v duly)" --user "$@"; }

check "it installs with XDG_CONFIG_HOME set only in the shell" '.*Your daemon is running.*' own install
check "systemd runs it" true field supervised own status
check "it reads the shell's configuration" '7(\.0)?' field cpus_budget own status
check "it is removed" 'Removed.*' own install --remove
check "and leaves no unit" '' find /home/dave -name 'duly.service'
finish
