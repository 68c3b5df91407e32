//! How busy the runner's part of the machine is, and how much of that is each attempt's doing.

mod confinement;
mod spare;

use std::{
    fs, mem,
    time::{Duration as StdDuration, Instant},
};

use nix::unistd::{Pid, getpid};

use self::confinement::{Cgroups, CpuQuota, MemoryLimit};
pub use self::spare::{SHORTEST_PERIOD, SpareCpus};
use super::process::{cpu_clocks, procfs};
use crate::model::{AttemptId, Cpus, Duration, Load, Size, Usage};

/// The first sample comes soon, since a deferrable task may be waiting for it.
const FIRST: StdDuration = StdDuration::from_millis(200);
const PERIOD: StdDuration = StdDuration::from_secs(1);

/// An attempt's CPU time since it was last counted, and its memory now.
pub type Spent = (AttemptId, Duration, Size);

#[derive(Default)]
pub struct Sampler {
    pub due: Option<Instant>,
    last: Option<(Instant, CpuTimes)>,
    ended: Vec<Spent>,
    /// duly's own processes, with their CPU times at the last sample.
    own: Vec<(Pid, Duration)>,
}

impl Sampler {
    /// Starts sampling if it is not under way.
    pub fn start(&mut self, daemon: Option<Pid>, now: Instant) {
        if self.due.is_none() {
            self.count_own(daemon);
            (self.due, self.last) = (Some(now + FIRST), CpuTimes::read(&Cgroups::own()).map(|times| (now, times)));
        }
    }

    /// Brings the next sample forward, as far as its CPU figures allow.
    pub fn hurry(&mut self) {
        self.due = self.last.map(|(then, _)| then + FIRST).or(self.due);
    }

    pub fn stop(&mut self) {
        *self = Self::default();
    }

    /// Without this, a stream of short tasks would look like the work of other programs.
    pub fn count_ended(&mut self, attempt: AttemptId, cpu: Duration) {
        if self.due.is_some() {
            self.ended.push((attempt, cpu, Size::ZERO));
        }
    }

    /// The CPU time of the runner and the daemon since the last call. It would look like the work of other programs too.
    fn count_own(&mut self, daemon: Option<Pid>) -> Duration {
        let times =
            [Some(getpid()), daemon].into_iter().flatten().filter_map(|pid| Some((pid, cpu_clocks::read(pid)?)));
        let before = mem::replace(&mut self.own, times.collect());
        self.own.iter().zip(before).filter(|(new, old)| new.0 == old.0).map(|(new, old)| new.1 - old.1).sum()
    }

    /// What is free is the lesser of what the limits leave and what the machine has left. The rest counts as used, save
    /// for duly's own CPU time.
    pub fn sample(&mut self, running: Vec<Spent>, daemon: Option<Pid>, now: Instant) -> Option<Load> {
        self.due = Some(now + PERIOD);
        let spent = mem::take(&mut self.ended).into_iter().chain(running);
        let (cgroups, own) = (Cgroups::own(), self.count_own(daemon));
        let times = CpuTimes::read(&cgroups)?;
        let (cpus, (memory, free_memory)) = (times.allowed(), memory(&cgroups)?);
        let (then, before) = self.last.replace((now, times))?;
        let rate = |cpu: Duration| Cpus::from_count(cpu.as_seconds() / (now - then).as_secs_f64()).min(cpus);
        let busy = times.busy.saturating_sub(before.busy) as f64 / times.all.saturating_sub(before.all).max(1) as f64;
        let idle = times.cpus.scaled(1.0 - busy.min(1.0));
        let unspent = times.quota.zip(before.quota).map(|(quota, old)| quota.limit - rate(quota.spent - old.spent));
        Some(Load {
            denied: Vec::new(),
            crowded: Vec::new(),
            total: Usage { cpus, memory },
            used: Usage { cpus: cpus - idle.min(unspent.unwrap_or(idle)) - rate(own), memory: memory - free_memory },
            attempts: spent.map(|(attempt, cpu, memory)| (attempt, Usage { cpus: rate(cpu), memory })).collect(),
        })
    }
}

/// Of the CPUs that this process may run on.
#[derive(Clone, Copy, Default)]
struct CpuTimes {
    cpus: Cpus,
    busy: u64,
    idle: u64,
    all: u64,
    quota: Option<CpuQuota>,
}

impl CpuTimes {
    fn read(cgroups: &Cgroups) -> Option<Self> {
        let text = fs::read_to_string("/proc/stat").ok()?;
        let lines = text.lines().skip(1).map_while(|line| line.strip_prefix("cpu"));
        let rows: Vec<Vec<u64>> = lines.map(|line| line.split_whitespace().flat_map(str::parse).collect()).collect();
        // A container may be shown only its own CPUs, under other numbers.
        let affinity = confinement::affinity().filter(|own| own.len() < rows.len());
        let mut times = Self { quota: cgroups.cpu_quota(), ..Self::default() };
        for row in rows {
            let &[cpu, user, nice, system, idle, waiting, irq, softirq, stolen, ..] = &row[..] else { return None };
            if affinity.as_ref().is_none_or(|own| own.contains(&(cpu as usize))) {
                let busy = user + nice + system + irq + softirq;
                times.cpus += Cpus::ONE;
                times.busy += busy;
                times.idle += idle + waiting;
                times.all += busy + idle + waiting + stolen;
            }
        }
        Some(times)
    }

    fn allowed(self) -> Cpus {
        self.quota.map_or(self.cpus, |quota| quota.limit.min(self.cpus))
    }
}

/// All that this process and its children may use, and how much of that is available.
fn memory(cgroups: &Cgroups) -> Option<(Size, Size)> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let machine = (procfs::kibibytes(&text, "MemTotal:")?, procfs::kibibytes(&text, "MemAvailable:")?);
    let limits = cgroups.memory_limits(machine.0).into_iter();
    Some(limits.fold(machine, |(all, free), MemoryLimit { limit, used }| (all.min(limit), free.min(limit - used))))
}

/// What this process and its children may use. Under a quota of less than a CPU, a task that asks for one still runs.
pub fn allowed() -> Usage {
    let cgroups = Cgroups::own();
    Usage {
        cpus: CpuTimes::read(&cgroups).map_or(Cpus::ONE, CpuTimes::allowed).max(Cpus::ONE),
        memory: memory(&cgroups).map_or(Size::GIB, |(all, _)| all),
    }
}
