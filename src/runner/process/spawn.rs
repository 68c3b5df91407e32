//! From `clone` to `execve`. The child may share this process's memory, so it makes raw system calls and nothing else.

use std::{
    convert::Infallible,
    ffi::{c_char, c_int, c_long, c_void},
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd},
};

use libc::syscall;
use nix::{errno::Errno, unistd::Pid};

use super::{Account, Command, Descriptors, ledger::Entry};

pub(super) const SIGSET_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Setup,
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

struct Child<'a> {
    programs: &'a [*const c_char],
    argv: &'a [*const c_char],
    env: &'a [*const c_char],
    folder: *const c_char,
    umask: u32,
    stdio: [BorrowedFd<'a>; 3],
    open_files: [u64; 2],
    account: &'a Account,
    entry: &'a Entry,
}

impl Command {
    /// The kernel writes the child's pid into `entry`, so no crash comes between starting it and recording it. A child
    /// that cannot become the program leaves the reason there too, and exits.
    pub fn spawn(
        &self,
        stdio: [BorrowedFd; 3],
        account: &Account,
        descriptors: Descriptors,
        cgroup: Option<BorrowedFd>,
        entry: &Entry,
    ) -> io::Result<Pid> {
        let (programs, argv, env) = (self.programs.pointers(), self.argv.pointers(), self.env.pointers());
        let child = Child {
            programs: &programs[..programs.len() - 1],
            argv: &argv,
            env: &env,
            folder: self.folder.pointers()[0],
            umask: self.umask,
            stdio,
            open_files: [descriptors.original, descriptors.limit],
            account,
            entry,
        };
        let argument = (&raw const child).cast_mut().cast();
        let pid = if let Some(cgroup) = cgroup {
            // Moving a process into a cgroup afterwards takes milliseconds, so it is born there.
            const INTO_CGROUP: u64 = 1 << 33;
            let (flags, pid) = (INTO_CGROUP | libc::CLONE_PARENT_SETTID as u64, entry.pid.as_ptr() as u64);
            let arguments: [u64; 11] = [flags, 0, 0, pid, libc::SIGCHLD as _, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as _];
            // SAFETY: the array is a `struct clone_args`, and the child gets a copy of this process, as from `fork`.
            match unsafe { syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) } {
                0 => start(argument),
                pid => pid as c_int,
            }
        } else {
            // Another user could stop the child, or keep it in a file system of theirs, and this process with it.
            let sharing = if account.foreign { 0 } else { libc::CLONE_VM | libc::CLONE_VFORK };
            let flags = sharing | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
            let mut stack = [const { MaybeUninit::<u128>::uninit() }; 2048];
            // SAFETY: the child has either a copy of `stack` and `child`, or this thread waits until it is done with them.
            unsafe { libc::clone(start, stack.as_mut_ptr_range().end.cast(), flags, argument, entry.pid.as_ptr()) }
        };
        match Errno::result(pid) {
            Ok(pid) => Ok(Pid::from_raw(pid)),
            Err(Errno::ENOMEM) => Err(Errno::EAGAIN.into()),
            Err(errno) => Err(errno.into()),
        }
    }
}

extern "C" fn start(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Child` whose pointers are valid, and this is the new process.
    unsafe {
        let child = &*child.cast::<Child>();
        let Err(failure) = child.become_program();
        child.entry.fail(failure);
        libc::_exit(127)
    }
}

impl Child<'_> {
    unsafe fn become_program(&self) -> Result<Infallible, Failure> {
        const NONE: usize = 0;
        let check = |step, result: c_long| Errno::result(result).map_err(|errno| Failure { step, errno });
        // SAFETY: every pointer is to memory that the parent keeps alive, laid out as the call expects.
        unsafe {
            check(Step::Setup, syscall(libc::SYS_setsid))?;
            // It adopts its own orphans, so that the runner knows whose they are.
            check(Step::Setup, syscall(libc::SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, 1_usize))?;
            for (target, source) in self.stdio.iter().enumerate() {
                check(Step::Setup, syscall(libc::SYS_dup3, source.as_raw_fd(), target, 0))?;
            }
            check(Step::Setup, syscall(libc::SYS_prlimit64, 0, libc::RLIMIT_NOFILE, &self.open_files, NONE))?;
            if let Account { foreign: true, uid, gid, groups, .. } = self.account {
                // They close at `execve` anyway, but a child that is held up before it must not keep them open.
                syscall(libc::SYS_close_range, 3, u32::MAX, 0);
                let (uid, gid) = (uid.as_raw(), gid.as_raw());
                check(Step::User, syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
                check(Step::User, syscall(libc::SYS_setresgid, gid, gid, gid))?;
                check(Step::User, syscall(libc::SYS_setresuid, uid, uid, uid))?;
            }
            syscall(libc::SYS_umask, self.umask);
            check(Step::Setup, syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &0_u64, NONE, SIGSET_BYTES))?;
            check(Step::Folder, syscall(libc::SYS_chdir, self.folder))?;

            let mut errno = Errno::ENOENT;
            for &program in self.programs {
                syscall(libc::SYS_execve, program, self.argv.as_ptr(), self.env.as_ptr());
                match Errno::last() {
                    Errno::ENOENT | Errno::ENOTDIR => {}
                    // A folder on PATH that this user cannot search does not turn "not found" into "denied".
                    Errno::EACCES => {
                        if self.programs.len() == 1 || syscall(libc::SYS_faccessat, libc::AT_FDCWD, program, 0) == 0 {
                            errno = Errno::EACCES;
                        }
                    }
                    errno => return Err(Failure { step: Step::Program, errno }),
                }
            }
            Err(Failure { step: Step::Program, errno })
        }
    }
}
