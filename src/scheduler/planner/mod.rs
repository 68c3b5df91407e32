//! Which queued task starts next, where, and at whose expense. `docs/scheduling.md` states the rules.
//!
//! A pass has three steps, and all go by the one order in `rank`:
//!
//! 1. `aging` promotes the tasks in the `queues` that have become due.
//! 2. `admission` starts the top K that `check` lets in, and makes a `reservation` for those that do not fit yet.
//!    For a due task, `preemption` may stop restartable ones.
//! 3. `grants` divides each node's CPUs among its tasks, and so slows those that rank last.
//!
//! The planner knows only tasks that are queued or started. It changes no task itself, but returns `Decision`s.

mod admission;
mod aging;
mod allocations;
mod check;
mod constants;
mod explain;
mod forecast;
mod grants;
mod group;
mod locks;
mod messages;
mod nodes;
mod preemption;
mod queues;
mod rank;
mod reservation;
mod samples;
mod started;
#[cfg(test)]
mod tests;
mod workload;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use priority_queue::PriorityQueue;
use rustc_hash::FxBuildHasher;

use self::{
    allocations::Allocations,
    check::Grant,
    constants::OVERLOAD,
    group::{Constraints, GroupId, GroupKey, Queued},
    queues::Queues,
    rank::{Urgency, is_deferrable, is_urgent, late_after},
    reservation::Reservation,
    started::{Clock, Floor, Started},
    workload::{Resource, resources},
};
pub use self::{
    constants::UNKNOWN_RUN_TIME,
    forecast::{Expected, Forecast},
    messages::*,
};
use super::{
    capacity::{
        demand::Held,
        load::Calendar,
        shares::{AccountId, owner_hash},
    },
    estimates::{Estimates, Expectation},
};
use crate::model::{
    Cpus, Duration, End, HistoryKey, Id, Now, Owner, Placement, Queue, Requirements, Settings, Size, SteadyTime,
};

pub struct Planner {
    settings: Arc<Settings>,
    queues: Queues,
    running: Allocations,
    pub estimates: Estimates,
    /// A forecast has no history, and is told here what to expect of each queued task.
    assumed: BTreeMap<Id, Expectation>,
    /// What has been decided since the last pass returned.
    decisions: Vec<Decision>,
    /// The reservations that the last pass made, the strongest first.
    reservations: Vec<Reservation>,

    /// When the work ahead promotes a task, for each resource.
    promotions: PriorityQueue<Resource, Reverse<SteadyTime>, FxBuildHasher>,
    /// When a slowed task's claim changes, for each node.
    regrants: PriorityQueue<usize, Reverse<SteadyTime>, FxBuildHasher>,
    /// When a peak may begin or end. It is due at once if admission stopped at its bound.
    wake: Option<SteadyTime>,

    calendar: Calendar,
    /// When nodes' peaks are due to end.
    settling: BTreeSet<(SteadyTime, usize)>,
    /// Since when deferrable tasks have been queued, so that load is sampled.
    watched: SteadyTime,
    /// Since when the urgent queue has not been empty.
    backlogged: Option<SteadyTime>,
    /// When an urgent task last asked for memory.
    urgent_wanted_memory: SteadyTime,
    /// The task that is next to be starved, and for how long later tasks have run ahead of it.
    overtaken: Option<(Id, Duration)>,
    risk_checked: SteadyTime,
    /// The groups that may no longer fit, since a budget changed.
    unchecked: Range<GroupId>,
}

impl Planner {
    pub fn new(settings: Arc<Settings>) -> Self {
        let mut queues = Queues::default();
        queues.configure(settings.clone(), Cpus::ZERO);
        Self {
            settings,
            queues,
            running: Allocations::default(),
            estimates: Estimates::default(),
            assumed: BTreeMap::new(),
            decisions: Vec::new(),
            reservations: Vec::new(),
            promotions: PriorityQueue::default(),
            regrants: PriorityQueue::default(),
            wake: None,
            calendar: Calendar::default(),
            settling: BTreeSet::new(),
            watched: SteadyTime::MIN,
            backlogged: None,
            urgent_wanted_memory: SteadyTime::MIN,
            overtaken: None,
            risk_checked: SteadyTime::MIN,
            unchecked: 0..0,
        }
    }

    /// Bounded work, whatever the backlog. If it stopped at a bound, `next_wake` is due at once.
    pub fn pass(&mut self, is_suspended: &dyn Fn(Id) -> bool, now: Now) -> Vec<Decision> {
        self.calendar.advance(&self.settings.peak.hours, now.wall);
        self.drop_unfit();
        self.age(now.steady);
        let is_unfinished = self.admit(is_suspended, now.steady);
        self.grant(now.steady);

        let has_backlog = self.queues.counts[..Urgency::Deferrable as usize].iter().any(|count| *count > 0);
        self.backlogged = has_backlog.then(|| self.backlogged.unwrap_or(now.steady));
        self.wake = if is_unfinished { Some(now.steady) } else { self.next_peak_change(now) };
        std::mem::take(&mut self.decisions)
    }

