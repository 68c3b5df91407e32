//! One round of admission: starved tasks, then the top K in turn, then whatever else is small enough.

use std::ops::Bound::{Excluded, Unbounded};

use super::{
    Policy,
    order::{GroupId, Lane, Rank},
    queues::Bulk,
    reservation::Reservation,
    room::Shortage,
    turns::{Turn, Turns},
    verdict::{Case, Grant, Kept, Obstacle},
};
use crate::model::{Cpus, Id, Size, Time};

/// How many tasks a round refuses in turn before it looks by size instead.
const TOP: usize = 32;
/// How many it then refuses for reasons that say nothing about the next one of its size.
const BY_SIZE: usize = 32;
/// How many reservations it makes for tasks that are not starved.
const RESERVATIONS: usize = 1;

enum Stage {
    Starved(std::vec::IntoIter<(Time, GroupId)>),
    InTurn(Turns),
    /// After this group, with the last refused task's turn.
    BySize(Option<Bulk>),
    Over,
}

pub struct Round {
    stage: Stage,
    refused: usize,
    pub kept: Vec<Kept>,
    /// Deferrable tasks for which room will not come in time unless it is kept from now on.
    pub pressed: Vec<Id>,
    now: Time,
}

impl Round {
    pub fn new(policy: &Policy, now: Time) -> Self {
        let starved: Vec<_> = policy.queues.starvation.starved(now).take(TOP).collect();
        Self { stage: Stage::Starved(starved.into_iter()), refused: 0, kept: Vec::new(), pressed: Vec::new(), now }
    }

    /// The next task that the round looks at, and its verdict. The caller carries out a grant before it asks again.
    pub fn next(&mut self, policy: &Policy) -> Option<(Id, Result<Grant, Obstacle>)> {
        loop {
            match &mut self.stage {
                Stage::Starved(groups) => match groups.next() {
                    Some((since, group)) => {
                        let Some(head) = policy.queues.head(group) else { continue };
                        return Some(self.consider(policy, head, false, Some(since)));
                    }
                    None => self.stage = Stage::InTurn(Turns::new(policy, !policy.defers_everywhere(self.now))),
                },
                Stage::InTurn(_) if self.refused >= TOP => (self.stage, self.refused) = (Stage::BySize(None), 0),
                Stage::InTurn(turns) => match turns.next(policy) {
                    Some(turn) if self.kept.iter().any(|kept| kept.id == turn.rank.id()) => {}
                    Some(turn) => return Some(self.consider(policy, turn.rank, turn.over_share, None)),
                    None => self.stage = Stage::Over,
                },
                Stage::BySize(after) => {
                    let after = after.map_or(Unbounded, Excluded);
                    let bulk =
                        *policy.queues.bulks.range((after, Unbounded)).next().filter(|_| self.refused < BY_SIZE)?;
                    return Some(self.consider_by_size(policy, bulk));
                }
                Stage::Over => return None,
            }
        }
    }

    /// The verdict on a task that the round may never have come to.
    pub fn verdict(&self, policy: &Policy, rank: Rank) -> Result<Grant, Obstacle> {
        Case::new(policy, rank.id(), Turn::of(policy, rank).over_share, self.now).verdict(&self.kept, false)
    }

    fn consider(
        &mut self,
        policy: &Policy,
        rank: Rank,
        over_share: bool,
        starved: Option<Time>,
    ) -> (Id, Result<Grant, Obstacle>) {
        let case = Case::new(policy, rank.id(), over_share, self.now);
        let verdict = case.verdict(&self.kept, starved.is_some());
        match &verdict {
            Ok(grant) => self.take_spare(&case, grant),
            Err(obstacle) => {
                self.refused += 1;
                self.keep(policy, &case, rank, *obstacle, starved);
            }
        }
        (rank.id(), verdict)
    }

    fn consider_by_size(&mut self, policy: &Policy, bulk: Bulk) -> (Id, Result<Grant, Obstacle>) {
        let rank = policy.queues.head(bulk.group).expect("a group has tasks");
        let case = Case::new(policy, rank.id(), Turn::of(policy, rank).over_share, self.now);
        let verdict = case.verdict(&self.kept, false);
        let last_as_wide = Bulk { memory: Size::MAX, group: GroupId::MAX, ..bulk };
        let after = match &verdict {
            Ok(grant) => {
                self.take_spare(&case, grant);
                return (rank.id(), verdict);
            }
            Err(Obstacle::Short(_, Shortage::Memory)) if bulk.memory > Size::ZERO => last_as_wide,
            Err(
                Obstacle::Short(_, Shortage::Memory) | Obstacle::Reserved(_) | Obstacle::Behind(_) | Obstacle::Closed,
            ) => {
                self.refused += 1;
                bulk
            }
            Err(_) => Bulk { cpus: Cpus::MAX, ..last_as_wide },
        };
        self.stage = Stage::BySize(Some(after));
        (rank.id(), verdict)
    }

    fn take_spare(&mut self, case: &Case, grant: &Grant) {
        for kept in &mut self.kept {
            if kept.room.as_ref().is_some_and(|room| room.node == grant.node && !case.is_gone_in_time(kept, room)) {
                let demand = super::room::Demand { cpus: grant.cpus, ..case.demand(grant.node) };
                kept.room.iter_mut().for_each(|room| room.give_spare(demand));
            }
        }
    }

    /// Keeps room for a task that was refused, if it has a claim to that.
    fn keep(&mut self, policy: &Policy, case: &Case, rank: Rank, obstacle: Obstacle, starved: Option<Time>) {
        let (id, now) = (rank.id(), self.now);
        let node = if let Obstacle::Short(node, _) = obstacle { Some(node) } else { None };
        let reserve = || node.map(|node| Reservation::new(case.demand(node), node, &policy.running, now));
        if starved.is_some() {
            self.kept.push(Kept { id, room: reserve(), starved, by_caps: true });
        } else if rank.lane != Lane::Late
            && self.kept.iter().filter(|kept| kept.starved.is_none()).count() < RESERVATIONS
            && let Some(room) = reserve()
        {
            if rank.lane == Lane::Deferrable {
                if room.at + (room.at - now) + policy.settings.urgent_within < rank.place.deadline {
                    return;
                }
                self.pressed.push(id);
            }
            self.kept.push(Kept { id, room: Some(room), starved, by_caps: rank.lane == Lane::Open });
        }
    }
}
