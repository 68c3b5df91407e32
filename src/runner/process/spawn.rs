//! Starting a process without waiting for it: its folder or its program may be on a mount that hangs.

use std::{
    cell::Cell,
    ffi::c_int,
    io,
    mem::ManuallyDrop,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    ptr,
    rc::Rc,
    slice,
    sync::atomic::{AtomicU32, Ordering::Acquire},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    unistd::{Pid, getpid},
};

use super::{
    Account, Command, Descriptors, Failure,
    child::{self, Child, Status},
    ledger::PendingEntry,
    procfs,
};

const STACK: usize = 64 << 10;

pub struct Spawner {
    descriptors: Descriptors,
    /// One for each slot.
    statuses: &'static [Status],
    free: Vec<usize>,
    /// Children that may still be running in this process's memory, with their stacks.
    sharing: ManuallyDrop<Vec<(Rc<Child>, Vec<u128>)>>,
    /// An old kernel lacks these calls, and a sandbox may block them.
    has_clone3: bool,
    has_close_range: bool,
}

impl Spawner {
    pub fn new(descriptors: Descriptors, slots: usize) -> io::Result<Self> {
        // SAFETY: the mapping is never removed, and all zeroes are valid statuses.
        let statuses = unsafe {
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
            let start = libc::mmap(ptr::null_mut(), slots * size_of::<Status>(), access, kind, -1, 0);
            slice::from_raw_parts(Errno::result(start)?.cast(), slots)
        };
        // SAFETY: no descriptor has this number.
        let has_close_range = unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, 0) } == 0;
        let (free, sharing) = ((0..slots).rev().collect(), ManuallyDrop::default());
        Ok(Self { descriptors, statuses, free, sharing, has_clone3: true, has_close_range })
    }

    /// The slot that the next process will have, until `release`.
    pub fn next_slot(&self) -> io::Result<usize> {
        Ok(*self.free.last().ok_or(Errno::EAGAIN)?)
    }

    pub fn spawn(
        &mut self,
        command: Command,
        stdio: [BorrowedFd; 3],
        account: &Account,
        cgroup: Option<BorrowedFd>,
        entry: PendingEntry,
    ) -> io::Result<Pid> {
        let status = &self.statuses[self.next_slot()?];
        status.reset();
        let mut child = Child {
            programs: command.programs.pointers().collect(),
            argv: command.argv.pointers().chain([ptr::null()]).collect(),
            env: command.env.pointers().chain([ptr::null()]).map(Cell::new).collect(),
            command,
            stdio: stdio.map(|descriptor| descriptor.as_raw_fd()),
            open_files: [self.descriptors.original, self.descriptors.limit],
            user: account.foreign.then(|| (account.uid.as_raw(), account.gid.as_raw(), account.groups.clone())),
            cgroup_to_join: None,
            descriptor_bound: if self.has_close_range { None } else { Some(descriptor_bound()?) },
            entry,
            status,
            in_use: AtomicU32::new(1),
        };
        let cgroup = cgroup.map(|cgroup| cgroup.as_raw_fd());
        let pid = cgroup.and_then(|cgroup| self.fork_into(cgroup, &child)).unwrap_or_else(|| {
            child.cgroup_to_join = cgroup;
            self.clone_process(child)
        });
        let pid = pid.map_err(|errno| if errno == Errno::ENOMEM { Errno::EAGAIN } else { errno })?;
        self.free.pop();
        Ok(Pid::from_raw(pid))
    }

    /// Moving a process into a cgroup takes milliseconds, so it is born there if that can be done.
    fn fork_into(&mut self, cgroup: RawFd, child: &Child) -> Option<nix::Result<c_int>> {
        const INTO_CGROUP: u64 = 1 << 33;
        if !self.has_clone3 {
            return None;
        }
        let arguments: [u64; 11] = [INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as _, 0, 0, 0, 0, 0, cgroup as _];
        // SAFETY: the array is a `struct clone_args`, and the child gets a copy of this process, as from `fork`.
        match Errno::result(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) }) {
            // SAFETY: this is the child.
            Ok(0) => unsafe { libc::_exit(child::main(ptr::from_ref(child).cast_mut().cast())) },
            Err(Errno::ENOSYS | Errno::EPERM | Errno::E2BIG | Errno::EINVAL) => {
                self.has_clone3 = false;
                None
            }
            pid => Some(pid.map(|pid| pid as c_int)),
        }
    }

    /// Sharing memory saves copying it. Another user's process gets a copy, since that user could read it.
    fn clone_process(&mut self, child: Child) -> nix::Result<c_int> {
        self.free_memory();
        let shares = child.user.is_none() && child.cgroup_to_join.is_none();
        let flags = libc::SIGCHLD | if shares { libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID } else { 0 };
        let (child, mut stack) = (Rc::new(child), Vec::<u128>::with_capacity(STACK / size_of::<u128>()));
        let (top, argument) = (stack.spare_capacity_mut().as_mut_ptr_range().end, Rc::as_ptr(&child).cast_mut());
        let (unused, in_use) = (ptr::null_mut::<c_int>(), child.in_use.as_ptr());
        // SAFETY: the child either has a copy of `stack` and `child`, or both are kept until it is done with them.
        let pid = unsafe { libc::clone(child::main, top.cast(), flags, argument.cast(), unused, unused, in_use) };
        let pid = Errno::result(pid)?;
        self.sharing.extend(shares.then_some((child, stack)));
        Ok(pid)
    }

    fn free_memory(&mut self) {
        self.sharing.retain(|(child, _)| child.in_use.load(Acquire) != 0);
    }

    /// Call it before pausing a process: one that stopped while it held the runner's lock would keep the next runner
    /// out. Setting up takes microseconds.
    pub fn wait_until_set_up(&self, slot: usize) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while self.statuses[slot].is_new() && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// Frees the slot of a process that has ended, and says why if it never became its program.
    pub fn release(&mut self, slot: usize) -> Option<Failure> {
        self.free_memory();
        self.free.push(slot);
        self.statuses[slot].failure()
    }
}

fn descriptor_bound() -> io::Result<RawFd> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", getpid()))?;
    // The child opens one more, to join its cgroup.
    Ok(procfs::number(&status, "FDSize:").unwrap_or(0) as RawFd + 1)
}
