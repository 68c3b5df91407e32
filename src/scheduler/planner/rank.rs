//! The one order of queued and running tasks. A task takes CPUs from those that rank after it.

use super::constants::{
    GRACE, INERTIA, LONGEST_SETBACK, NO_DEADLINE_SLACK, SETBACK_FACTOR, SHORTEST_LEAD, SLOWDOWN_MARGIN,
};
use crate::model::{Cpus, Duration, Requirements, Settings};

/// How badly a task needs to run. The first four are due. All but the last make up the urgent queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    /// Later tasks have gone ahead of it for too long.
    Starved,
    /// It was submitted with an urgent `within`.
    Urgent,
    /// Its slack is nearly gone, or a due task waits for what it holds.
    Due,
    /// The work ahead would use up its slack.
    Promoted,
    /// Its tolerance has run out, and it goes by a new one.
    Late,
    /// It has a tolerance only from the tasks that depend on it.
    Inherited,
    NoDeadline,
    /// It has slack to spare, and so waits at peak.
    Deferrable,
}

impl Urgency {
    pub const COUNT: usize = Self::Deferrable as usize + 1;

    pub fn is_due(self) -> bool {
        self <= Self::Promoted
    }

    /// Whether the aging pass may yet promote it.
    pub fn has_slack(self) -> bool {
        matches!(self, Self::Inherited | Self::Deferrable)
    }
}

/// What a task's owner holds, not counting the task itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// No other owner has a task.
    Uncontended,
    Under,
    Over,
}

/// Shares divide the order into bands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Band {
    Due,
    /// Tasks with no slack to spare, of an owner who is under their share.
    UnderShare,
    DueOverShare,
    BySlack,
    LateOverShare,
}

/// What a task is ranked by.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub urgency: Urgency,
    /// For a late task, what is left of its new tolerance.
    pub slack: Duration,
    /// Its CPUs times its expected remaining run time.
    pub work: Duration,
    /// It has some CPUs now.
    pub is_running: bool,
}

/// The lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub band: Band,
    /// `None` among tasks that are not due, which go by slack alone.
    urgency: Option<Urgency>,
    cost: u64,
}

impl Claim {
    pub fn rank(self, share: Share) -> Rank {
        let Self { urgency, slack, work, is_running } = self;
        let has_none_to_spare = urgency == Urgency::NoDeadline || slack == Duration::ZERO;
        let band = match share {
            Share::Over if urgency.is_due() => Band::DueOverShare,
            _ if urgency.is_due() => Band::Due,
            Share::Under if has_none_to_spare => Band::UnderShare,
            Share::Over if urgency == Urgency::Late && !is_running => Band::LateOverShare,
            _ => Band::BySlack,
        };
        let cost = match urgency {
            Urgency::Starved | Urgency::Urgent if is_running => Duration::ZERO,
            _ if band == Band::UnderShare => Duration::ZERO,
            // Not all due tasks may make it, and the small ones cost least to save.
            Urgency::Due => work,
            Urgency::NoDeadline => NO_DEADLINE_SLACK,
            Urgency::Inherited => slack.min(NO_DEADLINE_SLACK),
            _ => slack,
        };
        Rank { band, urgency: urgency.is_due().then_some(urgency), cost: cost.0 / if is_running { INERTIA } else { 1 } }
    }
}

/// Whether its `within` is long: the task is then deferred at peak, and makes no peak.
pub fn is_deferrable(requirements: &Requirements, settings: &Settings) -> bool {
    requirements.within.is_some_and(|within| within > settings.urgent_within)
}

pub fn is_urgent(requirements: &Requirements, settings: &Settings) -> bool {
    requirements.within.is_some_and(|within| within <= settings.urgent_within)
}

/// A task is due when it has no more slack than this.
pub fn lead(settings: &Settings) -> Duration {
    settings.urgent_within.max(SHORTEST_LEAD)
}

/// The slack that a task needs in order to finish `remaining` work, if it can get only `attainable` of its `cpus`.
pub fn slowdown(remaining: Duration, cpus: Cpus, attainable: Cpus) -> Duration {
    let speed = (attainable.count() / cpus.count()).clamp(0.5, 1.0);
    remaining.scaled(SLOWDOWN_MARGIN * (1.0 / speed - 1.0))
}

/// The delay at which a task with this tolerance is late.
pub fn late_after(tolerance: Duration) -> Duration {
    tolerance + GRACE
}

/// The new tolerance of a late task.
pub fn setback(tolerance: Duration) -> Duration {
    tolerance.scaled(SETBACK_FACTOR).min(LONGEST_SETBACK)
}

pub fn shorter(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
