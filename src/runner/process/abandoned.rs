//! Killing the processes that a dead runner left.

use std::{
    fs, io, thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::Signal,
    unistd::{Pid, getpid},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Marker, procfs, tree};
use crate::model::Digest;

/// An attempt that was running when its runner died.
pub struct AbandonedAttempt {
    pub first: Pid,
    /// Clock ticks since the boot, just before the first process started. A pid alone may be another's by now.
    pub born: u64,
    pub marker: Marker,
}

/// Pids and clock ticks mean something only while this stays the same.
pub fn this_boot() -> io::Result<u64> {
    Ok(Digest::of(&(fs::read("/proc/sys/kernel/random/boot_id")?, procfs::pid_namespace())).short())
}

/// Kills every process of these attempts, which are of one runner. All are stopped before any is killed: a first
/// process that died would let its orphans out of sight.
pub fn kill(attempts: &[AbandonedAttempt]) {
    let Some(incarnation) = attempts.first().map(|attempt| attempt.marker.incarnation) else { return };
    let markers: FxHashSet<_> = attempts.iter().map(|attempt| attempt.marker).collect();
    let births: FxHashMap<_, _> = attempts.iter().map(|attempt| (attempt.first, attempt.born)).collect();
    let is_left = |&pid: &Pid| {
        let was_born =
            |&at: &u64| procfs::stat(pid).is_some_and(|it| (at..at + procfs::TICKS_A_SECOND).contains(&it.born));
        births.get(&pid).is_some_and(was_born)
            || Marker::of(pid, incarnation).is_some_and(|marker| markers.contains(&marker))
    };
    let deadline = Instant::now() + Duration::from_secs(5);
    let mut living = Vec::new();
    for round in 0.. {
        living.extend(procfs::all().into_iter().filter(is_left));
        living = procfs::descendants(living);
        living.retain(|pid| *pid != getpid() && procfs::is_alive(*pid));
        if living.is_empty() {
            return;
        } else if round == 0 {
            log::warn!("killing {} processes that the last runner left when it died", living.len());
        } else if Instant::now() > deadline {
            return log::error!("these processes do not die: {living:?}");
        }
        tree::stop(&living);
        living = procfs::descendants(living);
        tree::signal(&living, Signal::SIGKILL);
        thread::sleep(Duration::from_millis(5));
    }
}
