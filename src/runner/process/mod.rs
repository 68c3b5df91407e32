//! Processes: starting one, and finding, signalling and measuring all that descend from it.

pub mod abandoned;
mod account;
mod accounts;
mod cgroup;
mod child;
mod command;
pub mod cpu_clocks;
mod ledger;
mod ledger_file;
mod limits;
mod marker;
pub mod procfs;
mod spawn;
mod tree;

use std::{
    fs, io, mem,
    os::{fd::RawFd, unix::process::ExitStatusExt},
    process::ExitStatus,
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        stat::{Mode, umask},
    },
    unistd::Pid,
};

pub use self::{
    account::Account,
    accounts::Accounts,
    cgroup::{Cgroup, Subtree},
    child::{Failure, Step},
    command::{Command, explain},
    ledger::Ledger,
    marker::Marker,
    spawn::Spawner,
    tree::Tree,
};
use crate::model::{Duration, Size};

/// Makes this process fit to be the parent of tasks, so that a child has next to nothing to undo. Call it before
/// there are threads.
pub fn become_parent() -> io::Result<(SignalFd, Descriptors)> {
    // Signals are blocked and never ignored, since a child inherits what is ignored.
    let mut signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT]);
    let handled = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    signals.extend([Signal::SIGHUP, Signal::SIGPIPE, Signal::SIGXFSZ]);
    signals.thread_set_mask()?;
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: all zeroes is the default action. The raw call also reaches the signals that libc reserves.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &[0_u64; 4], 0_usize, child::SIGSET_BYTES) };
    }
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(inherited @ 3..) = entry?.file_name().to_string_lossy().parse::<RawFd>() {
            // SAFETY: this only sets a flag.
            unsafe { libc::fcntl(inherited, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    prctl::set_child_subreaper(true)?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let (original, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    Ok((handled, Descriptors { original, limit }))
}

/// The limit on open files, and how it is shared out. The kernel hands out the lowest free number, so a new
/// descriptor's number tells how many are in use.
#[derive(Clone, Copy)]
pub struct Descriptors {
    original: u64,
    limit: u64,
}

impl Descriptors {
    const OWN: u64 = 16;
    /// Left free for reading /proc and for saving results.
    const SPARE: u64 = 6;

    /// An attempt holds five descriptors, and all attempts together may have half of the limit.
    pub fn slots(self) -> u32 {
        (self.limit.saturating_sub(Self::OWN + Self::SPARE) / 10).clamp(1, 10_000) as u32
    }

    /// So that one user's queue of `duly run`s leaves room for the others'.
    pub fn clients_a_user(self) -> usize {
        self.limit as usize / 8
    }

    pub fn check_attempt(self, newest: RawFd) -> io::Result<()> {
        Self::check(newest, self.limit.saturating_sub(Self::SPARE))
    }

    pub fn check_connection(self, newest: RawFd) -> io::Result<()> {
        Self::check(newest, self.limit / 4 * 3)
    }

    fn check(newest: RawFd, ceiling: u64) -> io::Result<()> {
        if (newest as u64) < ceiling { Ok(()) } else { Err(Errno::EMFILE.into()) }
    }
}

/// Whether the error is a lack of descriptors or processes, which passes.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN))
}

/// A child that has exited, and what it and the children that it waited for used.
pub struct Exit {
    pub pid: Pid,
    pub status: ExitStatus,
    pub cpu: Duration,
    /// The most that any one of them had in memory, mapped files included.
    pub high_water: Size,
    /// A page for each of their minor page faults.
    pub faulted: Size,
}

pub fn reap() -> Option<Exit> {
    // SAFETY: all zeroes is a valid `rusage`, and both pointers outlive the call.
    let (mut status, mut usage): (_, libc::rusage) = (0, unsafe { mem::zeroed() });
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage) };
    let duration = |time: libc::timeval| Duration::seconds(time.tv_sec as u64) + Duration(time.tv_usec as u64);
    (pid > 0).then(|| Exit {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
        high_water: Size(usage.ru_maxrss as u64 * Size::KIB.0),
        faulted: procfs::pages(usage.ru_minflt as u64),
    })
}
