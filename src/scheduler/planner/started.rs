//! A task that has started: how fast it runs, and how much of its slack and its work is left.

use std::sync::Arc;

use super::{
    constants::{INERTIA, UNKNOWN_RUN_TIME},
    rank::{Claim, Urgency, is_urgent, late_after, lead, setback, shorter},
};
use crate::{
    model::{Cpus, Duration, HistoryKey, Id, Placement, Requirements, Settings, Size, SteadyTime},
    scheduler::capacity::{demand::Demand, shares::AccountId},
};

/// The least speed that a task keeps when it gives way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Floor {
    Trickle,
    Half,
    Full,
}

impl Floor {
    pub fn of(requirements: &Requirements, periodic: bool) -> Self {
        let Requirements { within, needs, locks, pausable, .. } = requirements;
        match pausable {
            Some(false) => Self::Full,
            Some(true) => Self::Trickle,
            // It never said that it can wait, or others would wait with it.
            None if within.is_none() || periodic || !needs.is_empty() || !locks.is_empty() => Self::Half,
            None => Self::Trickle,
        }
    }

    /// `max_pause = "0s"` turns all slowing off.
    pub fn under(self, settings: &Settings) -> Self {
        if settings.max_pause == Some(Duration::ZERO) { Self::Full } else { self }
    }

