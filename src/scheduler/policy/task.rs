//! A task as the policy sees it, queued or started.

use std::sync::Arc;

use super::{room::Demand, shares::AccountId};
use crate::model::{Cpus, Duration, HistoryKey, Id, Placement, Requirements, Settings, Size, SteadyTime};

/// What a task is taken to run for when nothing is known.
pub const GUESS: Duration = Duration::MINUTE;
/// Starting takes a moment even on an empty machine, which must not make `--within 0s` late.
const GRACE: Duration = Duration(50_000);

/// Whether its `within` is long: the task is then deferred at peak, makes no peak, and may be paused.
pub fn is_patient(requirements: &Requirements, settings: &Settings) -> bool {
    requirements.within.is_some_and(|within| within > settings.urgent_within)
}

/// Whether it was submitted with an urgent `within`.
pub fn is_urgent(requirements: &Requirements, settings: &Settings) -> bool {
    requirements.within.is_some_and(|within| within <= settings.urgent_within)
}

pub fn shorter(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}

/// The first moment at which a task with this deadline is late.
pub fn expiry(deadline: SteadyTime) -> SteadyTime {
    deadline + GRACE
}

/// A queued task. What it has in common with others is in its group.
#[derive(Clone, Debug)]
pub struct Queued {
    pub requirements: Arc<Requirements>,
    pub history_key: HistoryKey,
    /// Its job, or itself.
    pub job: Id,
    pub path: Duration,
    pub since: SteadyTime,
    /// When it would have started on an empty machine: tolerances count from here.
    pub origin: SteadyTime,
    /// Its estimate when it was queued; zero if there was none.
    pub estimate: Duration,
    pub group: u32,
    pub warned: bool,
    pub pausable: bool,
}

/// A task that is running or paused.
#[derive(Debug)]
pub struct Started {
    pub account: AccountId,
    pub requirements: Arc<Requirements>,
    pub history_key: HistoryKey,
    pub inherited: Option<Duration>,
    pub node: usize,
    pub placement: Placement,
    /// What it counts at now, which follows its use unless its memory is stated.
    pub memory: Size,
    pub started: SteadyTime,
    pub estimate: Option<Duration>,
    /// The tolerance that it has used, not counting a pause that is under way.
    pub delay: Duration,
    /// The length of its pauses that have ended.
    pub rested: Duration,
    pub pause: Option<Pause>,
    /// It is not paused again before this.
    pub safe_until: SteadyTime,
    pub urgent: bool,
    pub pausable: bool,
    pub late: bool,
}

#[derive(Debug)]
pub struct Pause {
    pub since: SteadyTime,
    pub by: Option<Id>,
}

impl Started {
    /// What it holds now.
    pub fn demand(&self) -> Demand<'_> {
        Demand { cpus: if self.pause.is_some() { Cpus::ZERO } else { self.placement.cpus }, ..self.unpaused() }
    }

    pub fn unpaused(&self) -> Demand<'_> {
        Demand { cpus: self.placement.cpus, memory: self.memory, needs: &self.requirements.needs }
    }

    fn ran(&self, now: SteadyTime) -> Duration {
        self.pause.as_ref().map_or(now, |pause| pause.since) - self.started - self.rested
    }

    /// The estimate doubles each time that the task outruns it, up to the cap.
    pub fn remaining(&self, now: SteadyTime) -> Duration {
        let (ran, estimate) = (self.ran(now), self.estimate.unwrap_or(GUESS).max(Duration::MILLISECOND));
        let expected = Duration(estimate.0.saturating_mul((ran.0 / estimate.0 + 1).next_power_of_two()));
        expected.min(self.requirements.cap.unwrap_or(Duration::MAX)) - ran
    }

    /// By its cap, unless its owner gave an estimate too.
    pub fn longest_remaining(&self, now: SteadyTime) -> Duration {
        let cap = self.requirements.cap.filter(|_| self.requirements.estimate.is_none());
        cap.map_or_else(|| self.remaining(now), |cap| cap - self.ran(now))
    }

    /// When it becomes late, if it stays paused.
    pub fn expiry(&self) -> Option<SteadyTime> {
        let pause = self.pause.as_ref().filter(|_| !self.late)?;
        Some(expiry(pause.since - self.delay + self.requirements.within?))
    }
}
