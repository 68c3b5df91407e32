//! Top-K admission: queued tasks are tried in order until K have been refused, and then by size.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    ops::Bound::{Excluded, Unbounded},
};

use super::{
    Decision, Planner,
    check::{AdmissionCheck, Grant, Obstacle, Rankings},
    constants::{MOST_PER_PASS, MOST_RESERVATIONS, TOP_K},
    grants::Ranked,
    group::{GroupId, Head},
    queues::SizeKey,
    rank::{Band, Rank, Urgency},
    reservation::Reservation,
    workload::{Resource, resources},
};
use crate::{
    model::{Cpus, Id, Size, SteadyTime},
    scheduler::capacity::{
        demand::{Demand, Shortage},
        shares::AccountId,
    },
};

/// The order between owners. Where ranks are equal, the owner who holds least and has had least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    band: Band,
    usage_over_share: [u64; 2],
    rank: Rank,
    usage: [u64; 2],
    head: Head,
    account: AccountId,
    /// For each urgency, the last of the owner's groups that has been skipped.
    passed: [Option<Head>; Urgency::COUNT],
}

/// The first tasks of the groups, merged from each owner's order.
pub struct Turns {
    next: BinaryHeap<Reverse<Box<Turn>>>,
    with_deferrable: bool,
    now: SteadyTime,
}

impl Turns {
    pub fn new(planner: &Planner, with_deferrable: bool, now: SteadyTime) -> Self {
        let mut turns = Self { next: BinaryHeap::new(), with_deferrable, now };
        planner.queues.owners.keys().for_each(|account| turns.join(planner, *account, [None; Urgency::COUNT]));
        turns
    }

    pub fn peek(&self) -> Option<Head> {
        self.next.peek().map(|turn| turn.0.head)
    }

    /// Moves past the task that `peek` gave. If that task was refused, the rest of its group is skipped too.
    pub fn advance(&mut self, planner: &Planner) {
        let Some(Reverse(turn)) = self.next.pop() else { return };
        let Turn { head, account, mut passed, .. } = *turn;
        if planner.queues.head(head.group) == Some(head) {
            passed[head.urgency as usize] = Some(head);
        }
        self.join(planner, account, passed);
    }

    fn join(&mut self, planner: &Planner, account: AccountId, passed: [Option<Head>; Urgency::COUNT]) {
        let Some(queue) = planner.queues.owners.get(&account) else { return };
        let firsts = queue.by_urgency.iter().zip(passed).filter(|(heads, _)| !heads.is_empty());
        let firsts =
            firsts.filter_map(|(heads, passed)| heads.range((passed.map_or(Unbounded, Excluded), Unbounded)).next());
        let firsts = firsts.filter(|head| self.with_deferrable || head.urgency != Urgency::Deferrable);
        let ranked = firsts.map(|head| (head.priority, AdmissionCheck::new(planner, head.id(), self.now).rank, *head));
        let Some((_, rank, head)) = ranked.min() else { return };
        let owner = &planner.running.shares[account];
        // The bits of numbers that are not negative are in the same order as the numbers.
        let usage = [planner.running.nodes.total.dominant(&owner.held) / owner.share, owner.service].map(f64::to_bits);
        let usage_over_share =
            if matches!(rank.band, Band::DueOverShare | Band::LateOverShare) { usage } else { [0; 2] };
        self.next.push(Reverse(Turn { band: rank.band, usage_over_share, rank, usage, head, account, passed }.into()));
    }
}

/// One round of admission.
struct Round<'a> {
    planner: &'a mut Planner,
    is_suspended: &'a dyn Fn(Id) -> bool,
    rankings: Rankings,
    /// How many tasks it has started or moved.
    moved: usize,
    now: SteadyTime,
}

impl Planner {
    /// Returns whether it stopped early, so that another pass is needed at once.
    pub(super) fn admit(&mut self, is_suspended: &dyn Fn(Id) -> bool, now: SteadyTime) -> bool {
        self.reservations.clear();
        if self.queues.by_size.is_empty() || self.running.nodes.drained.everywhere {
            return false;
        }
        self.running.shares.advance(self.queues.owners.keys().copied());
        let mut round = Round { planner: self, is_suspended, rankings: Rankings::default(), moved: 0, now };
        if round.in_order() {
            round.by_size();
        }
        round.moved >= MOST_PER_PASS
    }
}