    pub fn next_wake(&self, now: SteadyTime) -> Option<SteadyTime> {
        let is_behind =
            !(self.unchecked.is_empty() && self.queues.workloads.changed.is_empty() && self.decisions.is_empty());
        let timer = self.queues.timers.peek().map(|(_, timer)| timer.0.0);
        let (promotion, regrant) =
            (self.promotions.peek().map(|(_, at)| at.0), self.regrants.peek().map(|(_, at)| at.0));
        [is_behind.then_some(now), self.wake, timer, promotion, regrant].into_iter().flatten().min()
    }

    /// The queue that a task starts in, before any promotion.
    pub fn queue_for(&self, requirements: &Requirements, periodic: bool) -> Queue {
        match (periodic, is_deferrable(requirements, &self.settings)) {
            (true, _) => Queue::Periodic,
            (false, true) => Queue::Deferrable,
            (false, false) => Queue::Urgent,
        }
    }

    /// The caller has checked `fits`. A promotion that is due at once comes from the next `pass`.
    pub fn enqueue(&mut self, candidate: Candidate, now: Now) {
        let Candidate {
            id,
            job,
            owner,
            requirements,
            history_key,
            path,
            since,
            delay,
            inherited,
            late,
            warned,
            periodic,
        } = candidate;
        let account = self.join(&owner);
        if !self.queues.owners.contains_key(&account) {
            self.running.shares.starts_waiting(account);
        }
        let Requirements { within, priority, cpus, memory, .. } = *requirements;
        let mut key = GroupKey {
            account,
            urgency: Urgency::Deferrable,
            within,
            inherited,
            priority,
            cpus,
            memory,
            floor: Floor::of(&requirements, periodic),
            constraints: Constraints(requirements.clone()),
            magnitudes: [0; 2],
            told: if within.is_some() { late } else { warned },
        };
        let (offset, path) = (job.map_or(0, |job| (id.0 - job.0) as u32), path.as_seconds() as f32);
        let (origin, estimate) = (since - delay, Duration::ZERO);
        let task = Queued {
            requirements,
            history_key,
            offset,
            path,
            since,
            origin,
            estimate,
            group: 0,
            warned,
            preempted_at: SteadyTime::MAX,
        };
        if !is_deferrable(&task.requirements, &self.settings) {
            key.urgency = aging::urgency_at(&key, &task, &self.settings, now.steady);
        } else if !self.wants_load() {
            self.watched = now.steady;
        }
        if is_urgent(&task.requirements, &self.settings) && memory.is_some_and(|memory| memory > Size::ZERO) {
            self.urgent_wanted_memory = now.steady;
        }
        self.insert(id, task, key);
    }

    fn insert(&mut self, id: Id, mut task: Queued, mut key: GroupKey) {
        let expected = self.expect_queued(id, key.account, &task);
        key.estimate(&mut task, expected);
        // The holders of its locks become due with it.
        let holders = self.queues.locks.holders(key.account, &task.requirements.locks);
        let nodes = Vec::from_iter(holders.map(|(_, holder)| self.running[holder].node));
        self.running.changed.extend(nodes);
        self.queues.insert(id, task, key);
    }

    /// Takes out a queued task.
    pub fn withdraw(&mut self, id: Id) {
        if let Some((_, key)) = self.queues.remove(id) {
            self.leave(key.account);
        }
    }

    /// Sets the tolerance that a queued or started task has from the tasks that wait for it.
    pub fn inherit(&mut self, id: Id, inherited: Option<Duration>, now: Now) {
        self.running.update(id, now.steady, |task| task.inherited = inherited);
        self.requeue(id, now.steady, |key| key.inherited = inherited);
    }

    /// A started task that is blocked in duly itself wants only the CPUs that it is seen to use.
    pub fn set_lending(&mut self, id: Id, is_lending: bool, now: Now) {
        self.running.update(id, now.steady, |task| task.lending = is_lending.then(|| task.lending.unwrap_or_default()));
    }

    /// The first in line for each of a queued task's locks.
    pub fn first_in_line(&self, id: Id) -> Vec<Id> {
        let Some(task) = self.queues.get(id) else { return Vec::new() };
        let account = self.queues.group_of(id).key.account;
        self.queues.locks.waiting(account, &task.requirements.locks, 1).map(|head| head.id()).collect()
    }

    /// A started task's slack.
    pub fn tolerance_left(&self, id: Id, now: Now) -> Option<Duration> {
        let task = self.running.get(id)?;
        Some(task.tolerance()? - task.clock_at(now.steady).delay)
    }

