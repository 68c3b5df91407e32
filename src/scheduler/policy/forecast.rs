//! When tasks are expected to start: the queue's order laid over the CPUs of all nodes, by estimates.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    ops::Bound::{Excluded, Unbounded},
};

use super::{
    Policy,
    order::{Lane, Rank},
    room::Total,
    shares::AccountId,
};
use crate::model::{Cpus, Duration, Id, Now, Requirements, Size, SteadyTime};

/// Queued tasks in the order in which they would start if all fitted.
pub struct InOrder<'a> {
    policy: &'a Policy,
    /// Tasks with no tolerance go by how many of its owner's are before them, for each unit of its share.
    next: BinaryHeap<Reverse<(Lane, u64, SteadyTime, Rank)>>,
    /// For each owner that has had a turn: how many, and the tasks that could be its next.
    owners: BTreeMap<AccountId, (u32, BinaryHeap<Reverse<Rank>>)>,
    with_deferrable: bool,
}

impl<'a> InOrder<'a> {
    pub fn new(policy: &'a Policy, with_deferrable: bool) -> Self {
        let firsts = policy.queues.owners.values().filter_map(|heads| heads.next(None, with_deferrable));
        let next = firsts.map(|rank| Reverse((rank.lane, 0, rank.place.deadline, rank))).collect();
        Self { policy, next, owners: BTreeMap::new(), with_deferrable }
    }
}

impl Iterator for InOrder<'_> {
    type Item = Rank;

    fn next(&mut self) -> Option<Rank> {
        let (queues, Reverse((.., rank))) = (&self.policy.queues, self.next.pop()?);
        let group = &queues[rank.group];
        let (turns, candidates) = self.owners.entry(group.shape.account).or_default();
        let in_group = group.places.range((Excluded(rank.place), Unbounded)).next();
        candidates.extend(in_group.map(|place| Reverse(Rank::of(&group.shape, rank.group, *place))));
        if group.places.first() == Some(&rank.place) {
            candidates.extend(queues.owners[&group.shape.account].next(Some(&rank), self.with_deferrable).map(Reverse));
        }
        *turns += 1;
        if let Some(Reverse(next)) = candidates.pop() {
            let had = f64::from(*turns) / self.policy.running.shares[group.shape.account].share;
            self.next.push(Reverse((
                next.lane,
                if next.lane == Lane::Open { had.to_bits() } else { 0 },
                next.place.deadline,
                next,
            )));
        }
        Some(rank)
    }
}

/// What tasks that are under way, or forecast, will hold until when.
#[derive(Default)]
struct Timeline<'a> {
    cpus: f64,
    memory: f64,
    ends: BinaryHeap<Reverse<(SteadyTime, Cpus, Size)>>,
    locks: BTreeMap<(AccountId, &'a str), SteadyTime>,
    /// For each named resource, when each unit that is in use comes free.
    units: BTreeMap<&'a str, BinaryHeap<Reverse<SteadyTime>>>,
}

/// The expected starts and ends of queued tasks, in order. It knows nothing of backfill or of tasks yet to come.
pub fn queued(policy: &Policy, now: Now) -> impl Iterator<Item = (Id, SteadyTime, SteadyTime)> {
    let (queues, nodes) = (&policy.queues, &policy.running.nodes);
    let mut line = Timeline { cpus: nodes.total.cpus, memory: nodes.total.memory, ..Timeline::default() };
    for (_, task) in policy.running.all() {
        line.hold(
            task.account,
            &task.requirements,
            task.placement.cpus,
            task.memory,
            now.steady + task.remaining(now.steady),
        );
    }
    let deferred = policy.defers_everywhere(now.steady);
    let lifts = policy.calendar.change(now).filter(|_| policy.calendar.peak).unwrap_or(SteadyTime::MAX);
    let mut clock = now.steady;
    InOrder::new(policy, true).map(move |rank| {
        let (task, group) = (&queues[rank.id()], &queues[rank.group]);
        let memory = task.requirements.memory.unwrap_or_default();
        while (line.cpus < group.width.count() - 1e-6 || line.memory < memory.0 as f64)
            && let Some(Reverse((end, cpus, memory))) = line.ends.pop()
        {
            clock = clock.max(end);
            line.cpus += cpus.count();
            line.memory += memory.0 as f64;
        }
        let mut start = clock.max(line.available(group.shape.account, &task.requirements, &nodes.total));
        if deferred && rank.lane == Lane::Deferrable {
            start = start.max(lifts.min(policy.promotion(rank.place.deadline)));
        }
        let expected = policy.estimates.expect(
            policy.running.shares[group.shape.account].hash,
            &task.requirements,
            task.history_key,
        );
        let end = start + expected.rough_run.unwrap_or(policy.typical());
        line.hold(group.shape.account, &task.requirements, group.width, memory, end);
        (rank.id(), start, end)
    })
}

impl<'a> Timeline<'a> {
    fn hold(&mut self, account: AccountId, requirements: &'a Requirements, cpus: Cpus, memory: Size, end: SteadyTime) {
        self.cpus -= cpus.count();
        self.memory -= memory.0 as f64;
        self.ends.push(Reverse((end, cpus, memory)));
        self.locks.extend(requirements.locks.iter().map(|name| ((account, name.as_str()), end)));
        for (name, amount) in &requirements.needs {
            self.units.entry(name).or_default().extend((0..*amount.min(&MOST_UNITS)).map(|_| Reverse(end)));
        }
    }

    /// When its locks and named resources are free.
    fn available(&mut self, account: AccountId, requirements: &'a Requirements, total: &Total) -> SteadyTime {
        let mut time =
            requirements.locks.iter().filter_map(|name| self.locks.get(&(account, name.as_str()))).max().copied();
        for (name, amount) in &requirements.needs {
            let used = self.units.entry(name).or_default();
            let over = (used.len() as f64 + f64::from(*amount) - total.units_of(name)).max(0.0);
            time = time.max((0..over as usize).map_while(|_| used.pop()).map(|Reverse(end)| end).max());
        }
        time.unwrap_or(SteadyTime::MIN)
    }
}

/// More units of one resource than this are not followed one by one.
const MOST_UNITS: u32 = 64;
/// How far down the queue a single task's start is forecast task by task.
const DEPTH: usize = 128;

/// When one queued task is expected to start. Deep in a backlog, that follows from the sums of work.
pub fn start_of(policy: &Policy, id: Id, now: Now) -> Option<SteadyTime> {
    let mut reached = now.steady;
    for (other, start, _) in queued(policy, now).take(DEPTH) {
        if other == id {
            return Some(start);
        }
        reached = start;
    }
    let group = &policy.queues[policy.queues.get(id)?.group];
    let (first, last) = (group.places.first()?.id.0, group.places.last()?.id.0);
    // Ids rise with submission, so they tell roughly how far along its group the task is.
    let along = (id.0.abs_diff(first) as f64 / last.abs_diff(first).max(1) as f64).min(1.0);
    let (workload, typical) = (&policy.queues.workload, policy.typical());
    let own = workload.lane(group.shape.lane).seconds(typical);
    let ahead = workload.through(group.shape.lane, typical) - own * (1.0 - along);
    Some(reached.max(now.steady + Duration::from_seconds(ahead / policy.running.nodes.total.cpus)))
}
