//! What a new process does before it becomes the task's program.
//!
//! It may share the runner's memory while the runner goes on. So it makes raw system calls and nothing else: it
//! allocates nothing, and never touches `errno`.

use std::{
    cell::Cell,
    convert::Infallible,
    ffi::{c_char, c_int, c_void},
    os::fd::RawFd,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use nix::errno::Errno;

use super::{Command, ledger::PendingEntry, ledger_file::BLOCK, limits::GrantedLimits};

pub(super) const SIGSET_BYTES: usize = 8;

macro_rules! call {
    ($name:ident $(, $argument:expr)*) => {{
        let [a, b, c, d, e, ..] = [$($argument as usize,)* 0, 0, 0, 0, 0];
        match syscalls::raw::syscall5(libc::$name as usize, a, b, c, d, e) as isize {
            error @ -4095..0 => Err(Errno::from_raw(-error as i32)),
            value => Ok(value as usize),
        }
    }};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Setup,
    Ledger,
    User,
    Folder,
    Program,
}

/// Why a child never became its program.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub step: Step,
    pub errno: Errno,
}

/// How far a child has come. It is in memory that a forked child shares too.
#[repr(transparent)]
pub struct Status(AtomicU32);

impl Status {
    const NEW: u32 = 0;
    const SET_UP: u32 = 1;

    pub(super) fn reset(&self) {
        self.0.store(Self::NEW, Relaxed);
    }

    /// Whether the child may still hold copies of the runner's descriptors.
    pub(super) fn is_new(&self) -> bool {
        self.0.load(Relaxed) == Self::NEW
    }

    fn fail(&self, failure: Failure) {
        self.0.store((failure.errno as u32) << 8 | failure.step as u32, Relaxed);
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        const STEPS: [Step; 5] = [Step::Setup, Step::Ledger, Step::User, Step::Folder, Step::Program];
        let status = self.0.load(Relaxed);
        let (errno, step) = (Errno::from_raw(status as i32 >> 8), STEPS[status as u8 as usize]);
        (status > Self::SET_UP).then_some(Failure { step, errno })
    }
}

pub(super) struct Child {
    pub command: Command,
    /// These three point into `command`.
    pub programs: Vec<*const c_char>,
    pub argv: Vec<*const c_char>,
    pub env: Vec<Cell<*const c_char>>,
    pub stdio: [RawFd; 3],
    pub open_files: [u64; 2],
    /// The uid, gid and groups, if they are not the runner's.
    pub user: Option<(libc::uid_t, libc::gid_t, Vec<libc::gid_t>)>,
    /// The folder of a cgroup that the child could not be born in.
    pub cgroup_to_join: Option<RawFd>,
    /// Above every open descriptor. Only given where `close_range` does not work.
    pub descriptor_bound: Option<RawFd>,
    pub entry: PendingEntry,
    pub status: &'static Status,
    /// The kernel clears it once a child that shares the runner's memory has let go of that.
    pub in_use: AtomicU32,
}

pub(super) extern "C" fn main(child: *mut c_void) -> c_int {
    // SAFETY: the argument is a `Child` that stays as it is for as long as this process needs it.
    unsafe {
        let child = &*child.cast::<Child>();
        let Err(failure) = child.set_up().and_then(|()| child.become_program());
        child.status.fail(failure);
    }
    127
}

fn during(step: Step) -> impl Fn(Errno) -> Failure + Copy {
    move |errno| Failure { step, errno }
}

