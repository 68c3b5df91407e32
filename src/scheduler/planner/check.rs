//! Whether one queued task may start now, and if not, what stops it. Both admission and `why` ask here.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    Planner,
    constants::{NODE_SAMPLE, URGENT_HEADROOM, URGENT_HISTORY},
    grants::Ranked,
    group::{GroupKey, Queued, SortKey},
    rank::{Claim, Rank, Share, Urgency},
    reservation::Reservation,
    started::Floor,
};
use crate::{
    model::{Cpus, Duration, Id, Size, SteadyTime},
    scheduler::{
        capacity::demand::{Demand, Shortage},
        estimates::Expectation,
    },
};

#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub node: usize,
    pub cpus: Cpus,
    pub memory: Size,
    pub estimate: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// No node that could run it admits anything.
    Closed,
    Tier,
    Peak(usize),
    /// Programs outside duly are using the CPUs.
    Outside(usize),
    Short(usize, Shortage),
    /// The memory that is free is kept for urgent tasks.
    Headroom,
    Reserved(Id),
}

/// The order of each node's tasks, worked out at most once until the node changes.
#[derive(Default)]
pub struct Rankings(pub BTreeMap<usize, Rc<[Ranked]>>);

pub struct AdmissionCheck<'a> {
    pub planner: &'a Planner,
    pub task: &'a Queued,
    pub group: &'a GroupKey,
    pub key: SortKey,
    pub expected: Expectation,
    pub share: Share,
    pub rank: Rank,
    pub now: SteadyTime,
}

impl<'a> AdmissionCheck<'a> {
    pub fn new(planner: &'a Planner, id: Id, now: SteadyTime) -> Self {
        let (task, group) = (&planner.queues[id], planner.queues.group_of(id));
        let (shares, total) = (&planner.running.shares, &planner.running.nodes.total);
        let (urgency, account, key) = (group.key.urgency, group.key.account, group.key.sort_key(id, task));
        let expected = planner.expect_queued(id, account, task);
        // An owner's weaker tasks give way to their stronger ones, and so do not count against those.
        let held = || {
            total.dominant(match urgency {
                Urgency::Urgent => &shares[account].urgent,
                _ if urgency.is_due() => &shares[account].due,
                _ => &shares[account].held,
            })
        };
        let next = (group.tasks.len() > 1).then(|| group.width.count() / total.cpus);
        let share = match shares.is_contended(account) {
            false => Share::Uncontended,
            true if urgency != Urgency::Starved && shares.is_over(account, held(), next) => Share::Over,
            true => Share::Under,
        };
        let work = expected.rough_run.unwrap_or(planner.typical()).scaled(group.width.count());
        let rank = Claim { urgency, slack: key.latest_start - now, work, is_running: false }.rank(share);
        Self { planner, task, group: &group.key, key, expected, share, rank, now }
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> + use<'a> {
        let running = &self.planner.running;
        running.nodes.open_to(running.shares.owner(self.group.account), &self.task.requirements)
    }

