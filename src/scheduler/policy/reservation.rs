//! Room that is kept for a task that does not fit yet.

use super::{
    room::{Demand, Held},
    running::Running,
    task::Started,
};
use crate::model::{Settings, SteadyTime};

#[derive(Debug)]
pub struct Reservation {
    pub node: usize,
    /// When the task is expected to fit at the latest.
    pub at: SteadyTime,
    /// What the node will hold then, the task included.
    then: Held,
    /// It would fit now, but for urgent tasks.
    pub behind_urgent: bool,
    /// A task in its way has no cap, and so may run past `at`.
    pub uncertain: bool,
}

impl Reservation {
    /// Urgent tasks pass reservations, so a starved task that let them put off `at` could be put off for ever.
    pub fn new(demand: Demand, node: usize, starved: bool, running: &Running, now: SteadyTime) -> Self {
        let capacity = &running.nodes[node].capacity;
        let (mut then, mut lasting) = (Held::default(), Held::default());
        let mut ends = Vec::new();
        for (_, task) in running.on(node) {
            then.add(task.unpaused());
            if !task.urgent {
                lasting.add(task.unpaused());
            }
            ends.push((if starved && task.urgent { now } else { now + task.longest_remaining(now) }, task));
        }
        ends.sort_by_key(|(end, _): &(SteadyTime, &Started)| *end);
        let (mut at, mut uncertain) = (now, false);
        for (end, task) in ends {
            if end > at && then.shortage(demand, capacity).is_none() {
                break;
            }
            then.remove(task.unpaused());
            at = end;
            uncertain |= task.requirements.cap.is_none();
        }
        then.add(demand);
        Self { node, at, then, uncertain, behind_urgent: lasting.shortage(demand, capacity).is_none() }
    }

    /// When a deferrable task with this deadline is promoted so as to keep this room: with twice the wait to go.
    pub fn promotion(&self, deadline: SteadyTime, settings: &Settings, now: SteadyTime) -> SteadyTime {
        deadline - settings.urgent_within - (self.at - now).scaled(2.0)
    }

    /// Whether the task would still fit then, beside this one.
    pub fn has_spare(&self, demand: Demand, running: &Running) -> bool {
        self.then.shortage(demand, &running.nodes[self.node].capacity).is_none()
    }

    pub fn give_spare(&mut self, demand: Demand) {
        self.then.add(demand);
    }
}
