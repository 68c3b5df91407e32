//! Who holds each of an owner's locks, and whose turn is next.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    order::{Heads, Place, Rank, Shape, toggle},
    shares::AccountId,
};
use crate::model::{Duration, Id};

/// Tasks that agree in tolerance and priority take a lock in the order submitted, whether late or not.
type Class = (Option<Duration>, i32);

#[derive(Debug, Default)]
struct Lock {
    /// Several only after a restart, until the runner has said which of their attempts never started.
    holders: BTreeSet<Id>,
    waiting: Heads,
    classes: BTreeMap<Class, BTreeSet<Place>>,
}

#[derive(Debug, Default)]
pub struct Locks(BTreeMap<AccountId, BTreeMap<String, Lock>>);

fn class(shape: &Shape) -> Class {
    (shape.tolerance(), shape.priority)
}

impl Locks {
    fn update(&mut self, account: AccountId, names: &[String], change: impl Fn(&mut Lock)) {
        for name in names {
            let locks = self.0.entry(account).or_default();
            let lock = locks.entry(name.clone()).or_default();
            change(lock);
            if lock.holders.is_empty() && lock.waiting.is_empty() {
                locks.remove(name);
            }
        }
    }

    fn get(&self, account: AccountId, name: &str) -> Option<&Lock> {
        self.0.get(&account)?.get(name)
    }

    pub fn set_holder(&mut self, account: AccountId, names: &[String], id: Id, holds: bool) {
        self.update(account, names, |lock| toggle(&mut lock.holders, id, holds));
    }

    /// `head` has become, or ceased to be, the first task of this shape.
    pub fn set_waiting(&mut self, shape: &Shape, head: Rank, present: bool) {
        self.update(shape.account, &shape.requirements().locks, |lock| {
            lock.waiting.set(head, present);
            let places = lock.classes.entry(class(shape)).or_default();
            toggle(places, head.place, present);
            if places.is_empty() {
                lock.classes.remove(&class(shape));
            }
        });
    }

    /// The index of a lock of this shape that is held, and its holder.
    pub fn held(&self, shape: &Shape) -> Option<(usize, Id)> {
        let holder = |(index, name): (usize, &String)| Some((index, *self.get(shape.account, name)?.holders.first()?));
        shape.requirements().locks.iter().enumerate().find_map(holder)
    }

    /// Another task whose turn it is to take one of the locks that `id` wants.
    pub fn ahead<'a>(
        &self,
        id: Id,
        shape: &Shape,
        with_deferrable: bool,
        shape_of: impl Fn(Rank) -> &'a Shape,
    ) -> Option<Id> {
        // Each lock's best rank, and the task of that class whose turn it is.
        let turns = shape.requirements().locks.iter().filter_map(|name| {
            let lock = self.get(shape.account, name)?;
            let best = lock.waiting.next(None, with_deferrable)?;
            Some((best, lock.classes.get(&class(shape_of(best)))?.first()?.id))
        });
        // A task takes the rank of those that wait behind it to all its locks, or they could wait for each other.
        let claim = turns.clone().filter(|(_, next)| *next == id).map(|(best, _)| best).min();
        let yields_to = |best: Rank| class(shape_of(best)) == class(shape) || claim.is_none_or(|claim| best < claim);
        turns.clone().find(|(best, next)| *next != id && yields_to(*best)).map(|(_, next)| next)
    }

    /// The shortest tolerance among the tasks that wait for these locks.
    pub fn shortest_wait(&self, account: AccountId, names: &[String]) -> Option<Duration> {
        let locks = names.iter().filter_map(|name| self.get(account, name));
        locks.filter_map(|lock| lock.classes.range((Some(Duration::ZERO), i32::MIN)..).next()?.0.0).min()
    }
}
