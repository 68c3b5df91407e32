//! The aging pass: promotion to the urgent queue, lateness, and long waits.

use std::cmp::Reverse;

use super::{
    Decision,
    order::{Lane, Shape},
    queues::Queues,
    task::{Queued, expiry, is_patient},
};
use crate::model::{Duration, Id, Settings, SteadyTime};

/// How many tasks one pass ages at most.
const MOST: usize = 256;

/// When the task next changes by waiting alone.
pub fn timer(shape: &Shape, task: &Queued, settings: &Settings) -> Option<SteadyTime> {
    let deadline = shape.tolerance().map(|tolerance| task.origin + tolerance);
    let moves = match shape.lane {
        Lane::Deferrable if !is_patient(&task.requirements, settings) => Some(SteadyTime::MIN),
        Lane::Deferrable => deadline.map(|deadline| deadline - settings.urgent_within),
        Lane::Pressing => deadline.map(expiry),
        Lane::Late | Lane::Open => None,
    };
    moves.into_iter().chain(notice(shape, task, settings)).min()
}

/// When its owner is to be told that it is late, or has waited long.
fn notice(shape: &Shape, task: &Queued, settings: &Settings) -> Option<SteadyTime> {
    let time = shape.within.map_or(task.since + settings.notify.waiting, |within| expiry(task.origin + within));
    (!shape.told).then_some(time)
}

/// The lane of a task that is in the urgent queue.
pub fn urgent_lane(shape: &Shape, task: &Queued, now: SteadyTime) -> Lane {
    match shape.tolerance() {
        None => Lane::Open,
        Some(tolerance) if now >= expiry(task.origin + tolerance) => Lane::Late,
        Some(_) => Lane::Pressing,
    }
}

/// What the nodes can do for the queued work.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub cpus: f64,
    /// The CPU-seconds that running tasks are expected still to take.
    pub running: f64,
    /// The run time of a task that has no estimate.
    pub typical: Duration,
}

pub struct Aging<'a> {
    pub queues: &'a mut Queues,
    pub settings: &'a Settings,
    pub decisions: &'a mut Vec<Decision>,
    pub now: SteadyTime,
}

impl Aging<'_> {
    pub fn fire_timers(&mut self) {
        for _ in 0..MOST {
            match self.queues.timers.peek() {
                Some((_, &Reverse((time, id)))) if time <= self.now => self.advance(id),
                _ => break,
            }
        }
    }

    /// Promotes the earliest deadlines if the work ahead would make any deferrable task late, and says when to look
    /// again. It promotes no more than keeps the CPUs busy, since their runs may show the rest to be short.
    pub fn relieve(&mut self, outlook: Outlook) -> Option<SteadyTime> {
        for _ in 0..MOST {
            let Queues { workload, deferred, frontier, .. } = &mut *self.queues;
            let (&(deadline, group), pressing) = (deferred.first()?, workload.lane(Lane::Pressing));
            frontier.take_if(|_| pressing.tasks == 0);
            // It must not wait behind tasks that were promoted for a later deadline.
            if frontier.is_none_or(|frontier| deadline >= frontier) {
                if pressing.cpus() >= 2.0 * outlook.cpus {
                    return None;
                }
                let ahead = outlook.running + workload.through(Lane::Open, outlook.typical);
                let latest = workload.latest_start(ahead, outlook.cpus, outlook.typical)? - self.settings.urgent_within;
                if latest > self.now {
                    return Some(latest);
                }
                *frontier = Some(deadline);
            }
            self.advance(self.queues.head(group)?.id());
        }
        Some(self.now)
    }

    /// Puts the task where it belongs in the urgent queue, and gives the notice that is due.
    pub fn advance(&mut self, id: Id) {
        let Self { queues, settings, decisions, now } = self;
        queues.reshape(id, settings, |shape, task| {
            decisions.extend((shape.lane == Lane::Deferrable).then_some(Decision::Promote(id)));
            shape.lane = urgent_lane(shape, task, *now);
            if notice(shape, task, settings).is_some_and(|time| time <= *now) {
                shape.told = true;
                decisions.push(if shape.within.is_some() { Decision::Late(id) } else { Decision::Waited(id) });
            }
        });
    }
}
