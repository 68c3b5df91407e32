//! Whether one task may start now, and if not, what stops it. Both admission and `why` ask here.

use super::{
    Policy,
    order::{Lane, Shape},
    reservation::Reservation,
    room::{Demand, Shortage},
    task::{Queued, is_urgent},
};
use crate::{
    model::{Cpus, Duration, Id, SteadyTime},
    scheduler::estimates::Expectation,
};

/// On how many nodes a task that has to pause others looks for some.
const PAUSE_NODES: usize = 16;

#[derive(Debug)]
pub struct Grant {
    pub id: Id,
    pub node: usize,
    pub cpus: Cpus,
    pub expected: Expectation,
    pub victims: Vec<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// No node that could run it admits anything.
    Closed,
    /// An index into its locks, and the holder.
    Lock(usize, Id),
    /// It is another task's turn to take a lock, or to resume.
    Behind(Id),
    Tier,
    Peak(usize),
    Short(usize, Shortage),
    Reserved(Id),
}

/// On what ground room is kept for a task, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// It holds back only tasks that promise nothing.
    Late,
    Turn,
    Starved,
}

/// What is kept for a task that was refused. A starved one is also next for its locks and its tier's CPUs.
pub struct Kept {
    pub id: Id,
    pub claim: Claim,
    pub room: Option<(Reservation, Shortage)>,
}

/// One task before admission.
pub struct Case<'a> {
    policy: &'a Policy,
    id: Id,
    task: &'a Queued,
    shape: &'a Shape,
    expected: Expectation,
    pub urgent: bool,
    over_share: bool,
    now: SteadyTime,
}

impl<'a> Case<'a> {
    pub fn new(policy: &'a Policy, id: Id, over_share: bool, now: SteadyTime) -> Self {
        let task = &policy.queues[id];
        let shape = &policy.queues[task.group].shape;
        let expected =
            policy.estimates.expect(policy.running.shares[shape.account].hash, &task.requirements, task.history_key);
        Self {
            policy,
            id,
            task,
            shape,
            expected,
            urgent: is_urgent(&task.requirements, &policy.settings),
            over_share,
            now,
        }
    }

