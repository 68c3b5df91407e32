//! The runner that a daemon starts for itself.

use std::os::unix::process::CommandExt;

use duly::model::State;
use nix::sys::signal::{self, SigHandler, Signal};

use crate::harness::{Daemon, binary, signal, until};

#[test]
fn a_daemon_that_inherits_an_ignored_sigchld_replaces_a_dead_runner() {
    let mut daemon = Daemon::new("");
    // Not through a shell, which would take the signal back.
    let mut command = std::process::Command::new(binary());
    command.args(["daemon", "--config", "duly.toml", "--state", "state"]).current_dir(&daemon.folder);
    command.stdout(std::process::Stdio::piped()).env("DULY_LOG", "off");
    // SAFETY: this is a plain system call, and installs no handler.
    unsafe { command.pre_exec(|| Ok(signal::signal(Signal::SIGCHLD, SigHandler::SigIgn).map(drop)?)) };
    daemon.spawn(command);
    assert!(daemon.is_listening());

    let first = daemon.runner_pid();
    signal(first, Signal::SIGKILL);
    until("there is another runner", || (daemon.runner_pid() != first).then_some(()));
    assert_eq!(daemon.finished(daemon.sh("true")).state, State::Succeeded);
}

mod root {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    /// The daemon gets a `/run` that looks like systemd's, and a `systemd-run` that makes no scope: it notes the call,
    /// runs `act`, and becomes the runner.
    fn under_systemd(act: &str) -> Daemon {
        let mut daemon = Daemon::new("");
        let (folder, program) = (daemon.folder.display(), binary());
        let script = format!(
            "#!/bin/sh\ncd '{folder}'; echo >> calls; {act}\nSCOPED=1 exec '{program}' runner --state state/runner --on-demand"
        );
        daemon.write("systemd-run", &script);
        fs::set_permissions(daemon.folder.join("systemd-run"), fs::Permissions::from_mode(0o755)).unwrap();
        daemon.setup = r#"PATH=$PWD:$PATH exec unshare --mount sh -c \
            'mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/system && exec "$0" daemon --config duly.toml --state "$1"' "$0" "$1""#
            .into();
        daemon.resume();
        daemon
    }

    fn is_scoped(runner: u32) -> bool {
        fs::read_to_string(format!("/proc/{runner}/environ")).unwrap().contains("SCOPED=1")
    }

    #[test]
    #[ignore = "needs root"]
    fn the_successor_of_a_runner_that_exits_with_1_gets_a_scope() {
        let daemon = under_systemd(&format!("test $(wc -l < calls) -gt 5 || exec '{}' runner --state calls", binary()));
        assert!(is_scoped(daemon.runner_pid()));
    }

    #[test]
    #[ignore = "needs root"]
    fn a_runner_starts_without_a_scope_while_systemd_gives_none() {
        let daemon = under_systemd("test -e mended || exit 1");
        let first = daemon.runner_pid();
        assert!(!is_scoped(first));
        daemon.write("mended", "");
        signal(first, Signal::SIGKILL);
        assert!(is_scoped(until("there is another runner", || Some(daemon.runner_pid()).filter(|pid| *pid != first))));
    }
}