    pub fn demand(&self, node: usize) -> Demand<'a> {
        let (running, Expectation { memory, memory_is_guess, .. }) = (&self.planner.running, self.expected);
        let machine = &running.nodes[node];
        let free = machine.capacity.memory - machine.held.memory;
        let memory = if memory_is_guess && self.group.urgency.is_due() { memory.min(free) } else { memory };
        machine.demand(&self.task.requirements, memory, running.shares[self.group.account].max_cpus)
    }

    pub fn floor(&self) -> Floor {
        self.group.floor.under(&self.planner.settings)
    }

    /// The fewest CPUs that it starts on.
    pub fn least_cpus(&self, node: usize) -> Cpus {
        let cannot_wait = self.group.urgency.is_due() || self.key.latest_start <= self.now;
        if cannot_wait && self.floor() != Floor::Full { Floor::Half } else { Floor::Full }.keeps(self.demand(node).cpus)
    }

    /// The CPUs of a running task that this one cannot take.
    pub fn cannot_take(&self, other: &Ranked) -> Cpus {
        let has_slack_to_spare = other.urgency.has_slack() || other.urgency == Urgency::Late;
        let is_protected = self.share == Share::Over && other.account != self.group.account && !has_slack_to_spare;
        if other.rank <= self.rank || is_protected { other.wanted } else { other.least }
    }

    pub fn ranked(&self, node: usize, rankings: &mut Rankings) -> Rc<[Ranked]> {
        rankings.0.entry(node).or_insert_with(|| self.planner.ranked(node, self.now).into()).clone()
    }

    /// How long it may hold its room: its `estimate`, else its `cap`, else what was learned. The cap comes before
    /// what was learned, since other tasks pay for an error.
    pub fn longest_run(&self) -> Option<Duration> {
        self.task.requirements.cap.filter(|_| self.task.requirements.estimate.is_none()).or(self.expected.rough_run)
    }

    /// Nodes come in order of their free CPUs, so the task takes from others only if no node has room.
    pub fn verdict(&self, reservations: &[Reservation], rankings: &mut Rankings) -> Result<Grant, Obstacle> {
        let (nodes, mut obstacle, mut full) = (&self.planner.running.nodes, Obstacle::Closed, 0);
        for node in self.nodes().take_while(|_| !nodes.drained.everywhere) {
            match self.on(node, reservations, rankings) {
                Ok(grant) => return Ok(grant),
                Err(found) if matches!(obstacle, Obstacle::Closed | Obstacle::Peak(_)) => obstacle = found,
                Err(_) => {}
            }
            full += usize::from(self.demand(node).cpus > nodes[node].free() && !matches!(obstacle, Obstacle::Peak(_)));
            if full == NODE_SAMPLE {
                break;
            }
        }
        Err(obstacle)
    }

    fn on(&self, node: usize, reservations: &[Reservation], rankings: &mut Rankings) -> Result<Grant, Obstacle> {
        let (machine, demand, urgency) = (&self.planner.running.nodes[node], self.demand(node), self.group.urgency);
        if urgency == Urgency::Deferrable && self.planner.defers(machine, self.now) {
            return Err(Obstacle::Peak(node));
        }
        let available = self.available_cpus(node, rankings)?;
        let is_crowded = !machine.crowded.is_empty() && !urgency.is_due();
        let shortage = machine.held.shortage(Demand { cpus: Cpus::ZERO, ..demand }, &machine.capacity);
        let shortage = shortage.or(is_crowded.then_some(Shortage::Memory));
        if let Some(shortage) = shortage.or((self.least_cpus(node) > available).then_some(Shortage::Cpus)) {
            return Err(Obstacle::Short(node, shortage));
        }
        let is_displaced = machine.free() <= machine.gauge.displaced && machine.gauge.displaced > Cpus::ZERO;
        if urgency == Urgency::Deferrable && is_displaced && machine.held.cpus.min(demand.cpus) > Cpus::ZERO {
            // Outside programs use all the free CPUs, so it starts only in the place of a task with more slack.
            let ahead: Cpus = self.ranked(node, rankings).iter().map(|other| self.cannot_take(other)).sum();
            if ahead > Cpus::ZERO && ahead + machine.gauge.displaced >= machine.capacity.cpus {
                return Err(Obstacle::Outside(node));
            }
        }
        if self.takes_headroom(node, demand) {
            return Err(Obstacle::Headroom);
        }
        let delays = |demand| self.delays(reservations, node, demand);
        if let Some(task) = delays(demand) {
            return Err(Obstacle::Reserved(task));
        }
        // A task that states no CPUs gets as many of the free ones as it used before.
        let account = &self.planner.running.shares[self.group.account];
        let learned =
            self.expected.cpus.min(machine.free()).min(account.max_cpus.unwrap_or(Cpus::MAX) - account.held.cpus);
        let widens =
            self.group.cpus.is_none() && learned > demand.cpus && delays(Demand { cpus: learned, ..demand }).is_none();
        let cpus = if widens { learned } else { demand.cpus };
        Ok(Grant { node, cpus, memory: demand.memory, estimate: self.expected.rough_run })
    }

    /// The CPUs that are free or that it can take, if its owner's tier allows it to start.
    pub fn available_cpus(&self, node: usize, rankings: &mut Rankings) -> Result<Cpus, Obstacle> {
        let (running, account) = (&self.planner.running, self.group.account);
        let machine = &running.nodes[node];
        if self.demand(node).cpus <= machine.free() && running.shares[account].max_cpus.is_none() {
            return Ok(machine.free());
        }
        let ranked = self.ranked(node, rankings);
        let owned = ranked.iter().filter(|other| other.account == account);
        if self.least_cpus(node)
            > self.planner.allowance(account, &ranked) - owned.map(|other| self.cannot_take(other)).sum()
        {
            return Err(Obstacle::Tier);
        }
        Ok(machine.capacity.cpus - ranked.iter().map(|other| self.cannot_take(other)).sum())
    }

    /// The task whose reservation this one would break by starting.
    pub fn delays(&self, reservations: &[Reservation], node: usize, demand: Demand) -> Option<Id> {
        reservations.iter().find(|kept| kept.node == node && !kept.allows(self, demand)).map(|kept| kept.task)
    }

    fn takes_headroom(&self, node: usize, demand: Demand) -> bool {
        let machine = &self.planner.running.nodes[node];
        let usable = machine.capacity.memory.scaled(1.0 - URGENT_HEADROOM);
        self.group.urgency != Urgency::Urgent
            && self.planner.urgent_wanted_memory + URGENT_HISTORY > self.now
            && demand.cpus > machine.free()
            && (Size(1)..=usable).contains(&demand.memory)
            && machine.held.memory + demand.memory > usable
    }
}
