//! The order between owners: whose first task admission looks at next.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Policy,
    order::{Lane, Rank},
    shares::AccountId,
    task::is_urgent,
};
use crate::model::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// Its owner already holds its share.
    pub over_share: bool,
    /// What its owner holds and has had, by its share, where that decides: among owners over their shares.
    over_by: [u64; 2],
    lane: Lane,
    /// The same, among tasks with no tolerance.
    open_by: [u64; 2],
    due: Time,
    pub rank: Rank,
    pub account: AccountId,
}

impl Turn {
    pub fn of(policy: &Policy, rank: Rank) -> Self {
        let (shares, total) = (&policy.running.shares, &policy.running.nodes.total);
        let shape = &policy.queues[rank.group].shape;
        let account = &shares[shape.account];
        let urgent = rank.lane == Lane::Pressing && is_urgent(shape.terms(), &policy.settings);
        let over_share =
            shares.is_filled_by(shape.account, if urgent { &account.urgent } else { &account.held }, total);
        // The bits of numbers that are not negative are in the same order as the numbers.
        let usage = |decides: bool| match decides {
            true => [total.dominant(&account.held) / account.share, account.service].map(f64::to_bits),
            false => [0; 2],
        };
        let (over_by, open_by) = (usage(over_share), usage(rank.lane == Lane::Open));
        Self { over_share, over_by, lane: rank.lane, open_by, due: rank.due, rank, account: shape.account }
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
