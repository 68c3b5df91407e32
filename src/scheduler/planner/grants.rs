//! Handing out a node's CPUs to its tasks: first what each must keep, then the rest by rank.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Decision, GaveWayTo, Pace, Planner,
    constants::TRICKLE,
    rank::{Claim, Rank, Share, Urgency, late_after, slowdown},
    started::{Floor, Started},
};
use crate::{
    model::{Cpus, Id, SteadyTime, Throttle},
    scheduler::capacity::{demand::Held, shares::AccountId},
};

/// A started task in its node's order.
#[derive(Clone, Copy, Debug)]
pub struct Ranked {
    pub rank: Rank,
    pub id: Id,
    pub urgency: Urgency,
    pub account: AccountId,
    pub wanted: Cpus,
    pub least: Cpus,
}

impl Planner {
    /// The node's tasks, the strongest claim first.
    pub(super) fn ranked(&self, node: usize, now: SteadyTime) -> Vec<Ranked> {
        let (shares, nodes) = (&self.running.shares, &self.running.nodes);
        let claim = |(id, task)| (self.claim(task, now), id, task);
        let mut claims = Vec::from_iter(self.running.on(node).map(claim));
        claims.sort_by_cached_key(|(claim, ..)| claim.rank(Share::Uncontended));
        // Each owner's share is filled by their strongest claims.
        let mut held = BTreeMap::<AccountId, Held>::new();
        let mut ranked = Vec::from_iter(claims.into_iter().map(|(claim, id, task)| {
            let (account, mut share) = (task.account, Share::Uncontended);
            if shares.is_contended(account) {
                let held = held.entry(account).or_default();
                let here = nodes.total.dominant(held) * nodes.total.cpus / nodes[node].capacity.cpus.count();
                let part = here.min(nodes.total.dominant(&shares[account].held));
                share = if shares.is_over(account, part, None) { Share::Over } else { Share::Under };
                held.add(task.demand());
            }
            let least = task.least_cpus(&self.settings, now);
            Ranked { rank: claim.rank(share), id, urgency: claim.urgency, account, wanted: task.wanted(), least }
        }));
        ranked.sort_by_key(|task| task.rank);
        ranked
    }

    fn claim(&self, task: &Started, now: SteadyTime) -> Claim {
        let next_for_locks = self.queues.locks.waiting(task.account, &task.requirements.locks, 1).min();
        let is_awaited = task.awaited_by.is_some_and(|id| self.queues.is_due(id));
        let claim =
            task.claim(is_awaited || next_for_locks.is_some_and(|head| head.urgency.is_due()), &self.settings, now);
        // An urgent task can have the lock no sooner than its holder ends, so the holder runs in its place.
        match next_for_locks.filter(|head| head.urgency == Urgency::Urgent) {
            Some(head) => Claim { urgency: Urgency::Urgent, slack: head.key.latest_start - now, ..claim },
            None => claim,
        }
    }

    /// The CPUs that an owner's tier allows them on this node, given what they hold on the others.
    pub(super) fn allowance(&self, account: AccountId, ranked: &[Ranked]) -> Cpus {
        let Some(most) = self.running.shares[account].max_cpus else { return Cpus::MAX };
        let here = ranked.iter().filter(|task| task.account == account).map(|task| task.wanted).sum();
        most - (self.running.shares[account].held.cpus - here)
    }

    /// Grants anew on each node where a task has come, gone or changed, or where time has changed a claim.
    pub(super) fn grant(&mut self, now: SteadyTime) {
        while let Some((node, _)) = self.regrants.pop_if(|_, time| time.0 <= now) {
            self.running.changed.insert(node);
        }
        for node in std::mem::take(&mut self.running.changed) {
            let machine = &self.running.nodes[node];
            let fits = machine.held.cpus <= machine.capacity.cpus - machine.gauge.displaced;
            if !fits || machine.slowed > 0 || !machine.crowded.is_empty() || !self.settings.tiers.is_empty() {
                self.grant_on(node, now);
            }
        }
        self.running.changed.clear();
    }

    fn grant_on(&mut self, node: usize, now: SteadyTime) {
        self.end_long_pauses(node, now);
        self.allow_for_floors(node, now);
        let ranked = self.ranked(node, now);
        for (task, granted) in ranked.iter().zip(self.divide(node, &ranked)) {
            let old = &self.running[task.id];
            let throttle = (granted < task.wanted).then_some(granted);
            if throttle != old.throttle {
                let gave_way_to = old.throttle.is_none().then(|| self.beneficiary(task, &ranked));
                self.running.update(task.id, now, |task| {
                    task.throttle = throttle;
                    task.paused_at = (throttle == Some(Cpus::ZERO)).then_some(now);
                });
                self.decisions.push(Decision::Pace(task.id));
                self.decisions.extend(gave_way_to.map(Decision::GaveWay));
            }
            self.check_lateness(task.id, now);
        }
        let next = self.running.on(node).filter_map(|(_, task)| task.next_change(&self.settings, now)).min();
        self.regrants.remove(&node);
        self.regrants.extend(next.map(|time| (node, Reverse(time))));
    }

