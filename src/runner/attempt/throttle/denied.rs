//! The running time that throttling costs an attempt: a second at a quarter of its speed costs three quarters of a
//! second, and a second asleep costs nothing.

use std::time::{Duration as StdDuration, Instant};

use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use crate::{
    model::{Cpus, Duration},
    runner::process::{Cgroup, Tree, procfs},
};

/// Counts while an attempt is throttled.
pub struct DeniedTime {
    pub counted_at: Instant,
    /// These four are totals at the last count.
    cpu: Duration,
    held: StdDuration,
    over_quota: Duration,
    waits: FxHashMap<Pid, Duration>,
}

impl DeniedTime {
    pub fn start(tree: &mut Tree, now: Instant) -> Self {
        Self {
            counted_at: now,
            cpu: tree.cpu(),
            held: tree.time_held(now),
            over_quota: tree.cpu_cgroup().map_or(Duration::ZERO, Cgroup::time_over_quota),
            waits: tree.members().into_iter().flat_map(procfs::waits_for_cpu).collect(),
        }
    }

    /// Since the last count.
    pub fn count(&mut self, placed: Cpus, tree: &mut Tree, now: Instant) -> StdDuration {
        let elapsed = now - std::mem::replace(&mut self.counted_at, now);
        if tree.cpu() == self.cpu && tree.time_held(now) == self.held {
            return StdDuration::ZERO;
        }
        let before = std::mem::replace(self, Self::start(tree, now));
        let held = (self.held - before.held).min(elapsed);
        let wait = |(thread, total): (&Pid, &Duration)| *total - before.waits.get(thread).copied().unwrap_or_default();
        // The threads' own figures miss those that have exited, and the cgroup's misses waits behind other cgroups.
        let waited = self.waits.iter().map(wait).sum::<Duration>().max(self.over_quota - before.over_quota);
        held + lost(elapsed - held, self.cpu - before.cpu, waited, placed)
    }
}

/// How much of `elapsed` is lost by threads that together `ran` and `waited` this long for a CPU.
fn lost(elapsed: StdDuration, ran: Duration, waited: Duration, placed: Cpus) -> StdDuration {
    let (elapsed, ran) = (elapsed.as_secs_f64(), ran.as_seconds());
    // Threads beyond its own CPUs would have waited for each other at full speed too.
    let wanted = (ran + waited.as_seconds()).min(elapsed * placed.count().max(1.0));
    let threads = (wanted / elapsed).max(1.0);
    StdDuration::from_secs_f64((wanted - ran).max(0.0) / threads)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waits_that_full_speed_would_have_spared_are_lost() {
        let lost = |ran, waited, cpus| {
            let (ran, waited) = (Duration::seconds(ran), Duration::seconds(waited));
            lost(StdDuration::from_secs(8), ran, waited, Cpus::from_count(cpus)).as_secs_f64()
        };
        assert_eq!(lost(0, 0, 1.0), 0.0, "asleep");
        assert_eq!(lost(4, 4, 1.0), 4.0, "half speed");
        assert_eq!(lost(1, 2, 1.0), 2.0, "mostly asleep");
        assert_eq!(lost(56, 8, 8.0), 1.0, "seven CPUs of eight");
        assert_eq!(lost(4, 4, 8.0), 4.0, "one thread, with room for eight");
        assert_eq!(lost(16, 48, 2.0), 0.0, "eight threads that have both their CPUs");
    }
}
