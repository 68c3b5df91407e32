//! What takes root to set up: a `/run` of the test's own, for the system's socket.

use super::shell::Shell;

const SCRIPT: &str = r#"
mount -t tmpfs -o mode=755 tmpfs /run || exit
mkdir -m 777 /run/duly /run/home
cp "$0" /run/client
nobody() { HOME=/run/home setpriv --reuid 65534 --regid 65534 --clear-groups /run/client "$@"; }
socket() { "$@" status | sed -n 's/^socket *//p'; }

/run/client daemon --state /run/state --socket /run/duly/duly.sock > /dev/null 2>&1 &
await /run/client --socket /run/duly/duly.sock status
socket /run/client
nobody ls; ls /run/home/.local 2> /dev/null
chmod 700 /run/duly; nobody ls
socket nobody --user; nobody --user stop
kill -9 $!; wait $! 2> /dev/null; /run/client ls; ls .local 2> /dev/null
rm /run/duly/duly.sock; socket /run/client; /run/client stop
"#;

#[test]
#[ignore = "needs root"]
fn the_systems_daemon_is_chosen_and_never_silently_passed_over() {
    let shell = Shell::new();
    shell.write("script", SCRIPT);
    shell.check(&format!(
        r#"$ unshare --mount sh -c "$(cat script)" '{}'
           /run/duly/duly.sock
           duly: you may not use the system's daemon at /run/duly/duly.sock; ask to join the group `duly`, or pass --user for a daemon of your own
           duly: you may not use the system's daemon at /run/duly/duly.sock; ask to join the group `duly`, or pass --user for a daemon of your own
           /run/home/.local/state/duly/duly.sock
           duly: the system's daemon at /run/duly/duly.sock is not running; …
           /…/.local/state/duly/duly.sock"#,
        crate::harness::binary()
    ));
}
