# shellcheck shell=bash
source lib.sh

rm -f /home/{bob,carol}/ticks
check "the system's schedule fires unprompted" '' eventually test -s /home/bob/ticks
check "so does a user's, with nobody logged in" '' eventually test -s /home/carol/ticks
check "the task that was running is lost" lost outcome "$(</root/running)"
# shellcheck disable=SC2046
duly wait $(</root/queued) 2>/dev/null
check "each queued task ran once" "$(</root/queued)" sort -n /home/bob/queued

check "the user's service is removed" 0 status_of logged_in carol "$(command -v duly)" install --remove
check "the system's is removed" 0 status_of duly install --remove
check "no process is left" '' eventually eval '! pgrep duly'
check "no unit is left" '' find /etc/systemd /home/carol/.config/systemd /run/duly -mindepth 1 -name '*duly*'
check "a client then starts its own daemon" alice as alice duly run -- id -un
finish
