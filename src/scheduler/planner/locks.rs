//! Who holds each of an owner's locks, and who waits in line for it.
//!
//! All lines are in the same order, so tasks that want several locks never wait for each other in a circle.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{group::Head, rank::Urgency};
use crate::{
    model::Id,
    scheduler::capacity::{shares::AccountId, toggle},
};

/// Due tasks, then the others by priority. A task that waits at peak holds up nobody, whatever its priority.
type Place = (bool, Option<Reverse<i32>>, Head);

#[derive(Debug, Default)]
struct Lock {
    /// Several only after a restart, until the runner has said which of their attempts never started.
    holders: BTreeSet<Id>,
    line: BTreeSet<Place>,
}

#[derive(Debug, Default)]
pub struct Locks(BTreeMap<AccountId, BTreeMap<String, Lock>>);

impl Locks {
    fn update(&mut self, account: AccountId, names: &[String], change: impl Fn(&mut Lock)) {
        for name in names {
            let locks = self.0.entry(account).or_default();
            let lock = locks.entry(name.clone()).or_default();
            change(lock);
            if lock.holders.is_empty() && lock.line.is_empty() {
                locks.remove(name);
            }
        }
    }

    fn each<'a>(&'a self, account: AccountId, names: &'a [String]) -> impl Iterator<Item = (usize, &'a Lock)> {
        names.iter().enumerate().filter_map(move |(index, name)| Some((index, self.0.get(&account)?.get(name)?)))
    }

    pub fn set_holder(&mut self, account: AccountId, names: &[String], id: Id, holds: bool) {
        self.update(account, names, |lock| toggle(&mut lock.holders, id, holds));
    }

    pub fn set_waiting(&mut self, account: AccountId, names: &[String], head: Head, waits: bool) {
        let place = (head.urgency == Urgency::Deferrable, head.priority, head);
        self.update(account, names, |lock| toggle(&mut lock.line, place, waits));
    }

    /// The holders of these locks, each with the index of its lock.
    pub fn holders<'a>(&'a self, account: AccountId, names: &'a [String]) -> impl Iterator<Item = (usize, Id)> {
        self.each(account, names).filter_map(|(index, lock)| Some((index, *lock.holders.first()?)))
    }

    /// The first `depth` in line for each of these locks.
    pub fn waiting<'a>(&'a self, account: AccountId, names: &'a [String], depth: usize) -> impl Iterator<Item = Head> {
        self.each(account, names).flat_map(move |(_, lock)| lock.line.iter().take(depth).map(|(.., head)| *head))
    }
}
