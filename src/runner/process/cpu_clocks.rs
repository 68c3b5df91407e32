//! Telling cheaply that an attempt has done nothing.
//!
//! A process's CPU clock is one system call away, where its files in /proc take a dozen. While no clock has moved, no
//! process has forked or grown either.

use nix::{
    time::{clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};

use super::procfs;
use crate::model::Duration;

#[derive(Default)]
pub struct CpuClocks {
    /// In the order of pids. A process that is new has no reading, since it may have forked just after it was found.
    readings: Vec<(Pid, Option<Duration>)>,
}

impl CpuClocks {
    /// Whether any process may have run since the last call that said so.
    pub fn have_moved(&mut self, roots: &[Pid]) -> bool {
        let mut moved = self.readings.is_empty();
        for (pid, reading) in &mut self.readings {
            let before = std::mem::replace(reading, read(*pid));
            moved |= before.is_none() || before != *reading;
        }
        if moved {
            let mut members = procfs::descendants(roots.iter().copied());
            members.sort_unstable();
            let known = |pid| self.readings[self.readings.binary_search_by_key(&pid, |(pid, _)| *pid).ok()?].1;
            self.readings = members.into_iter().map(|pid| (pid, known(pid))).collect();
        }
        moved
    }

    /// Of the processes that were last found, and the children that they have waited for.
    pub fn total(&self) -> Duration {
        let own = |&(pid, reading): &(Pid, Option<Duration>)| {
            Some(reading.or_else(|| read(pid))? + procfs::stat(pid)?.children_cpu)
        };
        self.readings.iter().filter_map(own).sum()
    }
}

/// The CPU time of all its threads so far.
pub fn read(pid: Pid) -> Option<Duration> {
    Some(std::time::Duration::from(clock_gettime(clock_getcpuclockid(pid).ok()?).ok()?).into())
}
