//! All the processes of one attempt.

use std::time::{Duration as StdDuration, Instant};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpgid, getpgrp},
};
use rustc_hash::FxHashSet;

use super::{Cgroup, cpu_clocks::CpuClocks, procfs};
use crate::model::Duration;

pub struct Tree {
    /// Those that are the runner's children: the first, which adopts orphans while it lives, and then what it left.
    pub roots: Vec<Pid>,
    pub cgroup: Option<Cgroup>,
    /// Those that have had SIGTERM, which some programs take badly a second time.
    warned: FxHashSet<Pid>,
    clocks: CpuClocks,
    cpu: Duration,
    /// How long a throttle has kept it stopped, and since when it does so now.
    held: StdDuration,
    held_since: Option<Instant>,
}

impl Tree {
    pub fn new(first: Pid, cgroup: Option<Cgroup>) -> Self {
        Self {
            roots: vec![first],
            cgroup,
            warned: FxHashSet::default(),
            clocks: CpuClocks::default(),
            cpu: Duration::ZERO,
            held: StdDuration::ZERO,
            held_since: None,
        }
    }

    /// Its cgroup, if that counts and limits memory.
    pub fn memory_cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref().filter(|cgroup| cgroup.counts_memory())
    }

    /// Its cgroup, if that can limit CPU time.
    pub fn cpu_cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref().filter(|cgroup| cgroup.limits_cpu())
    }

    /// Its CPU time so far, to the microsecond. Without a cgroup, that of the roots that were reaped is left out.
    pub fn cpu(&mut self) -> Duration {
        if self.clocks.refresh(&self.roots) {
            self.cpu = self.cgroup.as_ref().map_or(self.clocks.total, Cgroup::cpu);
        }
        self.cpu
    }

    /// Its processes as the last call of `cpu` found them.
    pub fn last_stats(&self) -> &[(Pid, procfs::Stat)] {
        &self.clocks.processes
    }

    pub fn members(&self) -> Vec<Pid> {
        procfs::descendants(self.roots.iter().copied())
    }

    pub fn terminate(&mut self) {
        let members = self.members();
        if self.warned.is_empty() {
            signal(&members, Signal::SIGTERM);
            self.warned.extend(&members);
        } else {
            // What a handler of the first SIGTERM starts is left to its work for as long as it has a parent.
            let missed = self.roots.iter().copied().filter(|root| !self.warned.contains(root));
            for pid in procfs::descendants(missed) {
                if self.warned.insert(pid) {
                    _ = kill(pid, Signal::SIGTERM);
                }
            }
        }
        signal(&members, Signal::SIGCONT);
    }

    pub fn kill(&self) {
        if self.cgroup.as_ref().is_none_or(|cgroup| cgroup.kill().is_err()) {
            signal(&self.members(), Signal::SIGKILL);
        }
    }

    pub fn set_paused(&self, paused: bool) {
        match &self.cgroup {
            Some(cgroup) => cgroup.freeze(paused),
            None if paused => stop(&self.roots),
            None => signal(&self.members(), Signal::SIGCONT),
        }
    }

    /// A throttle's brief pause, which is timed.
    pub fn set_held(&mut self, held: bool, now: Instant) {
        if held != self.is_held() {
            self.set_paused(held);
            (self.held, self.held_since) = (self.time_held(now), held.then_some(now));
        }
    }

    pub fn is_held(&self) -> bool {
        self.held_since.is_some()
    }

    pub fn time_held(&self, now: Instant) -> StdDuration {
        self.held + self.held_since.map_or(StdDuration::ZERO, |since| now - since)
    }

    pub fn stats(&self) -> Vec<(Pid, procfs::Stat)> {
        procfs::descendants_with_stats(&self.roots)
    }
}

/// Signals each process group once, which also reaches a child that is being forked. No group reaches outside a
/// task, since each has its own session, save for the moment before its first process has made one.
pub(super) fn signal(members: &[Pid], signal: Signal) {
    let (own, mut signalled) = (getpgrp(), FxHashSet::default());
    for &pid in members {
        match getpgid(Some(pid)) {
            Ok(group) if group == own || group.as_raw() <= 1 => _ = kill(pid, signal),
            Ok(group) if signalled.insert(group) => _ = killpg(group, signal),
            _ => {}
        }
    }
}

/// Looks again until nothing new turns up, since a process may start a new group while the others are being stopped.
pub(super) fn stop(roots: &[Pid]) {
    const MOST_ROUNDS: usize = 10;
    let mut stopped = FxHashSet::default();
    for _ in 0..MOST_ROUNDS {
        let mut fresh = procfs::descendants(roots.iter().copied());
        fresh.retain(|pid| stopped.insert(*pid));
        if fresh.is_empty() {
            return;
        }
        signal(&fresh, Signal::SIGSTOP);
    }
}
