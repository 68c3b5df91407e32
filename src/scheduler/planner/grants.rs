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
    /// The CPUs that no other task may take from it.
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
        // Found once, since one wide task may slow a thousand.
        let mut beneficiary = None;
        for (task, granted) in ranked.iter().zip(self.divide(node, &ranked)) {
            let old = &self.running[task.id];
            let throttle = (granted < task.wanted).then_some(granted);
            if throttle != old.throttle {
                let gave_way_to =
                    old.throttle.is_none().then(|| *beneficiary.get_or_insert_with(|| self.beneficiary(task, &ranked)));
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
        let mut grants = self.floors(node, ranked);
        let mut free = machine.capacity.cpus - grants.iter().copied().sum();
        let mut allowances = BTreeMap::new();
        for (task, floor) in ranked.iter().zip(&grants) {
            *allowances.entry(task.account).or_insert_with(|| self.allowance(task.account, ranked)) -= *floor;
        }
        let mut raise = |task: &Ranked, grant: &mut Cpus, most: Cpus| {
            let allowance = allowances.get_mut(&task.account).expect("it was just entered");
            let extra = most.min(free).min(*allowance);
            let extra = if *grant + extra < task.wanted.scaled(TRICKLE) { Cpus::ZERO } else { extra };
            (free, *allowance, *grant) = (free - extra, *allowance - extra, *grant + extra);
            extra
        };
        // Admission keeps no room for what a task is owed after `max_pause`, so that comes out of what floors leave.
        for (task, grant) in ranked.iter().zip(&mut grants) {
            raise(task, grant, task.least - *grant);
        }
        // Programs outside duly rank just ahead of the tasks with slack to spare.
        let is_spare = |task: &Ranked| task.urgency == Urgency::Deferrable;
        let ahead = ranked.iter().zip(&grants).map(|(task, grant)| if is_spare(task) { *grant } else { task.wanted });
        let mut free_for_spare = match machine.gauge.displaced {
            Cpus::ZERO => Cpus::MAX,
            displaced => machine.capacity.cpus - displaced - ahead.sum(),
        };
        for (task, grant) in ranked.iter().zip(&mut grants) {
            if is_spare(task) {
                free_for_spare -= raise(task, grant, (task.wanted - *grant).min(free_for_spare));
            } else {
                raise(task, grant, task.wanted - *grant);
            }
        }
        grants
    }

    /// What each task keeps whatever its rank. Admission leaves room for that, but the budget may shrink, and a task
    /// may want its CPUs back after lending them or after a pause for memory. The half speeds are then cut alike.
    fn floors(&self, node: usize, ranked: &[Ranked]) -> Vec<Cpus> {
        let floors = Vec::from_iter(ranked.iter().map(|task| self.running[task.id].floor_under(&self.settings)));
        let tasks = || floors.iter().zip(ranked).map(|(floor, task)| (*floor, floor.keeps(task.wanted)));
        let sum = |of: Floor| tasks().filter(|(floor, _)| *floor == of).map(|(_, cpus)| cpus).sum::<Cpus>();
        let (room, halves) = (self.running.nodes[node].capacity.cpus - sum(Floor::Full), sum(Floor::Half));
        let cut = |cpus: Cpus| Cpus((u64::from(cpus.0) * u64::from(room.0) / u64::from(halves.0)) as u32);
        tasks().map(|(floor, cpus)| if floor == Floor::Half && halves > room { cut(cpus) } else { cpus }).collect()
    }

    /// A task that has been at a trickle for `max_pause` keeps half its speed for as long again.
    fn end_long_pauses(&mut self, node: usize, now: SteadyTime) {
        let Some(most) = self.settings.max_pause else { return };
        let is_over = |(_, task): &(Id, &Started)| task.paused_at.is_some_and(|since| now - since >= most);
        for id in Vec::from_iter(self.running.on(node).filter(is_over).map(|(id, _)| id)) {
            self.running.update(id, now, |task| task.protected_until = now + most);
        }
    }

    /// Other tasks' floors may keep a task from full speed even when it is due. It then has to become due sooner.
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
        // If it ranks first, it has lost its CPUs to the floors of the others.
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
