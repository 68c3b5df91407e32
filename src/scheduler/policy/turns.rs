//! The order between owners: whose first task admission looks at next.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Policy,
    order::{Lane, Rank},
    queues::Group,
    shares::AccountId,
    task::is_urgent,
};
use crate::model::SteadyTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// Its owner already holds its share.
    pub over_share: bool,
    /// What its owner holds and has had, by its share, where that decides: among owners over their shares.
    over_by: [u64; 2],
    lane: Lane,
    /// The same, among tasks with no tolerance.
    open_by: [u64; 2],
    due: SteadyTime,
    pub rank: Rank,
    pub account: AccountId,
}

/// Among similar deadlines, small work goes first: each is put back by this many times the time for which the task
/// would fill the machine.
const SMALL_FIRST: f64 = 8.0;

impl Turn {
    pub fn of(policy: &Policy, rank: Rank) -> Self {
        let (shares, total) = (&policy.running.shares, &policy.running.nodes.total);
        let Group { shape, places, width } = &policy.queues[rank.group];
        let (account, part) = (&shares[shape.account], width.count() / total.cpus.max(f64::MIN_POSITIVE));
        let urgent = rank.lane == Lane::Pressing && is_urgent(shape.requirements(), &policy.settings);
        let held = total.dominant(&account.held);
        let counted = if urgent { total.dominant(&account.urgent) } else { held };
        let over_share = shares.is_over(shape.account, counted, (places.len() > 1).then_some(part));
        // The bits of numbers that are not negative are in the same order as the numbers.
        let usage =
            |decides: bool| if decides { [held / account.share, account.service].map(f64::to_bits) } else { [0; 2] };
        let (over_by, open_by) = (usage(over_share), usage(rank.lane == Lane::Open));
        let due = rank.place.deadline + policy.queues[rank.id()].estimate.scaled(SMALL_FIRST * part);
        Self { over_share, over_by, lane: rank.lane, open_by, due, rank, account: shape.account }
    }
}

/// The first tasks of the groups, merged from each owner's order. A start changes only its own owner's next turn.
pub struct Turns {
    next: BinaryHeap<Reverse<Turn>>,
    /// The turn that was given last, whose owner has yet to rejoin.
    last: Option<Turn>,
    with_deferrable: bool,
}

impl Turns {
    pub fn new(policy: &Policy, with_deferrable: bool) -> Self {
        let firsts = policy.queues.owners.values().filter_map(|heads| heads.next(None, with_deferrable));
        Self { next: firsts.map(|rank| Reverse(Turn::of(policy, rank))).collect(), last: None, with_deferrable }
    }

    pub fn next(&mut self, policy: &Policy) -> Option<Turn> {
        let following =
            |last: Turn| policy.queues.owners.get(&last.account)?.next(Some(&last.rank), self.with_deferrable);
        self.next.extend(self.last.and_then(following).map(|rank| Reverse(Turn::of(policy, rank))));
        self.last = self.next.pop().map(|Reverse(turn)| turn);
        self.last
    }
}
