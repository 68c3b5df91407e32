//! One round of admission: starved tasks, then the top K in turn, then whatever else is small enough.

use std::ops::Bound::{Excluded, Unbounded};

use super::{
    Policy,
    order::{GroupId, Lane, Rank},
    queues::Bulk,
    reservation::Reservation,
    room::{Demand, Held, Shortage},
    starvation::{LATENESS_PER_COST, setback},
    turns::{Turn, Turns},
    verdict::{Case, Claim, Grant, Kept, Obstacle},
};
use crate::model::{Cpus, Duration, Id, Size, SteadyTime};

/// How many tasks a round refuses in turn before it looks by size instead.
const TOP: usize = 16;
/// How many it then refuses for reasons that say nothing about the next one of its size.
const BY_SIZE: usize = 16;
/// How many reservations it makes for tasks that are not starved: one for each thing that a node is short of.
const RESERVATIONS: usize = 4;

type Verdict = Result<Grant, Obstacle>;

enum Stage {
    PassedOver(std::vec::IntoIter<GroupId>),
    InTurn(Turns),
    /// After this group.
    BySize(Option<Bulk>),
}

pub struct Round {
    stage: Stage,
    refused: usize,
    kept: Vec<Kept>,
    /// Deferrable tasks for which room may not come in time unless it is kept from now on.
    pub pressed: Vec<Id>,
    /// A task was held back only until those are promoted.
    pub repeat: bool,
    now: SteadyTime,
}

impl Round {
    pub fn new(policy: &Policy, now: SteadyTime) -> Self {
        let passed_over = Vec::from_iter(policy.queues.starvation.passed_over(now));
        Self {
            stage: Stage::PassedOver(passed_over.into_iter()),
            refused: 0,
            kept: Vec::new(),
            pressed: Vec::new(),
            repeat: false,
            now,
        }
    }

    /// The next task that the round looks at, and its verdict. The caller carries out a grant before it asks again.
    pub fn next(&mut self, policy: &Policy) -> Option<(Id, Verdict)> {
        loop {
            match &mut self.stage {
                Stage::PassedOver(groups) => match groups.next().map(|group| policy.queues.head(group)) {
                    Some(Some(head)) if self.is_starved(policy, head) => {
                        return Some(self.consider(policy, head, false, true));
                    }
                    Some(_) => {}
                    None => {
                        let turns = Turns::new(policy, !policy.defers_everywhere(self.now));
                        (self.stage, self.refused) = (Stage::InTurn(turns), 0);
                    }
                },
                Stage::InTurn(_) if self.refused >= TOP => (self.stage, self.refused) = (Stage::BySize(None), 0),
                Stage::InTurn(turns) => {
                    let turn = turns.next(policy)?;
                    if !self.is_kept(turn.rank) {
                        return Some(self.consider(policy, turn.rank, turn.over_share, false));
                    }
                }
                Stage::BySize(_) if self.refused >= BY_SIZE => return None,
                Stage::BySize(after) => {
                    let bulk = *policy.queues.bulks.range((after.map_or(Unbounded, Excluded), Unbounded)).next()?;
                    let rank = policy.queues.head(bulk.group).expect("a group has tasks");
                    *after = Some(bulk);
                    if !self.is_kept(rank) {
                        return Some((rank.id(), self.consider_by_size(policy, rank, bulk)));
                    }
                }
            }
        }
    }

    /// The verdict on a task that the round may never have come to.
    pub fn verdict(&self, policy: &Policy, rank: Rank) -> Verdict {
        self.case(policy, rank).verdict(&self.kept, false)
    }

