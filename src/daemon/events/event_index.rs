//! Whose each kept event is and how old, which decides the ones to remove. It does no I/O.

use std::collections::{BTreeMap, VecDeque};

use super::CHUNK;
use crate::model::{Caller, Duration, Owner, SteadyTime};

/// Past this many, the owner who has most loses their oldest.
const MOST_KEPT: usize = 100_000;

#[derive(Default)]
pub struct EventIndex {
    /// The number and the time of each event, the oldest first. No list is empty.
    owners: BTreeMap<Owner, VecDeque<(u64, SteadyTime)>>,
    count: usize,
}

impl EventIndex {
    pub fn add(&mut self, owner: Owner, number: u64, at: SteadyTime) {
        self.owners.entry(owner).or_default().push_back((number, at));
        self.count += 1;
    }

    /// The number after which the caller has `count` events up to `last`.
    pub fn start_of_latest(&self, caller: &Caller, last: u64, count: usize) -> u64 {
        let visible = self.owners.iter().filter(|(owner, _)| caller.acts_for(owner));
        let latest = visible.flat_map(|(_, events)| events.iter().rev().filter(|event| event.0 <= last).take(count));
        let mut numbers = Vec::from_iter(latest.map(|(number, _)| *number));
        numbers.sort_unstable();
        numbers.get(numbers.len().saturating_sub(count)).map_or(last, |first| first - 1)
    }

    /// When `take_expired` is next worth calling: a little late, so that events go in batches.
    pub fn next_due(&self, notified: u64, keep: Duration) -> Option<SteadyTime> {
        if self.count >= MOST_KEPT + CHUNK && self.surplus(notified).is_some() {
            return Some(SteadyTime::MIN);
        }
        self.oldest(notified).map(|(at, _)| at + keep + keep.clamp(Duration::SECOND, Duration::MINUTE))
    }

    /// Takes a chunk of the events up to `notified` that are too old or too many, and returns their numbers in order.
    pub fn take_expired(&mut self, notified: u64, keep: Duration, now: SteadyTime) -> Vec<u64> {
        let mut numbers = Vec::new();
        while numbers.len() < CHUNK {
            let too_old = self.oldest(notified).filter(|(at, _)| *at + keep <= now).map(|(_, owner)| owner);
            let Some(owner) = too_old.or_else(|| self.surplus(notified)).cloned() else { break };
            let events = self.owners.get_mut(&owner).expect("the owner was just found");
            numbers.extend(events.pop_front().map(|(number, _)| number));
            self.count -= 1;
            if events.is_empty() {
                self.owners.remove(&owner);
            }
        }
        numbers.sort_unstable();
        numbers
    }

    fn oldest(&self, notified: u64) -> Option<(SteadyTime, &Owner)> {
        let removable = self.owners.iter().filter(|(_, events)| events[0].0 <= notified);
        removable.map(|(owner, events)| (events[0].1, owner)).min()
    }

    /// The owner who has most, if there are too many. Nobody else pays while that owner's wait to be delivered.
    fn surplus(&self, notified: u64) -> Option<&Owner> {
        let (owner, events) = self.owners.iter().max_by_key(|(_, events)| events.len())?;
        (self.count > MOST_KEPT && events[0].0 <= notified).then_some(owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: u64 = u64::MAX;

    fn index(runs: &[(&str, usize)]) -> EventIndex {
        let mut index = EventIndex::default();
        let owners = runs.iter().flat_map(|(owner, count)| std::iter::repeat_n(Owner::from(*owner), *count));
        owners.zip(1..).for_each(|(owner, number)| index.add(owner, number, SteadyTime(0) + Duration::seconds(number)));
        index
    }

    #[test]
    fn a_flood_costs_only_its_owner_events() {
        let mut index = index(&[("bob", 2), ("ann", 1), ("bob", 1), ("ann", MOST_KEPT + CHUNK - 4)]);
        assert_eq!(
            (
                index.take_expired(2, Duration::MAX, SteadyTime(0)),
                index.next_due(2, Duration::MAX) > Some(SteadyTime(0))
            ),
            (vec![], true)
        );
        assert_eq!(index.next_due(ALL, Duration::MAX), Some(SteadyTime::MIN));
        assert_eq!(index.take_expired(ALL, Duration::MAX, SteadyTime(0))[..3], [3, 5, 6]);
        assert_eq!((index.count, index.owners[&Owner::from("bob")].len()), (MOST_KEPT, 3));
    }

    #[test]
    fn old_events_go_once_they_have_been_delivered() {
        let (mut index, now) =
            (index(&[("bob", 2), ("ann", 2), ("bob", 2)]), SteadyTime(0) + Duration::MINUTE + Duration::seconds(5));
        assert_eq!(index.take_expired(3, Duration::MINUTE, now), [1, 2, 3]);
        assert_eq!(index.next_due(3, Duration::MINUTE), None);
        assert_eq!(index.take_expired(ALL, Duration::MINUTE, now), [4, 5]);
    }

    #[test]
    fn the_latest_events_are_counted_among_the_callers_own() {
        let index = index(&[("bob", 2), ("ann", 5), ("bob", 1), ("ann", 1)]);
        let start = |admin, last, count| index.start_of_latest(&Caller { owner: "bob".into(), admin }, last, count);
        assert_eq!([start(false, 9, 2), start(false, 7, 1), start(false, 9, 50), start(false, 9, 0)], [1, 1, 0, 9]);
        assert_eq!(start(true, 9, 3), 6);
    }
}
