//! What someone who is sizing a machine wants to know about a simulation.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::{
    model::{Capacity, Duration, Settings, State},
    scheduler::replay::Trace,
};

pub struct Effort {
    pub promotions: u64,
    pub passes: u64,
    pub took: Duration,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub tasks: usize,
    pub late: usize,
    pub worst_late_seconds: f64,
    /// Killed by their caps, or blocked by one that was.
    pub unsuccessful: usize,
    pub promotions: u64,
    /// How many tasks gave way, and how many of them went down to a trickle.
    pub slowed: usize,
    pub paused: usize,
    pub makespan_seconds: f64,
    /// The parts of the budgets that were reserved, on average up to the last end.
    pub cpu_utilization: f64,
    pub memory_utilization: f64,
    pub queues: Vec<Waits>,
    /// What the simulation itself cost.
    pub passes: u64,
    pub simulation_seconds: f64,
}

/// The time that tasks spent queued or lost by running slowly, by the queue that they were submitted to.
#[derive(Debug, Serialize)]
pub struct Waits {
    pub queue: &'static str,
    pub tasks: usize,
    pub late: usize,
    pub median_seconds: f64,
    pub p95_seconds: f64,
    pub longest_seconds: f64,
}

impl Summary {
    pub(super) fn of(traces: &[Trace], settings: &Settings, capacity: &Capacity, nodes: u32, effort: Effort) -> Self {
        let count = |test: fn(&Trace) -> bool| traces.iter().filter(|trace| test(trace)).count();
        let makespan = traces.iter().filter_map(|trace| Some(trace.runs.last()?.end)).max().unwrap_or_default();
        let utilization = |amount: fn(&Trace) -> f64, budget: f64| {
            let ran = |trace: &Trace| {
                trace.runs.iter().map(|run| (run.end - run.start).scaled(run.speed)).sum::<Duration>().as_seconds()
            };
            let used: f64 = traces.iter().map(|trace| amount(trace) * ran(trace)).sum();
            used / (budget * f64::from(nodes) * makespan.max(Duration(1)).as_seconds())
        };
        let lateness =
            traces.iter().filter(|trace| trace.late).filter_map(|trace| Some(trace.delay - trace.requirements.within?));
        let queue = |trace: &Trace| match trace.requirements.within {
            Some(within) if within <= settings.urgent_within => "urgent",
            Some(_) => "deferrable",
            None => "no within",
        };
        let waits = |name| Waits::of(name, traces.iter().filter(|trace| queue(trace) == name).collect());
        Self {
            tasks: traces.len(),
            late: count(|trace| trace.late),
            worst_late_seconds: lateness.max().unwrap_or_default().as_seconds(),
            unsuccessful: count(|trace| trace.state != State::Succeeded),
            promotions: effort.promotions,
            slowed: count(|trace| trace.slowed),
            paused: count(|trace| trace.paused),
            makespan_seconds: makespan.as_seconds(),
            cpu_utilization: utilization(|trace| trace.usage.cpus.count(), capacity.cpus.count()),
            memory_utilization: utilization(|trace| trace.usage.memory.0 as f64, capacity.memory.0 as f64),
            queues: ["urgent", "no within", "deferrable"].into_iter().filter_map(waits).collect(),
            passes: effort.passes,
            simulation_seconds: effort.took.as_seconds(),
        }
    }
}

impl Waits {
    fn of(queue: &'static str, mut traces: Vec<&Trace>) -> Option<Self> {
        traces.sort_by_key(|trace| trace.delay);
        let last = traces.len().checked_sub(1)?;
        let percentile = |percent: usize| traces[(last * percent).div_ceil(100)].delay.as_seconds();
        Some(Self {
            queue,
            tasks: traces.len(),
            late: traces.iter().filter(|trace| trace.late).count(),
            median_seconds: percentile(50),
            p95_seconds: percentile(95),
            longest_seconds: percentile(100),
        })
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let time = |seconds: f64| Duration::from_seconds(seconds).rounded().to_string();
        let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole.max(1) as f64;
        writeln!(f, "tasks        {} in {}", self.tasks, time(self.makespan_seconds))?;
        write!(f, "late         {} ({:.1}%)", self.late, percent(self.late, self.tasks))?;
        match self.late {
            0 => writeln!(f)?,
            _ => writeln!(f, ", the worst by {}", time(self.worst_late_seconds))?,
        }
        if self.unsuccessful > 0 {
            writeln!(f, "failed       {}, by a cap or blocked by one", self.unsuccessful)?;
        }
        writeln!(f, "promoted     {}\nslowed       {}\npaused       {}", self.promotions, self.slowed, self.paused)?;
        let (cpus, memory) = (100.0 * self.cpu_utilization, 100.0 * self.memory_utilization);
        writeln!(f, "utilisation  {cpus:.0}% of the CPUs, {memory:.0}% of the memory\n")?;
        write!(f, "{:<11}{:>9}{:>9}{:>13}{:>10}{:>10}", "queue", "tasks", "late", "median wait", "95%", "longest")?;
        self.queues.iter().try_for_each(|Waits { queue, tasks, late, median_seconds, p95_seconds, longest_seconds }| {
            let [median, p95, longest] = [median_seconds, p95_seconds, longest_seconds].map(|seconds| time(*seconds));
            write!(f, "\n{queue:<11}{tasks:>9}{late:>9}{median:>13}{p95:>10}{longest:>10}")
        })
    }
}
