//! Room that is kept for a task that does not fit yet.
//!
//! Only what the task could not take back needs keeping: memory, resources, and the CPUs of other tasks' floors.

use super::{
    check::{AdmissionCheck, Rankings},
    grants::Ranked,
    rank::{Share, Urgency, lead},
    started::Floor,
};
use crate::{
    model::{Cpus, Duration, Id, Size, SteadyTime},
    scheduler::capacity::demand::{Demand, Held},
};

#[derive(Clone, Debug)]
pub struct Reservation {
    pub task: Id,
    pub node: usize,
    /// When the task is expected to fit or, if it can wait longer, to be due.
    pub at: SteadyTime,
    /// What the node will hold then, the task included.
    then: Held,
    /// The task will not become due, so it will never take CPUs from tasks like itself.
    has_no_deadline: bool,
    /// Only urgent tasks are in its way.
    is_behind_urgent: bool,
    /// The tasks whose memory or resources it waits for.
    pub holders: Vec<Ranked>,
}

impl Reservation {
    pub fn new(check: &AdmissionCheck, node: usize, rankings: &mut Rankings) -> Self {
        let (planner, now, urgency) = (check.planner, check.now, check.group.urgency);
        let capacity = &planner.running.nodes[node].capacity;
        let will_be_due = urgency.has_slack();
        let least = if will_be_due && check.floor() != Floor::Full {
            Floor::Half.keeps(check.demand(node).cpus)
        } else {
            check.least_cpus(node)
        };
        let demand = Demand { cpus: least, ..check.demand(node) };
        let kept = |other: &Ranked| {
            let cpus = if will_be_due { other.least } else { check.cannot_take(other) };
            Demand { cpus, ..planner.running[other.id].demand() }
        };
        let ranked = check.ranked(node, rankings);
        let mut then = Held::default();
        ranked.iter().for_each(|other| then.add(kept(other)));
        let remaining = |other: &Ranked| match &planner.running[other.id] {
            task if task.is_preempted => Duration::ZERO,
            task => task.remaining(now),
        };
        let mut ends = Vec::from_iter(ranked.iter().rev().map(|other| (remaining(other), other)));
        ends.sort_by_key(|(remaining, _)| *remaining);

        let mut at = if will_be_due { now.max(check.key.latest_start - lead(&planner.settings)) } else { now };
        let (mut holders, mut is_behind_urgent) = (Vec::new(), true);
        for (remaining, other) in ends {
            let (shortage, held) = (then.shortage(demand, capacity), kept(other));
            if shortage.is_none() && now + remaining > at {
                break;
            }
            if shortage.is_some_and(|shortage| held.holds(shortage, demand)) {
                holders.push(*other);
            }
            is_behind_urgent &= shortage.is_none() || other.urgency == Urgency::Urgent;
            at = at.max(now + remaining);
            then.remove(held);
        }
        then.add(demand);
        let has_no_deadline = urgency == Urgency::NoDeadline;
        Self { task: check.key.id(), node, at, then, has_no_deadline, is_behind_urgent, holders }
    }

    /// What another task would keep from this one, unless it will have ended in time.
    fn taken_by<'a>(&self, check: &AdmissionCheck, demand: Demand<'a>) -> Option<Demand<'a>> {
        let keeps_all = self.has_no_deadline && check.floor() != Floor::Trickle;
        let cpus = if keeps_all { demand.cpus } else { check.floor().keeps(demand.cpus) };
        let ends_in_time = check.longest_run().is_some_and(|run| check.now + run <= self.at);
        // Urgent tasks cannot wait for a gap, unless they are all that keeps the gap from coming.
        let goes_first = check.group.urgency == Urgency::Urgent && check.share != Share::Over && !self.is_behind_urgent;
        let takes_nothing = cpus == Cpus::ZERO && demand.memory == Size::ZERO && demand.needs.is_empty();
        (!ends_in_time && !goes_first && !takes_nothing).then_some(Demand { cpus, ..demand })
    }

    pub fn allows(&self, check: &AdmissionCheck, demand: Demand) -> bool {
        let capacity = &check.planner.running.nodes[self.node].capacity;
        self.taken_by(check, demand).is_none_or(|taken| self.then.shortage(taken, capacity).is_none())
    }

    /// Another task starts on the node.
    pub fn admit(&mut self, check: &AdmissionCheck, demand: Demand) {
        self.taken_by(check, demand).inspect(|taken| self.then.add(*taken));
    }
}
