//! Stopping restartable tasks, so that a due task can have their memory or resources.

use super::{
    check::{AdmissionCheck, Rankings},
    constants::NODE_SAMPLE,
    grants::Ranked,
    rank::Share,
    reservation::Reservation,
};
use crate::{
    model::Id,
    scheduler::capacity::demand::{Demand, Held},
};

impl AdmissionCheck<'_> {
    /// The node on which this task can start after the fewest tasks have been stopped, and those tasks.
    pub fn preemption(&self, reservations: &[Reservation], rankings: &mut Rankings) -> Option<(usize, Vec<Id>)> {
        let has_restartable = |node: &usize| self.planner.running.nodes[*node].restartable > 0;
        let nodes = self.group.urgency.is_due().then(|| self.nodes().filter(has_restartable).take(NODE_SAMPLE))?;
        let options = nodes.filter_map(|node| Some((node, self.to_stop(node, reservations, rankings)?)));
        options.min_by_key(|(_, tasks)| tasks.len())
    }

    /// Whether this task may have a running task stopped.
    pub fn may_stop(&self, other: &Ranked) -> bool {
        let (task, urgency) = (&self.planner.running[other.id], self.group.urgency);
        // A task that was as urgent when it started would be so again in the queue, and would stop this one in turn.
        let is_weaker = other.rank > self.rank && other.urgency.min(task.admitted_as) > urgency;
        let is_fair = self.share != Share::Over || other.account == self.group.account || other.urgency.has_slack();
        // If the room that it made went to another task after all, stopping that one too could go on for ever.
        let is_older = task.started_at < self.task.preempted_at;
        urgency.is_due() && task.requirements.restartable && is_weaker && is_fair && is_older
    }

    /// The weakest tasks whose room is enough, beside those that are stopping already. `None` if this task could not
    /// start even then: the stopped tasks would only start again.
    fn to_stop(&self, node: usize, reservations: &[Reservation], rankings: &mut Rankings) -> Option<Vec<Id>> {
        self.available_cpus(node, rankings).ok()?;
        let (running, ranked) = (&self.planner.running, self.ranked(node, rankings));
        let demand = Demand { cpus: self.least_cpus(node), ..self.demand(node) };
        let kept = |other: &Ranked| Demand { cpus: self.cannot_take(other), ..running[other.id].demand() };
        let mut staying = Vec::from_iter(ranked.iter().filter(|other| !running[other.id].is_preempted));
        let (mut held, mut stopped) = (Held::default(), Vec::new());
        staying.iter().for_each(|other| held.add(kept(other)));
        staying.retain(|other| self.may_stop(other));
        while let Some(shortage) = held.shortage(demand, &running.nodes[node].capacity) {
            let weakest = staying.remove(staying.iter().rposition(|other| kept(other).holds(shortage, demand))?);
            held.remove(kept(weakest));
            stopped.push(weakest.id);
        }
        self.delays(reservations, node, self.demand(node)).is_none().then_some(stopped)
    }
}
