//! What else goes on: the configured peak hours, and the load that other work puts on a node.

use crate::model::{Cause, Cpus, Duration, Hours, Now, SteadyTime, Usage, WallTime};

/// A peak goes on until use is below this part of the threshold.
const CALM: f64 = 0.9;
/// It ends once use has stayed there for as long as the peak had lasted, within these bounds.
const SETTLE: (Duration, Duration) = (Duration::seconds(3), Duration::seconds(30));
/// Use by outside programs is rounded up to this, so that tasks' speeds do not follow every small change.
const OUTSIDE_STEP: u32 = 500;
/// An idle desktop uses this much.
const OUTSIDE_NOISE: Cpus = Cpus(150);
/// An older sample says nothing about the present.
pub const FRESH: Duration = Duration::seconds(10);
/// How long deferrable tasks wait for a fresh sample.
pub const SAMPLE_WAIT: Duration = Duration::seconds(3);

/// The configured hours, looked up once for each change.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    pub peak: bool,
    pub until: Option<WallTime>,
    checked: Option<WallTime>,
}

impl Calendar {
    pub fn advance(&mut self, hours: &[Hours], now: WallTime) {
        if self.checked.is_none_or(|checked| now < checked) || self.until.is_some_and(|until| now >= until) {
            (self.peak, self.until) = Hours::covering(hours, now);
            self.checked = Some(now);
        }
    }

    pub fn change(&self, now: Now) -> Option<SteadyTime> {
        self.until.map(|until| now.steady_of(until))
    }

    pub fn cause(&self) -> Option<Cause> {
        self.peak.then_some(Cause::PeakHours { until: self.until })
    }
}

/// One node's load from everything but tasks with a long `within`.
#[derive(Clone, Debug, Default)]
pub struct Gauge {
    sampled: Option<SteadyTime>,
    peak: Option<Peak>,
    /// The part of the CPU budget that programs outside duly are using.
    pub displaced: Cpus,
}

#[derive(Clone, Debug)]
struct Peak {
    began: SteadyTime,
    /// Set while use is low.
    ends: Option<SteadyTime>,
    resource: &'static str,
    used: f64,
}

impl Gauge {
    pub fn sample(&mut self, other: Usage, total: Usage, threshold: f64, now: SteadyTime) {
        let part = |used: u64, total: u64| (used as f64 / total.max(1) as f64).min(1.0);
        let (cpus, memory) = (part(other.cpus.0.into(), total.cpus.0.into()), part(other.memory.0, total.memory.0));
        let (resource, used) = if cpus >= memory { ("CPUs", cpus) } else { ("memory", memory) };
        let sampled = self.sampled.replace(now).unwrap_or(now);
        self.peak.take_if(|peak| peak.ends.is_some_and(|ends| now >= ends));
        if used > threshold {
            let began = self.peak.as_ref().map_or(now, |peak| peak.began);
            self.peak = Some(Peak { began, ends: None, resource, used });
        } else if let Some(peak) = &mut self.peak {
            let ends = peak.ends.unwrap_or(sampled + (sampled - peak.began).clamp(SETTLE.0, SETTLE.1));
            peak.ends = (used < threshold * CALM).then_some(ends);
        }
    }

    /// Outside programs use `outside` CPUs, and the machine has `unbudgeted` that duly never takes.
    pub fn sample_outside(&mut self, outside: Cpus, unbudgeted: Cpus) {
        self.displaced = Cpus((outside - unbudgeted - OUTSIDE_NOISE).0.next_multiple_of(OUTSIDE_STEP));
    }

    pub fn forget_peak(&mut self) {
        self.peak = None;
    }

    pub fn is_peak(&self, now: SteadyTime) -> bool {
        self.peak.as_ref().is_some_and(|peak| peak.ends.is_none_or(|ends| now < ends))
    }

    pub fn ends(&self) -> Option<SteadyTime> {
        self.peak.as_ref()?.ends
    }

    /// Whether the first sample is still to come, if sampling was asked for at `asked`.
    pub fn is_measuring(&self, asked: SteadyTime, now: SteadyTime) -> bool {
        now < asked + SAMPLE_WAIT && self.sampled.is_none_or(|sampled| sampled + FRESH < asked)
    }

    pub fn cause(&self, threshold: f64, now: SteadyTime) -> Option<Cause> {
        let peak = self.peak.as_ref().filter(|_| self.is_peak(now))?;
        Some(Cause::PeakLoad { resource: peak.resource.into(), used: peak.used, threshold })
    }

    pub fn is_fresh(&self, now: SteadyTime) -> bool {
        self.sampled.is_some_and(|sampled| now <= sampled + FRESH)
    }
}