    fn case<'a>(&self, policy: &'a Policy, rank: Rank) -> Case<'a> {
        Case::new(policy, rank.id(), Turn::of(policy, rank).over_share, self.now)
    }

    fn is_kept(&self, rank: Rank) -> bool {
        self.kept.iter().any(|kept| kept.id == rank.id())
    }

    /// For a task that has been passed over. If it is late, serving it first would make the next one late, so it is
    /// set back, though for no longer than is in proportion to what serving it costs.
    fn is_starved(&self, policy: &Policy, rank: Rank) -> bool {
        let Some(tolerance) = policy.queues[rank.group].shape.tolerance() else { return true };
        let (case, lateness) = (Case::new(policy, rank.id(), false, self.now), self.now - rank.place.deadline);
        let outweighs = |cost: Duration| lateness >= cost.scaled(LATENESS_PER_COST);
        let run = case.longest_run().unwrap_or_default();
        let wait = |node| Reservation::new(case.demand(node), node, true, &policy.running, self.now).at - self.now;
        lateness >= setback(tolerance)
            || (outweighs(run) && case.nodes().next().is_some_and(|node| outweighs(run + wait(node))))
    }

    fn consider(&mut self, policy: &Policy, rank: Rank, over_share: bool, starved: bool) -> (Id, Verdict) {
        let case = Case::new(policy, rank.id(), over_share, self.now);
        let verdict = case.verdict(&self.kept, starved);
        if let (Ok(grant), Lane::Open, false) = (&verdict, rank.lane, starved)
            && let Some(endangered) = self.endangered(policy, &case, grant)
        {
            self.pressed.push(endangered);
            self.repeat = true;
            return (rank.id(), Err(Obstacle::Reserved(endangered)));
        }
        match &verdict {
            Ok(grant) => self.take_spare(&case, grant),
            Err(obstacle) => {
                self.refused += 1;
                self.keep(policy, &case, rank, *obstacle, starved);
            }
        }
        (rank.id(), verdict)
    }

    /// The deferrable task with the earliest deadline, if this start is expected to leave it no room when that comes.
    /// Shares come first.
    fn endangered(&self, policy: &Policy, case: &Case, grant: &Grant) -> Option<Id> {
        let &(deadline, group) = policy.queues.deferred.first()?;
        let outlasts = |run: Duration| self.now + run > policy.promotion(deadline);
        // Off-peak a promotion costs nothing, so a task of which nothing is known is not given the benefit of the doubt.
        case.longest_run().map_or(!policy.defers_on(grant.node, self.now), outlasts).then_some(())?;
        let id = policy.queues.head(group).filter(|head| !Turn::of(policy, *head).over_share)?.id();
        let deferred = Case::new(policy, id, false, self.now);
        let (node, mut then) = (grant.node, Held::default());
        let lasting = policy.running.on(node).filter(|(_, task)| outlasts(task.longest_remaining(self.now)));
        lasting.for_each(|(_, task)| then.add(task.unpaused()));
        let fits = |then: &Held| then.shortage(deferred.demand(node), &policy.running.nodes[node].capacity).is_none();
        let fitted = fits(&then);
        then.add(Demand { cpus: grant.cpus, ..case.demand(node) });
        (fitted && !fits(&then) && deferred.nodes().eq([node])).then_some(id)
    }

    /// Skips the groups that the verdict on this one rules out as well.
    fn consider_by_size(&mut self, policy: &Policy, rank: Rank, bulk: Bulk) -> Verdict {
        let case = self.case(policy, rank);
        let verdict = case.verdict(&self.kept, false);
        let last_as_wide = Bulk { memory: Size::MAX, group: GroupId::MAX, ..bulk };
        let after = match &verdict {
            Ok(grant) => {
                self.take_spare(&case, grant);
                // The group's next task may fit too.
                policy.queues.bulks.range(..bulk).next_back().copied()
            }
            Err(Obstacle::Short(_, Shortage::Memory)) if bulk.memory > Size::ZERO => Some(last_as_wide),
            Err(
                Obstacle::Short(_, Shortage::Memory) | Obstacle::Reserved(_) | Obstacle::Behind(_) | Obstacle::Closed,
            ) => {
                self.refused += 1;
                Some(bulk)
            }
            Err(_) => Some(Bulk { cpus: Cpus::MAX, ..last_as_wide }),
        };
        self.stage = Stage::BySize(after);
        verdict
    }

    fn take_spare(&mut self, case: &Case, grant: &Grant) {
        for Kept { claim, room, .. } in &mut self.kept {
            if let Some((room, _)) =
                room.as_mut().filter(|(room, _)| room.node == grant.node && !case.may_borrow(*claim, room))
            {
                room.give_spare(Demand { cpus: grant.cpus, ..case.demand(grant.node) });
            }
        }
    }

    /// Keeps room for a task that was refused, if it is the first to be short of that.
    fn keep(&mut self, policy: &Policy, case: &Case, rank: Rank, obstacle: Obstacle, starved: bool) {
        let claim = match rank.lane {
            _ if starved => Claim::Starved,
            Lane::Late if !case.urgent => Claim::Late,
            _ => Claim::Turn,
        };
        let is_first = |node, shortage| {
            let stronger = self.kept.iter().filter(|kept| kept.claim >= claim || rank.lane == Lane::Open);
            !stronger.flat_map(|kept| &kept.room).any(|(room, short)| (room.node, *short) == (node, shortage))
        };
        let mut room = match obstacle {
            Obstacle::Short(node, shortage)
                if is_first(node, shortage) && (starved || self.kept.len() < RESERVATIONS) =>
            {
                Some((Reservation::new(case.demand(node), node, starved, &policy.running, self.now), shortage))
            }
            Obstacle::Lock(..) | Obstacle::Tier | Obstacle::Short(..) if starved => None,
            _ => return,
        };
        if let (Lane::Deferrable, Some((room, _))) = (rank.lane, &mut room) {
            if room.promotion(rank.place.deadline, &policy.settings, self.now) <= self.now {
                self.pressed.push(rank.id());
            }
            // It can wait, so others may have its room for as long as that leaves it in time.
            room.at = room.at.max(policy.promotion(rank.place.deadline));
        }
        // With no time to lose, it needs a second chance: the CPUs of whichever task ends first.
        if let Some((room, Shortage::Cpus)) = &mut room
            && room.uncertain
            && (rank.lane == Lane::Pressing || self.pressed.last() == Some(&rank.id()))
        {
            room.give_spare(Demand { memory: Size::ZERO, needs: &[], ..case.demand(room.node) });
        }
        self.kept.push(Kept { id: rank.id(), claim, room });
    }
}
