//! What users share besides CPUs and memory.

mod root {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::PermissionsExt,
        thread,
    };

    use crate::harness::Daemon;

    #[test]
    #[ignore = "needs root"]
    fn a_user_whose_output_fills_the_disk_leaves_room_for_anothers() {
        let mut daemon = Daemon::new("");
        daemon.setup = r#"mkdir -p state/runner/logs; exec unshare --mount sh -c \
            'mount -t tmpfs -o size=40m none state/runner/logs && exec "$0" daemon --config duly.toml --state "$1"' "$0" "$1""#
            .into();
        daemon.resume();
        for (path, mode) in [(&daemon.folder, 0o755), (&daemon.state, 0o711), (&daemon.socket, 0o666)] {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let flood = daemon.finished(daemon.sh("head -c 50M /dev/zero"));
        assert!(flood.attempts[0].message.as_ref().is_some_and(|message| message.contains("nearly full")));

        let as_nobody = || {
            // SAFETY: it takes no pointers, and changes only this thread.
            assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, 65_534, 65_534, 65_534) }, 0);
            daemon.log(daemon.finished(daemon.sh("echo mine")).id)
        };
        assert_eq!(thread::scope(|threads| threads.spawn(as_nobody).join().unwrap()), "mine\n");
    }
}