    pub fn keeps(self, cpus: Cpus) -> Cpus {
        match self {
            Self::Trickle => Cpus::ZERO,
            Self::Half => Cpus(cpus.0.div_ceil(2)),
            Self::Full => cpus,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Started {
    pub account: AccountId,
    pub requirements: Arc<Requirements>,
    pub history_key: HistoryKey,
    pub floor: Floor,
    pub inherited: Option<Duration>,
    pub node: usize,
    pub placement: Placement,
    pub queued_at: SteadyTime,
    pub started_at: SteadyTime,
    pub admitted_as: Urgency,
    pub estimate: Option<Duration>,
    /// Its owner has been told that it is late.
    pub late: bool,

    /// The CPUs that it is granted, while those are fewer than its placement's.
    pub throttle: Option<Cpus>,
    /// The runner has paused it because memory is running out.
    pub is_crowded: bool,
    /// The runner has done so at least once.
    pub was_crowded: bool,
    /// While it is blocked in duly itself: the CPUs that it still uses.
    pub lending: Option<Cpus>,
    /// What it counts at now, which follows its use unless its memory is stated.
    pub memory: Size,
    /// The slack that it needs because the floors of other tasks keep it from full speed.
    pub slowdown: Duration,
    /// When its present stretch at a trickle began.
    pub paused_at: Option<SteadyTime>,
    /// After `max_pause` at a trickle, it keeps half its speed until this.
    pub protected_until: SteadyTime,
    /// A due task that waits for its memory or resources.
    pub awaited_by: Option<Id>,
    /// It has been told to stop for such a task.
    pub is_preempted: bool,

    pub clock: Clock,
}

/// How a task's time has gone, up to `as_of`.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub as_of: SteadyTime,
    /// The tolerance that it has used.
    pub delay: Duration,
    /// Its run time, as if at full speed.
    pub worked: Duration,
    /// The part of `delay` that throttling is taken to have cost since the runner last measured that.
    pub unmeasured: Duration,
}

impl Clock {
    pub fn new(delay: Duration, as_of: SteadyTime) -> Self {
        Self { as_of, delay, worked: Duration::ZERO, unmeasured: Duration::ZERO }
    }
}

impl Started {
    /// A task at full speed, of whose time in the queue nothing is known.
    pub fn new(
        account: AccountId,
        requirements: Arc<Requirements>,
        history_key: HistoryKey,
        floor: Floor,
        node: usize,
        placement: Placement,
        clock: Clock,
    ) -> Self {
        Self {
            account,
            requirements,
            history_key,
            floor,
            inherited: None,
            node,
            memory: placement.memory,
            placement,
            queued_at: clock.as_of,
            started_at: clock.as_of,
            admitted_as: Urgency::NoDeadline,
            estimate: None,
            late: false,
            throttle: None,
            is_crowded: false,
            was_crowded: false,
            lending: None,
            slowdown: Duration::ZERO,
            paused_at: None,
            protected_until: SteadyTime::MIN,
            awaited_by: None,
            is_preempted: false,
            clock,
        }
    }

    pub fn speed(&self) -> f64 {
        match self.throttle {
            _ if self.is_crowded => 0.0,
            Some(granted) => granted.count() / self.placement.cpus.count(),
            None => 1.0,
        }
    }

    pub fn clock_at(&self, now: SteadyTime) -> Clock {
        let Clock { as_of, delay, worked, unmeasured } = self.clock;
        let gained = (now - as_of).scaled(self.speed());
        let lost = now - as_of - gained;
        let unmeasured = if self.is_crowded { unmeasured } else { unmeasured + lost };
        Clock { as_of: now, delay: delay + lost, worked: worked + gained, unmeasured }
    }

    /// The CPUs that it would use if it could.
    pub fn wanted(&self) -> Cpus {
        if self.is_crowded { Cpus::ZERO } else { self.lending.unwrap_or(self.placement.cpus) }
    }

    pub fn demand(&self) -> Demand<'_> {
        Demand { cpus: self.wanted(), memory: self.memory, needs: &self.requirements.needs }
    }

    /// A task that is lending has given up all that it can.
    pub fn floor_under(&self, settings: &Settings) -> Floor {
        if self.lending.is_some() { Floor::Full } else { self.floor.under(settings) }
    }

    /// The CPUs that no other task may take from it now.
    pub fn least_cpus(&self, settings: &Settings, now: SteadyTime) -> Cpus {
        match self.floor_under(settings) {
            Floor::Trickle if now < self.protected_until => Floor::Half,
            floor => floor,
        }
        .keeps(self.wanted())
    }

    pub fn tolerance(&self) -> Option<Duration> {
        shorter(self.requirements.within, self.inherited)
    }

    /// Its expected run time from now, at full speed. The estimate doubles each time that the task outruns it.
    pub fn remaining(&self, now: SteadyTime) -> Duration {
        let (worked, estimate) = (self.clock_at(now).worked, self.estimate.unwrap_or(UNKNOWN_RUN_TIME).0.max(1_000));
        let expected = Duration(estimate.saturating_mul((worked.0 / estimate + 1).next_power_of_two()));
        expected.min(self.requirements.cap.unwrap_or(Duration::MAX)) - worked
    }

    /// The slack at which it becomes due. That is larger while it runs, so that it is not paused only to resume soon.
    fn lead(&self, settings: &Settings) -> Duration {
        Duration((lead(settings) + self.slowdown).0.saturating_mul(if self.speed() > 0.0 { INERTIA } else { 1 }))
    }

    /// `is_awaited` says that a due task waits for something that it holds.
    pub fn claim(&self, is_awaited: bool, settings: &Settings, now: SteadyTime) -> Claim {
        let (delay, tolerance) = (self.clock_at(now).delay, self.tolerance().unwrap_or(Duration::MAX));
        let is_late = delay >= late_after(tolerance);
        let slack = if is_late { tolerance + setback(tolerance) - delay } else { tolerance - delay };
        let urgency = match self.requirements.within {
            _ if is_urgent(&self.requirements, settings) => Urgency::Urgent,
            _ if is_awaited => Urgency::Due,
            _ if is_late => Urgency::Late,
            _ if self.tolerance().is_none() => Urgency::NoDeadline,
            _ if slack <= self.lead(settings) => Urgency::Due,
            _ if self.admitted_as.is_due() => Urgency::Promoted,
            Some(_) => Urgency::Deferrable,
            None => Urgency::Inherited,
        };
        let work = self.remaining(now).scaled(self.placement.cpus.count());
        Claim { urgency, slack, work, is_running: self.speed() > 0.0 }
    }

    /// When running slowly next changes what it is owed: it becomes due or late, or `max_pause` takes effect or lapses.
    pub fn next_change(&self, settings: &Settings, now: SteadyTime) -> Option<SteadyTime> {
        let (delay, loss) = (self.clock_at(now).delay, 1.0 - self.speed());
        let due = self.tolerance().map(|tolerance| tolerance - self.lead(settings));
        let delays = [due, self.tolerance().map(late_after), self.requirements.within.map(late_after)];
        let to_come = delays.into_iter().flatten().filter(|reached| loss > 0.0 && *reached > delay);
        let reached = to_come.map(|reached| now + (reached - delay).scaled(1.0 / loss) + Duration(1));
        let pause_ends = self.paused_at.zip(settings.max_pause).map(|(since, most)| since + most);
        reached.chain(pause_ends).chain([self.protected_until]).filter(|time| *time > now).min()
    }
}