    pub fn demand(&self, node: usize) -> Demand<'a> {
        let running = &self.policy.running;
        running.nodes[node].demand(&self.task.requirements, &self.expected, running.shares[self.shape.account].max_cpus)
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> + use<'a> {
        let running = &self.policy.running;
        running.nodes.open_to(running.shares.owner(self.shape.account), &self.task.requirements)
    }

    /// `starved` puts it first in line for its locks.
    pub fn verdict(&self, kept: &[Kept], starved: bool) -> Result<Grant, Obstacle> {
        let running = &self.policy.running;
        if running.nodes.drained.everywhere {
            return Err(Obstacle::Closed);
        }
        self.check_locks(kept, starved)?;

        let mut obstacle = Obstacle::Closed;
        for node in self.nodes() {
            match self.on(node, kept, false) {
                Ok(grant) => return Ok(grant),
                Err(found) if matches!(obstacle, Obstacle::Closed | Obstacle::Peak(_)) => obstacle = found,
                Err(_) => {}
            }
            // The nodes that follow have no more free, though one may be smaller and so do for `all`.
            let free = running.nodes[node].free();
            let crowded = self.demand(node).cpus > free && (self.shape.cpus != Some(Cpus::ALL) || free == Cpus::ZERO);
            if crowded && !matches!(obstacle, Obstacle::Peak(_)) {
                break;
            }
        }
        if self.urgent && running.pausable > 0 && self.policy.settings.max_pause != Some(Duration::ZERO) {
            return self.nodes().take(PAUSE_NODES).find_map(|node| self.on(node, kept, true).ok()).ok_or(obstacle);
        }
        Err(obstacle)
    }

    fn check_locks(&self, kept: &[Kept], starved: bool) -> Result<(), Obstacle> {
        let (queues, locks) = (&self.policy.queues, &self.task.requirements.locks);
        if locks.is_empty() {
            return Ok(());
        }
        if let Some((index, holder)) = queues.locks.held(self.shape) {
            return Err(Obstacle::Lock(index, holder));
        }
        let rival =
            self.starved_kin(kept).find(|id| queues[*id].requirements.locks.iter().any(|name| locks.contains(name)));
        let with_deferrable = self.shape.lane == Lane::Deferrable;
        let ahead = || queues.locks.ahead(self.id, self.shape, with_deferrable, |rank| &queues[rank.group].shape);
        rival.or_else(|| ahead().filter(|_| !starved)).map_or(Ok(()), |other| Err(Obstacle::Behind(other)))
    }

    /// The same owner's task that is starved, if there is one.
    fn starved_kin(&self, kept: &[Kept]) -> impl Iterator<Item = Id> {
        let queues = &self.policy.queues;
        let starved = kept.iter().filter(|kept| kept.claim == Claim::Starved).map(|kept| kept.id);
        starved.filter(|id| queues[queues[*id].group].shape.account == self.shape.account)
    }

    /// The CPUs that its owner's tier still allows. Those of paused tasks count, since they come back unasked.
    fn allowance(&self, node: usize, kept: &[Kept]) -> Cpus {
        let running = &self.policy.running;
        let account = &running.shares[self.shape.account];
        let Some(most) = account.max_cpus else { return Cpus::MAX };
        let paused = running.interrupted.iter().flat_map(|node| &running.nodes[*node].paused).map(|id| &running[*id]);
        let paused = paused.filter(|task| task.account == self.shape.account).map(|task| task.placement.cpus);
        let starved = self.starved_kin(kept).map(|id| Case::new(self.policy, id, false, self.now).demand(node).cpus);
        most - account.held.cpus - paused.chain(starved).sum()
    }

    fn on(&self, node: usize, kept: &[Kept], pausing: bool) -> Result<Grant, Obstacle> {
        let Policy { running, .. } = self.policy;
        let (machine, demand) = (&running.nodes[node], self.demand(node));
        if self.shape.lane == Lane::Deferrable && self.policy.defers_on(node, self.now) {
            return Err(Obstacle::Peak(node));
        }
        let allowance = self.allowance(node, kept);
        if demand.cpus > allowance {
            return Err(Obstacle::Tier);
        }
        match machine.held.shortage(demand, &machine.capacity) {
            Some(Shortage::Cpus) if pausing => {}
            Some(shortage) => return Err(Obstacle::Short(node, shortage)),
            None => {}
        }
        // Paused tasks come before all but urgent ones, and when overdue before those too.
        let view = self.policy.pausing(self.now);
        let owed = match machine.paused.first().filter(|_| demand.cpus > Cpus::ZERO) {
            Some(paused) if !self.urgent => return Err(Obstacle::Behind(*paused)),
            Some(_) => view.owed(node).min(machine.free()),
            None => Cpus::ZERO,
        };
        self.check_reservations(node, demand, kept)?;
        let wanted = if demand.cpus == Cpus::ZERO {
            Cpus::ZERO
        } else {
            machine.held.cpus + owed + demand.cpus - machine.capacity.cpus
        };
        let mut grant = Grant { id: self.id, node, cpus: demand.cpus, expected: self.expected, victims: Vec::new() };
        if wanted > Cpus::ZERO {
            let only = self.over_share.then_some(self.shape.account);
            let victims = pausing.then(|| view.victims(node, wanted, only, self.shape.lane == Lane::Late)).flatten();
            grant.victims = victims.ok_or(Obstacle::Short(node, Shortage::Cpus))?;
        } else if self.task.requirements.cpus.is_none() && machine.paused.is_empty() {
            let cpus = self.expected.cpus.min(machine.free()).min(allowance);
            if cpus > demand.cpus && self.check_reservations(node, Demand { cpus, ..demand }, kept).is_ok() {
                grant.cpus = cpus;
            }
        }
        Ok(grant)
    }

    fn check_reservations(&self, node: usize, demand: Demand, kept: &[Kept]) -> Result<(), Obstacle> {
        let delays = |kept: &&Kept| {
            kept.room.as_ref().is_some_and(|(room, _)| {
                room.node == node && !self.may_borrow(kept.claim, room) && !room.has_spare(demand, &self.policy.running)
            })
        };
        kept.iter().find(delays).map_or(Ok(()), |kept| Err(Obstacle::Reserved(kept.id)))
    }

    /// Whether the task may use room that is kept for another: mostly, if it will have ended when that is wanted.
    pub fn may_borrow(&self, claim: Claim, room: &Reservation) -> bool {
        let run = match claim {
            _ if self.urgent && !self.over_share && !room.behind_urgent => return true,
            Claim::Late if self.shape.lane != Lane::Open => return true,
            Claim::Turn if self.shape.lane == Lane::Pressing => self.expected.rough_run,
            Claim::Late | Claim::Turn => self.longest_run(),
            Claim::Starved => self.task.requirements.cap,
        };
        run.is_some_and(|run| self.now + run <= room.at)
    }

    /// What its owner stated counts for more here than what was learned, since others pay for an error.
    pub fn longest_run(&self) -> Option<Duration> {
        self.task.requirements.cap.filter(|_| self.task.requirements.estimate.is_none()).or(self.expected.rough_run)
    }
}
