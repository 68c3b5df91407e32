//! Telling cheaply that an attempt has done nothing.
//!
//! A process's CPU clock is one system call away, where its files in /proc take a dozen. While no clock has moved, no
//! process has forked or grown either.

use nix::{
    time::{clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};

use super::procfs::{self, Stat};
use crate::model::Duration;

#[derive(Default)]
pub struct CpuClocks {
    /// In the order of pids. A process that is new has no reading, since it may have forked just after it was found.
    readings: Vec<(Pid, Option<Duration>)>,
    /// From the last search.
    pub processes: Vec<(Pid, Stat)>,
    /// Of those processes, and of the children that they have waited for.
    pub total: Duration,
}

impl CpuClocks {
    /// Searches for the processes again if any may have run since the last search, and says whether it did.
    pub fn refresh(&mut self, roots: &[Pid]) -> bool {
        let mut moved = self.readings.is_empty();
        for (pid, reading) in &mut self.readings {
            let before = std::mem::replace(reading, read(*pid));
            moved |= before.is_none() || before != *reading;
        }
        if moved {
            self.processes = procfs::descendants_with_stats(roots);
            self.processes.sort_unstable_by_key(|(pid, _)| *pid);
            let known = |pid| self.readings[self.readings.binary_search_by_key(&pid, |(pid, _)| *pid).ok()?].1;
            self.readings = self.processes.iter().map(|(pid, _)| (*pid, known(*pid))).collect();
            let total = |((pid, stat), (_, reading)): (&(Pid, Stat), &(Pid, Option<Duration>))| {
                Some(reading.or_else(|| read(*pid))? + stat.children_cpu)
            };
            self.total = self.processes.iter().zip(&self.readings).filter_map(total).sum();
        }
        moved
    }
}

/// The CPU time of all its threads so far.
pub fn read(pid: Pid) -> Option<Duration> {
    Some(std::time::Duration::from(clock_gettime(clock_getcpuclockid(pid).ok()?).ok()?).into())
}