impl Round<'_> {
    /// Returns whether it left tasks untried.
    fn in_order(&mut self) -> bool {
        let mut turns = Turns::new(self.planner, !self.planner.defers_everywhere(self.now), self.now);
        let mut refused = 0;
        while let Some(head) = turns.peek().filter(|_| self.moved < MOST_PER_PASS && refused < TOP_K) {
            if let Err(obstacle) = self.try_start(head.id()) {
                refused += 1;
                self.reserve(head.id(), obstacle);
            }
            turns.advance(self.planner);
        }
        turns.peek().is_some()
    }

    /// Finds a small task behind many large ones. Each refusal skips the groups that it rules out as well.
    fn by_size(&mut self) {
        let (mut after, mut refused) = (Unbounded, 0);
        while self.moved < MOST_PER_PASS && refused < TOP_K {
            let Some(&size) = self.planner.queues.by_size.range((after, Unbounded)).next() else { return };
            let head = self.planner.queues.head(size.group).expect("a group has tasks");
            let Err(obstacle) = self.try_start(head.id()) else { continue };
            let last_as_wide = SizeKey { memory: Size::MAX, group: GroupId::MAX, ..size };
            refused += 1;
            after = Excluded(match obstacle {
                Obstacle::Short(_, Shortage::Memory) | Obstacle::Headroom if size.memory > Size::ZERO => last_as_wide,
                Obstacle::Short(_, Shortage::Memory)
                | Obstacle::Headroom
                | Obstacle::Reserved(_)
                | Obstacle::Closed => size,
                _ => SizeKey { cpus: Cpus::MAX, ..last_as_wide },
            });
        }
    }

    fn try_start(&mut self, id: Id) -> Result<(), Obstacle> {
        let check = AdmissionCheck::new(self.planner, id, self.now);
        let grant = check.verdict(&self.planner.reservations, &mut self.rankings)?;
        self.moved += 1;
        if (self.is_suspended)(id) {
            self.planner.withdraw(id);
            self.planner.decisions.push(Decision::Suspended(id));
        } else if let Some(endangered) = endangered(&check, grant, &mut self.rankings) {
            // The order has changed, so the round starts again.
            self.planner.promote(endangered, self.now);
            self.moved = MOST_PER_PASS;
        } else {
            let mut reservations = self.planner.reservations.clone();
            for reservation in reservations.iter_mut().filter(|reservation| reservation.node == grant.node) {
                reservation.admit(&check, Demand { cpus: grant.cpus, ..check.demand(grant.node) });
            }
            self.planner.reservations = reservations;
            self.planner.start(id, grant, self.now);
            self.rankings.0.remove(&grant.node);
        }
        Ok(())
    }

    /// Keeps room for a task that was refused. If it is due, the tasks that hold what it needs are hurried or stopped.
    fn reserve(&mut self, id: Id, obstacle: Obstacle) {
        let Obstacle::Short(mut node, _) = obstacle else { return };
        if self.planner.reservations.len() == MOST_RESERVATIONS {
            return;
        }
        let check = AdmissionCheck::new(self.planner, id, self.now);
        if let Some((chosen, to_stop)) = check.preemption(&self.planner.reservations, &mut self.rankings) {
            node = chosen;
            for other in to_stop {
                self.planner.running.update(other, self.now, |task| task.is_preempted = true);
                self.planner.decisions.push(Decision::Preempt(other));
                self.planner.queues.note_preemption(id, self.now);
            }
        }
        let check = AdmissionCheck::new(self.planner, id, self.now);
        let reservation = Reservation::new(&check, node, &mut self.rankings);
        // A holder that can be stopped is not hurried: that would make it due, and safe from being stopped.
        let hurries = |holder: &&Ranked| check.group.urgency.is_due() && !check.may_stop(holder);
        let to_hurry = Vec::from_iter(reservation.holders.iter().filter(hurries).map(|holder| holder.id));
        let Planner { running, queues, reservations, .. } = &mut *self.planner;
        for holder in to_hurry {
            if !running[holder].awaited_by.is_some_and(|waiter| queues.is_due(waiter)) {
                running.update(holder, self.now, |task| task.awaited_by = Some(id));
                self.rankings.0.remove(&node);
            }
        }
        // A holder that waits for other tasks would never end if the room were kept from those.
        let waits = |holder: &Ranked| running[holder.id].lending.is_some() && !running[holder.id].is_preempted;
        if !reservation.holders.iter().any(waits) {
            reservations.push(reservation);
        }
    }
}

/// A queued task with slack that this start would make late, by holding its room past its latest start. Admission
/// promotes that task, so that it goes first.
fn endangered(check: &AdmissionCheck, grant: Grant, rankings: &mut Rankings) -> Option<Id> {
    let (planner, now) = (check.planner, check.now);
    if check.group.urgency.is_due() || check.task.requirements.restartable {
        return None;
    }
    // A task with no estimate is taken to run long, except at peak, when a needless promotion would add to the load.
    let is_peak = || planner.defers(&planner.running.nodes[grant.node], now);
    let outlasts = |deadline| check.longest_run().map_or_else(|| !is_peak(), |run| now + run > deadline);
    let demand = Demand { cpus: grant.cpus, ..check.demand(grant.node) };
    let kept = check.floor().keeps(grant.cpus);
    resources(check.group.account, &check.task.requirements, kept, grant.memory).find_map(|(resource, _)| {
        let &(deadline, group) = planner.queues.workloads.by_resource.get(&resource)?.groups.first()?;
        let id = planner.queues.head(group)?.id();
        (deadline < check.key.latest_start && outlasts(deadline)).then_some(())?;
        let other = AdmissionCheck::new(planner, id, now);
        let mut has_no_room =
            || other.nodes().eq([grant.node]) && !Reservation::new(&other, grant.node, rankings).allows(check, demand);
        (matches!(resource, Resource::Lock(..)) || has_no_room()).then_some(id)
    })
}
