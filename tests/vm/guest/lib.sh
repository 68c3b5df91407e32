# shellcheck shell=bash
# What the guest's scripts share.
set -uo pipefail
failures=0
cd /

as() { setpriv --reuid "$1" --regid "$1" --init-groups env -i -C "/home/$1" HOME="/home/$1" PATH="$PATH" "${@:2}"; }
# The same in a login session, which has the user's own systemd.
logged_in() { systemd-run --quiet --wait --pipe --uid "$1" -p PAMName=login -p "WorkingDirectory=/home/$1" "${@:2}"; }

# check WHAT PATTERN COMMAND...: all that the command prints must match the extended regular expression.
check() {
    local said
    said=$("${@:3}" 2>&1)
    if [[ $said =~ ^($2)$ ]]; then echo "ok    $1"; else
        printf 'FAIL  %s\n      expected: %s\n      got: %s\n' "$1" "$2" "$said"
        failures=$((failures + 1))
    fi
}

eventually() {
    local end=$((SECONDS + 90))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < end)) || { echo "gave up waiting for: $*"; return 1; }
        sleep 0.2
    done
}

status_of() { "$@" >/dev/null 2>&1; echo $?; }
# The first value of this name in the JSON that a command prints.
field() { "${@:2}" --json | grep -oP "\"$1\":\"?\K[^,\"}]*" | head -n 1; }
is_in() { [[ $(field state duly show "$2") == "$1" ]]; }
outcome() { duly wait "$1" >/dev/null 2>&1; field outcome duly show "$1"; }
pid_of() { systemctl show --property=MainPID --value "$1"; }
# Shell text for a task that runs until the file exists.
until_exists() { echo "until [ -e $1 ]; do sleep 0.2; done"; }

finish() {
    ((failures == 0)) || journalctl --no-pager --lines 60 --unit 'duly*' --unit 'user@*'
    exit $((failures > 0))
}