impl Child {
    /// Nothing here waits for a user's file system, because the child still holds the runner's lock and sockets.
    unsafe fn set_up(&self) -> Result<(), Failure> {
        let setup = during(Step::Setup);
        // SAFETY: every pointer is to live memory, laid out as the call expects.
        unsafe {
            call!(SYS_setsid).map_err(setup)?;
            // It adopts its own orphans, so that the runner knows whose they are.
            call!(SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, 1).map_err(setup)?;
            for (target, source) in self.stdio.iter().enumerate() {
                call!(SYS_dup3, *source, target, 0).map_err(setup)?;
            }
            if let Some(cgroup) = self.cgroup_to_join {
                let members = call!(SYS_openat, cgroup, c"cgroup.procs".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
                call!(SYS_write, members.map_err(setup)?, c"0".as_ptr(), 1).map_err(setup)?;
            }
            self.write_entry().map_err(during(Step::Ledger))?;
            match self.descriptor_bound {
                Some(bound) => (3..bound).for_each(|descriptor| _ = call!(SYS_close, descriptor)),
                None => _ = call!(SYS_close_range, 3, u32::MAX),
            }
        }
        self.status.0.store(Status::SET_UP, Relaxed);
        Ok(())
    }

    unsafe fn write_entry(&self) -> Result<(), Errno> {
        let PendingEntry { file, offset, bytes } = &self.entry;
        let mut block = [0; BLOCK];
        block[..bytes.len()].copy_from_slice(bytes);
        // SAFETY: `whole` describes `block`.
        unsafe {
            block[..size_of::<i32>()].copy_from_slice(&(call!(SYS_getpid)? as i32).to_le_bytes());
            let whole = libc::iovec { iov_base: block.as_mut_ptr().cast(), iov_len: BLOCK };
            // Unlike `pwrite`, this call takes its offset in the same way on every architecture.
            let written = call!(SYS_pwritev, *file, &raw const whole, 1, *offset)?;
            if written == BLOCK { Ok(()) } else { Err(Errno::ENOSPC) }
        }
    }

    unsafe fn become_program(&self) -> Result<Infallible, Failure> {
        let (setup, user) = (during(Step::Setup), during(Step::User));
        let (no_signals, mut pwd) = (0_u64, [0; libc::PATH_MAX as usize]);
        // SAFETY: every pointer is to live memory, laid out as the call expects.
        unsafe {
            call!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, &raw const self.open_files).map_err(setup)?;
            if let Some((uid, gid, groups)) = &self.user {
                call!(SYS_setgroups, groups.len(), groups.as_ptr()).map_err(user)?;
                call!(SYS_setresgid, *gid, *gid, *gid).map_err(user)?;
                call!(SYS_setresuid, *uid, *uid, *uid).map_err(user)?;
            }
            self.apply_limits();
            _ = call!(SYS_umask, self.command.umask);
            call!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const no_signals, 0, SIGSET_BYTES).map_err(setup)?;
            call!(SYS_chdir, self.command.folder.first()).map_err(during(Step::Folder))?;
            self.correct_pwd(&mut pwd);
            Err(Failure { step: Step::Program, errno: self.execute() })
        }
    }

    /// The child is its owner by now, so it gets nothing that they could not. What a sandbox refuses is left as it is.
    unsafe fn apply_limits(&self) {
        const IOPRIO_WHO_PROCESS: c_int = 1;
        let GrantedLimits { nice, io_priority, affinity, rlimits } = &self.command.limits;
        // SAFETY: every pointer is to live memory, laid out as the call expects.
        unsafe {
            _ = nice.map(|nice| call!(SYS_setpriority, libc::PRIO_PROCESS, 0, nice));
            _ = io_priority.map(|priority| call!(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, priority));
            _ = affinity.as_ref().map(|cpus| call!(SYS_sched_setaffinity, 0, size_of_val(cpus), &raw const *cpus));
            for (resource, limits) in rlimits {
                _ = call!(SYS_prlimit64, 0, *resource, limits.as_ptr());
            }
        }
    }

    /// As a shell does: an inherited `PWD` stays if it names this folder, which it may do by way of a link.
    unsafe fn correct_pwd(&self, variable: &mut [u8]) {
        const NAME: &[u8] = b"PWD=";
        let Some(inherited) = self.command.inherited_pwd.map(|index| &self.env[index]) else { return };
        // SAFETY: all zeroes is a valid `statx`, and the inherited variable starts with `NAME`.
        unsafe {
            let identity = |path: *const c_char| {
                let mut file: libc::statx = std::mem::zeroed();
                call!(SYS_statx, libc::AT_FDCWD, path, 0, libc::STATX_INO, &raw mut file).ok()?;
                Some((file.stx_dev_major, file.stx_dev_minor, file.stx_ino))
            };
            let path = inherited.get().add(NAME.len());
            if *path as u8 != b'/' || identity(path).is_none_or(|named| Some(named) != identity(c".".as_ptr())) {
                let (name, value) = variable.split_at_mut(NAME.len());
                name.copy_from_slice(NAME);
                _ = call!(SYS_getcwd, value.as_mut_ptr(), value.len());
                inherited.set(variable.as_ptr().cast());
            }
        }
    }

    unsafe fn execute(&self) -> Errno {
        let mut errno = Errno::ENOENT;
        for &program in &self.programs {
            // SAFETY: the strings end in a NUL, and the lists in a null pointer.
            match unsafe { call!(SYS_execve, program, self.argv.as_ptr(), self.env.as_ptr()) } {
                Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR) => {}
                // A folder on PATH that this user cannot search does not turn "not found" into "denied".
                Err(Errno::EACCES) => {
                    // SAFETY: as above.
                    if self.programs.len() == 1 || unsafe { call!(SYS_faccessat, libc::AT_FDCWD, program) }.is_ok() {
                        errno = Errno::EACCES;
                    }
                }
                Err(errno) => return errno,
            }
        }
        errno
    }
}
