//! A process that keeps nothing of the command that starts it, as far as the kernel lets that be undone.

use std::{os::unix::process::CommandExt, process::Command};

use libc::syscall;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::resource::{getrlimit, setrlimit},
    unistd::{Pid, setsid},
};

use crate::{cli::args::process_limits, model::Rlimit};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin";

/// Signals and the umask are left alone: the daemon and the runner set their own, whoever starts them.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env_clear().env("PATH", PATH);
    // The first process has the CPUs that the machine or the container gives to everyone.
    let usual_cpus = sched_getaffinity(Pid::from_raw(1)).ok();
    let threads_max = process_limits::threads_max().unwrap_or(u64::MAX);
    // SAFETY: these are plain system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            reset(usual_cpus.as_ref(), threads_max);
            Ok(setsid().map(drop)?)
        })
    };
    command
}

/// Whatever is refused stays as it is, for `restrictions` to find.
fn reset(usual_cpus: Option<&CpuSet>, threads_max: u64) {
    const NONE: usize = 0;
    const IOPRIO_WHO_PROCESS: usize = 1;
    let set = |limit: Rlimit, soft: u64| {
        _ = getrlimit(limit.resource()).and_then(|(_, hard)| setrlimit(limit.resource(), soft.min(hard), hard));
    };
    // For a moment, since it may allow the process to be less nice.
    set(Rlimit::Nice, u64::MAX);
    _ = usual_cpus.map(|cpus| sched_setaffinity(Pid::from_raw(0), cpus));
    // SAFETY: the pointers are to constants, laid out as the calls expect.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, 0);
        syscall(libc::SYS_sched_setscheduler, NONE, libc::SCHED_OTHER, &0_i32);
        syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, NONE, NONE);
        syscall(libc::SYS_set_mempolicy, libc::MPOL_DEFAULT, NONE, NONE);
        syscall(libc::SYS_personality, NONE);
        libc::prctl(libc::PR_SET_TIMERSLACK, 50_000_usize);
        libc::prctl(libc::PR_SET_THP_DISABLE, NONE, NONE, NONE, NONE);
        libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL as usize, NONE, NONE, NONE);
        libc::write(
            libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC),
            c"0".as_ptr().cast(),
            1,
        );
        if syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
            // Before Linux 5.11. Shells give out low numbers.
            (3..1024).for_each(|descriptor| _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC));
        }
    }
    Rlimit::ALL.iter().for_each(|limit| set(*limit, limit.kernel_default(threads_max)));
}