    fn start(&mut self, id: Id, Grant { node, cpus, memory, estimate }: Grant, now: SteadyTime) {
        let (task, key) = self.queues.remove(id).expect("an admitted task is queued");
        let (nodes, delay) = (&self.running.nodes, now - task.origin);
        let items = nodes[node].free_items(&task.requirements.needs);
        let placement = Placement { node: nodes.name(node).clone(), cpus, memory, items };
        let late = key.within.is_some_and(|within| key.told || delay >= late_after(within));
        self.decisions.extend((late && !key.told).then_some(Decision::Late(id)));
        self.decisions.push(Decision::Start(id, placement.clone()));
        let started = Started::new(
            key.account,
            task.requirements,
            task.history_key,
            key.floor,
            node,
            placement,
            Clock::new(delay, now),
        );
        let GroupKey { inherited, urgency: admitted_as, .. } = key;
        self.hold(id, Started { inherited, admitted_as, queued_at: task.since, estimate, late, ..started });
    }

    /// After a restart: an attempt that is under way, and has run at full speed meanwhile. Its node may not be set yet.
    pub fn adopt(&mut self, candidate: Candidate, placement: Placement, started_at: SteadyTime) {
        let Candidate { id, owner, requirements, history_key, delay, inherited, late, periodic, .. } = candidate;
        let (account, node) = (self.join(&owner), self.running.nodes.enter(&placement.node));
        let (estimate, floor) =
            (self.expect(&owner, &requirements, history_key).rough_run, Floor::of(&requirements, periodic));
        let started =
            Started::new(account, requirements, history_key, floor, node, placement, Clock::new(delay, started_at));
        self.hold(id, Started { inherited, estimate, late, ..started });
    }

    fn hold(&mut self, id: Id, task: Started) {
        self.queues.set_lock_holder(task.account, &task.requirements.locks, id, true);
        self.running.insert(id, task);
    }

    /// Frees what a started task held, and learns from `end`.
    pub fn finish(&mut self, id: Id, end: &End, now: Now) {
        /// More tasks than end between two samples, in case none come.
        const MOST_ENDED: usize = 20_000;
        let Some(task) = self.release(id, now.steady) else { return };
        self.estimates.learn(self.running.shares[task.account].hash, task.history_key, end, now.steady);
        self.count_overtaking(&task, end.ran, now.steady);
        let ended = &mut self.running.nodes[task.node].ended;
        if is_deferrable(&task.requirements, &self.settings) && ended.len() < MOST_ENDED {
            ended.insert(id);
        }
    }

    fn release(&mut self, id: Id, now: SteadyTime) -> Option<Started> {
        let task = self.running.remove(id)?;
        self.queues.set_lock_holder(task.account, &task.requirements.locks, id, false);
        for (resource, _) in resources(task.account, &task.requirements, task.placement.cpus, task.memory) {
            self.queues.workloads.touch(resource);
        }
        let mut held = Held::default();
        held.add(task.demand());
        let part = self.running.nodes.total.dominant(&held);
        self.running.shares.charge(task.account, part, task.clock_at(now).worked);
        self.leave(task.account);
        Some(task)
    }

    pub fn backlog(&self, now: Now) -> Backlog {
        let (cpus, typical) = (self.cpus(), self.typical());
        let time = |work: f64| if cpus > 0.0 { Duration::from_seconds(work / cpus) } else { Duration::ZERO };
        let queued = self.queues.workloads.by_resource.get(&Resource::Cpus);
        let running =
            self.sum_over_running(|task| task.placement.cpus.count() * task.remaining(now.steady).as_seconds());
        let urgent = queued.map_or(0.0, |queued| queued.due.seconds(typical) + queued.undated.seconds(typical));
        let has_lasted = self.backlogged.is_some_and(|since| now.steady - since >= OVERLOAD);
        let work = time(running + queued.map_or(0.0, |queued| queued.seconds(typical)));
        Backlog { work, overloaded: has_lasted && time(urgent) >= OVERLOAD }
    }

    pub fn expect(&self, owner: &Owner, requirements: &Requirements, history_key: HistoryKey) -> Expectation {
        let hash = self.running.shares.find(owner).map_or_else(|| owner_hash(owner), |account| account.hash);
        self.estimates.expect(hash, requirements, history_key)
    }

    fn expect_queued(&self, id: Id, account: AccountId, task: &Queued) -> Expectation {
        let learned = || self.estimates.expect(self.running.shares[account].hash, &task.requirements, task.history_key);
        self.assumed.get(&id).copied().unwrap_or_else(learned)
    }

    fn typical(&self) -> Duration {
        self.estimates.typical().unwrap_or(UNKNOWN_RUN_TIME)
    }

    fn is_active(&self, account: AccountId) -> bool {
        self.running.shares[account].held.tasks > 0 || self.queues.owners.contains_key(&account)
    }

    /// The owner is about to gain a task.
    fn join(&mut self, owner: &Owner) -> AccountId {
        let account = self.running.shares.open(owner, &self.settings);
        if !self.is_active(account) {
            self.running.shares.set_active(account, true);
        }
        account
    }

    /// The owner has lost a task.
    fn leave(&mut self, account: AccountId) {
        if !self.is_active(account) {
            self.running.shares.set_active(account, false);
        }
    }
}