    /// Each task's grant, in the order of `ranked`.
    fn divide(&self, node: usize, ranked: &[Ranked]) -> Vec<Cpus> {
        let machine = &self.running.nodes[node];
        // A runner that has lost its daemon lets every task run.
        if !machine.connected {
            return ranked.iter().map(|task| task.wanted).collect();
        }
        let is_spare = |task: &Ranked| task.urgency == Urgency::Deferrable;
        let mut free = machine.capacity.cpus - ranked.iter().map(|task| task.least).sum();
        // Programs outside duly rank just ahead of the tasks with slack to spare.
        let mut free_for_spare = match machine.gauge.displaced {
            Cpus::ZERO => Cpus::MAX,
            displaced => {
                free - displaced
                    - ranked.iter().filter(|task| !is_spare(task)).map(|task| task.wanted - task.least).sum()
            }
        };
        let mut allowances = BTreeMap::new();
        let grant = |task: &Ranked| {
            let allowance = allowances.entry(task.account).or_insert_with(|| {
                let owned = ranked.iter().filter(|other| other.account == task.account);
                self.allowance(task.account, ranked) - owned.map(|other| other.least).sum()
            });
            let room = free.min(*allowance).min(if is_spare(task) { free_for_spare } else { Cpus::MAX });
            let extra = Some((task.wanted - task.least).min(room))
                .filter(|extra| task.least + *extra >= task.wanted.scaled(TRICKLE));
            let extra = extra.unwrap_or_default();
            (free, *allowance) = (free - extra, *allowance - extra);
            free_for_spare -= if is_spare(task) { extra } else { Cpus::ZERO };
            task.least + extra
        };
        ranked.iter().map(grant).collect()
    }

    /// A task that has been at a trickle for `max_pause` keeps half its speed for as long again.
    fn end_long_pauses(&mut self, node: usize, now: SteadyTime) {
        let Some(most) = self.settings.max_pause else { return };
        let is_over = |(_, task): &(Id, &Started)| task.paused_at.is_some_and(|since| now - since >= most);
        for id in Vec::from_iter(self.running.on(node).filter(is_over).map(|(id, _)| id)) {
            self.running.update(id, now, |task| task.protected_until = now + most);
        }
    }

    /// A task that cannot have all its CPUs back has to become due sooner.
    fn allow_for_floors(&mut self, node: usize, now: SteadyTime) {
        let least = |task: &Started| task.least_cpus(&self.settings, now);
        let free = self.running.nodes[node].capacity.cpus - self.running.on(node).map(|(_, task)| least(task)).sum();
        let needed = |(id, task): (Id, &Started)| {
            let needed = slowdown(task.remaining(now), task.wanted(), free + least(task));
            (needed != task.slowdown && task.tolerance().is_some()).then_some((id, needed))
        };
        for (id, needed) in Vec::from_iter(self.running.on(node).filter_map(needed)) {
            self.running.update(id, now, |task| task.slowdown = needed);
        }
    }

    fn check_lateness(&mut self, id: Id, now: SteadyTime) {
        let task = &self.running[id];
        if !task.late && task.requirements.within.is_some_and(|within| task.clock_at(now).delay >= late_after(within)) {
            self.running.update(id, now, |task| task.late = true);
            self.decisions.push(Decision::Late(id));
        }
    }

    /// The tasks that a slowed one gives way to: the newest of those ahead of it that make the node too full.
    pub(super) fn displacers<'a>(&self, slowed: Id, ranked: &'a [Ranked]) -> Vec<&'a Ranked> {
        let (task, machine) = (&self.running[slowed], &self.running.nodes[self.running[slowed].node]);
        let excess = machine.held.cpus - machine.capacity.cpus;
        let over_tier = self.running.shares[task.account].held.cpus
            - self.running.shares[task.account].max_cpus.unwrap_or(Cpus::MAX);
        let mut to_explain = excess.max(over_tier).min(task.wanted());
        let mut ahead = Vec::from_iter(ranked.iter().take_while(|other| other.id != slowed));
        // With none ahead, it has lost its CPUs to what the others must keep.
        if ahead.is_empty() {
            ahead.extend(ranked.iter().filter(|other| other.id != slowed && other.least > Cpus::ZERO));
        }
        ahead.sort_by_key(|other| Reverse((self.running[other.id].started_at, other.id)));
        ahead.retain(|other| {
            let is_needed = to_explain > Cpus::ZERO && other.wanted > Cpus::ZERO;
            to_explain -= other.wanted;
            is_needed
        });
        ahead
    }

    fn beneficiary(&self, slowed: &Ranked, ranked: &[Ranked]) -> GaveWayTo {
        match self.displacers(slowed.id, ranked).first().map(|task| task.urgency) {
            Some(Urgency::Urgent) => GaveWayTo::Urgent,
            Some(urgency) if urgency.is_due() => GaveWayTo::Due,
            None if slowed.urgency == Urgency::Deferrable => GaveWayTo::Outside,
            _ => GaveWayTo::Other,
        }
    }

    /// How a started task is to run now.
    pub fn pace(&self, id: Id, now: SteadyTime) -> Pace {
        let task = &self.running[id];
        Pace {
            throttle: task.throttle.map(|cpus| Throttle { cpus, may_signal: task.floor == Floor::Trickle }),
            is_paused: task.speed() == 0.0,
            is_preempted: task.is_preempted,
            delay: task.clock_at(now).delay,
        }
    }
}
