//! The memory that an attempt needs: its pages that the kernel cannot simply drop, each counted once.
//!
//! A cgroup keeps that count. Without one, the processes' own counters give bounds, which are far apart only when forks
//! or shared memory are large. Only then are page tables walked, which takes milliseconds a gigabyte: on a thread, and
//! not again until something has changed.

use std::{
    thread::{self, JoinHandle},
    time::Instant,
};

use nix::unistd::Pid;

use crate::{
    model::{Duration, Size},
    runner::process::{
        Cgroup, Exit,
        procfs::{self, Stat},
    },
};

/// After a walk of page tables, the next waits this many times as long as that one took.
const REST: u32 = 20;
/// Processes that do not run cannot grow. They can shrink, by being swapped out, so a sample does not stand for ever.
const SAMPLE_LIFE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Default)]
pub struct Meter {
    /// The last sample, with the attempt's CPU time and the time then. It is dropped if a walk may yet correct it.
    last: Option<(Size, Duration, Instant)>,
    highest_sample: Size,
    /// The most that a sample saw mapped from files, which the kernel's high-water mark includes.
    mapped: Size,
    /// Of the processes that have been reaped: the highest such mark, and a page for each of their page faults.
    high_water: Size,
    faulted: Size,
    walk: Option<JoinHandle<(Size, Instant)>>,
    /// The result of the last walk, and the bounds when that began.
    walked: (Size, Bounds),
    rest_until: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Bounds {
    least: Size,
    most: Size,
    /// A page for each page fault so far. Writing to a page that a fork shares changes no other counter.
    faulted: Size,
}

impl Meter {
    /// The last sample, if the attempt has used no CPU since.
    fn unchanged(&self, cpu: Duration, now: Instant) -> Option<Size> {
        self.last.filter(|&(_, before, then)| before == cpu && now < then + SAMPLE_LIFE).map(|(memory, ..)| memory)
    }

    pub fn sample_cgroup(&mut self, cgroup: &Cgroup, cpu: Duration, now: Instant) -> Size {
        if let Some(memory) = self.unchanged(cpu, now) {
            return memory;
        }
        let (memory, mapped) = cgroup.memory();
        self.mapped = self.mapped.max(mapped);
        self.last = Some((memory, cpu, now));
        self.record(memory)
    }

    pub fn sample_processes(&mut self, processes: &[(Pid, Stat)], cpu: Duration, limit: Size, now: Instant) -> Size {
        if let Some(memory) = self.unchanged(cpu, now) {
            return memory;
        }
        self.collect_walk();
        let bounds @ Bounds { least, most, faulted } = self.bounds(processes);
        let (walked, before) = self.walked;
        let memory = walked.clamp(least, most);
        let tolerance = memory.scaled(1.0 / 16.0).max(Size(4 << 20)).min(limit - memory);
        let change = Size(most.0.abs_diff(before.most.0) + faulted.0.abs_diff(before.faulted.0));
        let is_rested = self.walk.is_none() && self.rest_until.is_none_or(|until| until <= now);
        let needs_walk = (most - least).min(change) > tolerance;
        self.last = (!needs_walk && self.walk.is_none()).then_some((memory, cpu, now));
        if needs_walk && is_rested {
            let pids = Vec::from_iter(processes.iter().map(|(pid, _)| *pid));
            self.walk = thread::Builder::new().name("memory".into()).spawn(move || walk(&pids)).ok();
            self.walked.1 = if self.walk.is_some() { bounds } else { before };
        }
        self.record(memory)
    }

    /// Two processes can share anonymous pages only if one is a fork that has not called `execve`.
    fn bounds(&mut self, processes: &[(Pid, Stat)]) -> Bounds {
        let (mut bounds, mut unshared, mut largest_shared) = (Bounds::default(), Size::ZERO, Size::ZERO);
        for (pid, stat) in processes {
            let Some(resident) = procfs::resident(*pid) else { continue };
            unshared += if stat.forked { Size::ZERO } else { resident.anonymous };
            largest_shared = largest_shared.max(resident.shared);
            bounds.least = bounds.least.max(resident.needed());
            bounds.most += resident.needed();
            bounds.faulted += stat.faulted;
            self.mapped = self.mapped.max(resident.mapped);
        }
        Bounds { least: bounds.least.max(unshared + largest_shared), ..bounds }
    }

    fn collect_walk(&mut self) {
        if let Some(Ok((memory, rest_until))) = self.walk.take_if(|walk| walk.is_finished()).map(JoinHandle::join) {
            (self.walked.0, self.rest_until) = (self.record(memory), Some(rest_until));
        }
    }

    pub fn record(&mut self, memory: Size) -> Size {
        self.highest_sample = self.highest_sample.max(memory);
        memory
    }

    pub fn reaped(&mut self, exit: &Exit) {
        self.collect_walk();
        self.high_water = self.high_water.max(exit.high_water);
        self.faulted += exit.faulted;
    }

    /// The high-water mark catches a peak between two samples, but counts mapped files too. One fault maps many pages
    /// of a file and one of anonymous memory, so the faults bound the mark even where no sample saw the file.
    pub fn peak(&self, cgroup: Option<&Cgroup>) -> Size {
        let charged = cgroup.and_then(Cgroup::most_charged).unwrap_or(Size::MAX);
        self.highest_sample.max((self.high_water.min(charged) - self.mapped).min(self.faulted))
    }
}

/// What these processes need together, and when the next walk may begin.
fn walk(pids: &[Pid]) -> (Size, Instant) {
    let own = pids.iter().filter(|pid| !procfs::borrows_memory(**pid));
    let shares = Vec::from_iter(own.filter_map(|&pid| Some((pid, procfs::share_of_memory(pid)?))));
    // A fork that has exited or called `execve` meanwhile left its share to the processes that were read after it.
    let memory = shares.into_iter().filter_map(|(pid, share)| Some(share.min(procfs::resident(pid)?.needed()))).sum();
    (memory, Instant::now() + procfs::thread_cpu() * REST)
}
