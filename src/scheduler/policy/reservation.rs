//! Room that is kept for a task that does not fit yet, and what may run in it meanwhile.

use super::{
    room::{Demand, Held},
    running::Running,
};
use crate::model::Time;

#[derive(Debug)]
pub struct Reservation {
    pub node: usize,
    /// When the task is expected to fit.
    pub at: Time,
    /// What the node will hold then, the task included.
    then: Held,
    /// When the earliest of the tasks in its way started.
    pub oldest: Time,
}

impl Reservation {
    pub fn new(demand: Demand, node: usize, running: &Running, now: Time) -> Self {
        let machine = &running.nodes[node];
        let mut ends: Vec<_> = running.on(node).map(|(_, other)| (now + other.remaining(now), other)).collect();
        ends.sort_by_key(|(end, _)| *end);
        let mut reservation = Self { node, at: now, then: machine.held.clone(), oldest: now };
        for (end, other) in ends {
            if end > reservation.at && reservation.then.shortage(demand, &machine.capacity).is_none() {
                break;
            }
            reservation.then.remove(other.demand());
            reservation.at = end;
            reservation.oldest = reservation.oldest.min(other.started);
        }
        reservation.then.add(demand);
        reservation
    }

    /// Whether the task would still fit then, beside this one.
    pub fn has_spare(&self, demand: Demand, running: &Running) -> bool {
        self.then.shortage(demand, &running.nodes[self.node].capacity).is_none()
    }

    pub fn give_spare(&mut self, demand: Demand) {
        self.then.add(demand);
    }
}
