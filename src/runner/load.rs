//! How busy the machine is, and how much of that is each attempt's doing.

use std::{
    fs, mem,
    path::Path,
    time::{Duration, Instant},
};

use super::process::procfs;
use crate::model::{AttemptId, Cpus, Load, Size, Span, Usage};

/// The first sample comes soon, since a deferrable task may be waiting for it.
const FIRST: Duration = Duration::from_millis(200);
const PERIOD: Duration = Duration::from_secs(1);

/// An attempt's CPU time since it was last counted, and its memory now.
pub type Spent = (AttemptId, Span, Size);

#[derive(Default)]
pub struct Sampler {
    pub due: Option<Instant>,
    last: Option<(Instant, CpuTimes)>,
    ended: Vec<Spent>,
}

impl Sampler {
    /// Starts sampling if it is not under way.
    pub fn start(&mut self, now: Instant) {
        if self.due.is_none() {
            (self.due, self.last) = (Some(now + FIRST), CpuTimes::read().map(|times| (now, times)));
        }
    }

    pub fn stop(&mut self) {
        *self = Self::default();
    }

    /// Without this, a stream of short tasks would look like the work of other programs.
    pub fn count_ended(&mut self, attempt: AttemptId, cpu: Span) {
        if self.due.is_some() {
            self.ended.push((attempt, cpu, Size::ZERO));
        }
    }

    pub fn sample(&mut self, running: Vec<Spent>, now: Instant) -> Option<Load> {
        self.due = Some(now + PERIOD);
        let spent = mem::take(&mut self.ended).into_iter().chain(running);
        let times = CpuTimes::read()?;
        let (then, before) = self.last.replace((now, times))?;
        let (memory, available) = machine_memory()?;
        let cpus = Cpus::from_count(times.cpus as f64);
        let busy = times.busy.saturating_sub(before.busy) as f64 / times.all.saturating_sub(before.all).max(1) as f64;
        let rate = |cpu: Span| Cpus::from_count(cpu.as_seconds() / (now - then).as_secs_f64()).min(cpus);
        Some(Load {
            total: Usage { cpus, memory },
            used: Usage { cpus: cpus.scaled(busy.min(1.0)), memory: memory - available },
            attempts: spent.map(|(attempt, cpu, memory)| (attempt, Usage { cpus: rate(cpu), memory })).collect(),
        })
    }
}

#[derive(Clone, Copy)]
struct CpuTimes {
    cpus: usize,
    busy: u64,
    all: u64,
}

impl CpuTimes {
    fn read() -> Option<Self> {
        let text = fs::read_to_string("/proc/stat").ok()?;
        let mut lines = text.lines().take_while(|line| line.starts_with("cpu"));
        let ticks: Vec<u64> = lines.next()?.split_whitespace().skip(1).flat_map(str::parse).collect();
        let &[user, nice, system, idle, waiting, irq, softirq, stolen, ..] = ticks.as_slice() else { return None };
        let busy = user + nice + system + irq + softirq;
        Some(Self { cpus: lines.count(), busy, all: busy + idle + waiting + stolen })
    }
}

/// All of it, and what is available.
fn machine_memory() -> Option<(Size, Size)> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    Some((procfs::kibibytes(&text, "MemTotal:")?, procfs::kibibytes(&text, "MemAvailable:")?))
}

/// What this process and its children may use, by affinity and by the limits of the cgroups above it.
pub fn allowed() -> Usage {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(("", path, "memory.max")),
        [_, "memory", path] => Some(("/memory", path, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limits.flat_map(|(mount, path, file)| {
        Path::new(path).ancestors().filter_map(move |group| {
            fs::read_to_string(format!("/sys/fs/cgroup{mount}{}/{file}", group.display())).ok()?.trim().parse().ok()
        })
    });
    Usage {
        cpus: Cpus::from_count(std::thread::available_parallelism().map_or(1, usize::from) as f64),
        memory: limits.map(Size).chain(machine_memory().map(|(all, _)| all)).min().unwrap_or(Size::GIB),
    }
}
