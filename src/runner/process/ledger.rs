//! Which attempts have processes, kept in a mapped file: it costs no system call and survives the runner's crash, so
//! that the next runner can kill what is left. It need not survive the machine's.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
    ptr, slice,
    sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::posix_fallocate,
    sys::signal::Signal,
    unistd::{Pid, getpid},
};
use rustc_hash::FxHashSet;

use super::{Failure, Marker, Step, procfs, tree};
use crate::model::{AttemptId, Digest, Id, Incarnation};

#[repr(C)]
pub struct Entry {
    /// Of the first process; 0 while the entry is free.
    pub(super) pid: AtomicI32,
    failure: AtomicU32,
    /// Clock ticks since the boot, just before the process started. A pid alone may be another's by now.
    born: AtomicU64,
    boot: AtomicU64,
    incarnation: AtomicU64,
    task: AtomicU64,
    number: AtomicU32,
}

impl Entry {
    pub(super) fn fail(&self, failure: Failure) {
        self.failure.store((failure.errno as u32) << 2 | failure.step as u32, Relaxed);
    }

    pub fn failure(&self) -> Option<Failure> {
        let failure = self.failure.load(Relaxed);
        let step = [Step::Setup, Step::User, Step::Folder, Step::Program][failure as usize & 3];
        (failure != 0).then(|| Failure { step, errno: Errno::from_raw(failure as i32 >> 2) })
    }

    pub fn born(&self) -> u64 {
        self.born.load(Relaxed)
    }

    fn marker(&self) -> Marker {
        let attempt = AttemptId { task: Id(self.task.load(Relaxed)), number: self.number.load(Relaxed) };
        Marker { incarnation: Incarnation(self.incarnation.load(Relaxed)), attempt }
    }

    fn is_of(&self, pid: Pid) -> bool {
        let born = self.born();
        self.pid.load(Relaxed) == pid.as_raw()
            && procfs::stat(pid).is_some_and(|stat| (born..born + procfs::TICKS_A_SECOND).contains(&stat.born))
    }
}

pub struct Ledger {
    entries: &'static [Entry],
    free: Vec<usize>,
    boot: u64,
}

impl Ledger {
    /// First kills what the last runner left.
    pub fn open(state: &Path, slots: usize) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(state.join("ledger"))?;
        let count = slots.max(file.metadata()?.len() as usize / size_of::<Entry>());
        let bytes = count * size_of::<Entry>();
        // Without the blocks, a write on a full disk would be a SIGBUS.
        posix_fallocate(&file, 0, bytes as _)?;
        // SAFETY: the mapping is never removed, any bytes are valid entries, and the state's lock keeps others out.
        let entries = unsafe {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let start = libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            slice::from_raw_parts(Errno::result(start)?.cast::<Entry>(), count)
        };
        let boot = Digest::of(&(fs::read("/proc/sys/kernel/random/boot_id")?, procfs::pid_namespace())).short();
        let taken = || entries.iter().filter(|entry| entry.pid.load(Relaxed) != 0);
        kill_remains(&taken().filter(|entry| entry.boot.load(Relaxed) == boot).collect::<Vec<_>>());
        taken().for_each(|entry| entry.pid.store(0, Relaxed));
        Ok(Self { entries, free: (0..slots).rev().collect(), boot })
    }

    pub fn take(&mut self, marker: Marker) -> io::Result<usize> {
        let slot = self.free.pop().ok_or(Errno::EAGAIN)?;
        let entry = &self.entries[slot];
        entry.failure.store(0, Relaxed);
        entry.born.store(procfs::ticks_since_boot(), Relaxed);
        entry.boot.store(self.boot, Relaxed);
        entry.incarnation.store(marker.incarnation.0, Relaxed);
        entry.task.store(marker.attempt.task.0, Relaxed);
        entry.number.store(marker.attempt.number, Relaxed);
        Ok(slot)
    }

    pub fn entry(&self, slot: usize) -> &'static Entry {
        &self.entries[slot]
    }

    pub fn release(&mut self, slot: usize) {
        self.entries[slot].pid.store(0, Relaxed);
        self.free.push(slot);
    }
}

/// Stops them all before killing any: a first process that died would let its orphans out of sight.
fn kill_remains(entries: &[&Entry]) {
    let Some(incarnation) = entries.first().map(|entry| entry.marker().incarnation) else { return };
    let markers: FxHashSet<_> = entries.iter().map(|entry| entry.marker()).collect();
    let is_left = |&pid: &Pid| {
        entries.iter().any(|entry| entry.is_of(pid))
            || Marker::of(pid, incarnation).is_some_and(|marker| markers.contains(&marker))
    };
    let patience = Instant::now() + Duration::from_secs(5);
    let mut living = Vec::new();
    for round in 0.. {
        living.extend(procfs::all().into_iter().filter(is_left));
        living = procfs::descendants(living);
        living.retain(|pid| *pid != getpid() && procfs::is_alive(*pid));
        if living.is_empty() {
            return;
        } else if round == 0 {
            log::warn!("killing {} processes that the last runner left when it died", living.len());
        } else if Instant::now() > patience {
            return log::error!("these processes do not die: {living:?}");
        }
        tree::stop(&living);
        living = procfs::descendants(living);
        tree::signal(&living, Signal::SIGKILL);
        thread::sleep(Duration::from_millis(5));
    }
}
