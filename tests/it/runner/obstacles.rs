//! Starting tasks on a machine where something is blocked, full, away or hung.

use duly::model::Outcome;

use super::rig::Rig;

/// For this thread and the processes that it starts, as systemd's and Docker's sandboxes do.
fn block_system_call(number: libc::c_long) {
    let step = |code: u32, skip, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, number as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the program outlives the call, which copies it.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) }, 0);
}

#[test]
fn tasks_run_where_newer_system_calls_are_blocked() {
    [libc::SYS_clone3, libc::SYS_close_range].into_iter().for_each(block_system_call);
    let mut rig = Rig::start();
    let launch = rig.shell("ls /proc/$$/fd; grep -c $DULY_TREE /proc/self/cgroup; true");
    let (end, output) = rig.run(launch);
    let in_its_cgroup = u8::from(rig.connect().cgroups);
    assert_eq!((end.outcome, output), (Outcome::Success, format!("0\n1\n2\n{in_its_cgroup}\n")), "{end:?}");
}

mod root {
    use std::{
        fs::{self, File},
        path::Path,
    };

    use duly::{
        model::{Duration, Outcome, Size},
        protocol::runner::{Launch, Request},
    };
    use nix::{
        sys::{signal::Signal, stat::Mode},
        unistd::mkfifo,
    };

    use crate::runner::{
        hung_mount::{HungMount, mount, own_mounts, unmount},
        recovery::check_that_a_crash_is_accounted_for,
        rig::Rig,
    };

    fn check_that_a_task_runs(rig: &mut Rig) {
        let launch = Launch { owner: "root".into(), ..rig.shell("true") };
        assert_eq!(rig.run(launch).0.outcome, Outcome::Success);
    }

    #[test]
    #[ignore = "needs root"]
    fn only_the_task_on_a_hung_mount_waits() {
        own_mounts();
        let mut rig = Rig::start();
        let mut hung = HungMount::new(&rig.path("hung"));
        let folder = rig.path("hung").into_os_string();
        let unkillable = rig.begin_shell("true", |launch| {
            (launch.cwd, launch.kill_grace, launch.memory_limit) =
                (Some(folder.clone().into()), Duration::ZERO, Some(Size::MIB));
        });
        hung.take_request();
        let capped = Launch { cap: Some(Duration::MILLISECOND), ..rig.launch(&["hung/capped"]) };
        let (capped, cancelled) = (rig.begin(capped), rig.launch(&["hung/cancelled"]));
        let cancelled = rig.begin(cancelled);
        check_that_a_task_runs(&mut rig);
        assert_eq!(rig.end(capped).outcome, Outcome::Cap);
        for attempt in [cancelled, unkillable] {
            rig.send(Request::Cancel(attempt));
            assert_eq!(rig.end(attempt).outcome, Outcome::Cancelled);
        }
        // The process that cannot be killed holds nothing that the next runner needs.
        rig.restart(Signal::SIGKILL);
        check_that_a_task_runs(&mut rig);
        drop(hung);
        unmount(&rig.path("hung"));
    }

    #[test]
    #[ignore = "needs root"]
    fn tasks_wait_while_the_user_database_is_away_or_hangs() {
        own_mounts();
        let (mut rig, users) = (Rig::start(), Path::new("/etc/passwd"));
        check_that_a_task_runs(&mut rig);
        let (empty, hanging) = (rig.path("empty"), rig.path("hanging"));
        fs::write(&empty, "").unwrap();
        mkfifo(&hanging, Mode::S_IRWXU).unwrap();
        for (stand_in, user) in [(empty, "bin"), (hanging, "daemon")] {
            mount(&["--bind", stand_in.to_str().unwrap()], users);
            let mut begin = |cap| {
                let launch = Launch { owner: user.into(), cwd: Some("/".into()), cap, ..rig.shell("true") };
                rig.begin(launch)
            };
            let [patient, cancelled, capped] = [None, None, Some(Duration(1_500_000))].map(&mut begin);
            rig.send(Request::Cancel(cancelled));
            assert_eq!([cancelled, capped].map(|it| rig.end(it).outcome), [Outcome::Cancelled, Outcome::Cap]);
            check_that_a_task_runs(&mut rig);
            // A writer ends the wait of whoever is opening the pipe.
            let writer = File::options().read(true).write(true).open(stand_in).unwrap();
            unmount(users);
            drop(writer);
            assert_eq!(rig.end(patient).outcome, Outcome::Success);
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn on_a_full_disk_tasks_run_and_a_crash_is_accounted_for() {
        own_mounts();
        mount(&["-t", "tmpfs", "memory"], Path::new("/dev/shm"));
        // The disk fills under a running runner. The ledger's first page has room for fewer attempts than this.
        let mut rig = Rig::start_after("mkdir state; mount -t tmpfs -o size=1m,nr_inodes=50 small state");
        let fill = |rig: &Rig| {
            _ = fs::write(rig.path("state/bytes"), vec![1; 1 << 20]);
            assert!((0..50).filter(|name| File::create(rig.path(&format!("state/{name}"))).is_err()).count() > 0);
        };
        fill(&rig);
        let attempts = Vec::from_iter((0..20).map(|_| rig.begin_shell("true", |_| {})));
        attempts.iter().for_each(|attempt| assert_eq!(rig.end(*attempt).outcome, Outcome::Success));
        rig.send(Request::Forget(attempts));
        let last = rig.begin_shell("true", |_| {});
        rig.end(last);
        rig.send(Request::Forget(vec![last]));
        // Whatever the ledger gave up is taken too.
        _ = fs::write(rig.path("state/bytes"), vec![1; 1 << 20]);
        fill(&rig);
        check_that_a_crash_is_accounted_for(&mut rig);
        unmount(&rig.path("state"));
    }
}
