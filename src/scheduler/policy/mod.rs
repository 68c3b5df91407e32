//! Which queued task starts next, where, and at whose expense. `docs/scheduling.md` states the rules.
//!
//! The policy knows only tasks that are queued, running or paused.

mod admission;
mod aging;
mod explanation;
mod forecast;
mod locks;
mod messages;
mod nodes;
mod order;
mod pass;
mod pausing;
mod peak;
mod queues;
mod reservation;
mod room;
mod running;
mod scarce;
mod shares;
mod starvation;
mod task;
#[cfg(test)]
mod tests;
mod turns;
mod verdict;
mod work;

use std::{collections::BTreeSet, ops::Range, sync::Arc};

pub use self::{messages::*, peak::FRESH};
use self::{
    nodes::Machine,
    order::{GroupId, Lane, Shape},
    pass::Pass,
    pausing::Pausing,
    peak::Calendar,
    queues::Queues,
    room::Held,
    running::Running,
    shares::{AccountId, owner_hash},
    task::{GUESS, Pause, Queued, Started, is_patient, is_urgent},
};
use super::estimates::{Estimates, Expectation};
use crate::model::{
    Capacity, Cause, Change, Cpus, Digest, Drained, Duration, End, HistoryKey, Id, Load, Node, Now, Owner, Placement,
    Queue, Reason, Requirements, RunStats, Settings, SteadyTime, Usage,
};

/// A backlog that has lasted this long, and will last as long again, is more than a burst.
const LASTING: Duration = Duration::seconds(15 * 60);

pub struct Policy {
    settings: Arc<Settings>,
    queues: Queues,
    running: Running,
    estimates: Estimates,
    calendar: Calendar,
    /// The groups that may no longer fit, since a budget changed.
    unchecked: Range<GroupId>,

    /// When nodes' peaks are due to end.
    settling: BTreeSet<(SteadyTime, usize)>,
    /// Since when deferrable tasks have been queued, and since when the urgent queue has not been empty.
    watched: SteadyTime,
    crowded: Option<SteadyTime>,
    /// When the work ahead of the deferrable tasks will begin to promote them.
    promotes: Option<SteadyTime>,
    /// When a pass last looked for tasks at risk.
    warned: SteadyTime,
    wake: Option<SteadyTime>,
}

impl Policy {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            queues: Queues::default(),
            running: Running::default(),
            estimates: Estimates::default(),
            calendar: Calendar::default(),
            unchecked: 0..0,

            settling: BTreeSet::new(),
            watched: SteadyTime::MIN,
            crowded: None,
            promotes: None,
            warned: SteadyTime::MIN,
            wake: None,
        }
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.queues.configure(&self.settings, &settings);
        let waiting = &self.queues.owners;
        self.running.shares.configure(&settings, |id, account| account.held.tasks > 0 || waiting.contains_key(&id));
        if settings.peak.utilization != self.settings.peak.utilization {
            self.running.nodes.all_mut().for_each(|machine| machine.gauge.forget_peak());
        }
        self.calendar = Calendar::default();
        self.unchecked = self.queues.group_ids();
        self.settings = settings;
    }

    /// Adds or updates a node. One that is not connected gets no starts, pauses or resumes, but counts for `fits`.
    pub fn set_node(&mut self, node: Node, capacity: Capacity, connected: bool) {
        let nodes = &mut self.running.nodes;
        let node = nodes.enter(&node);
        if !nodes[node].known || nodes[node].capacity != capacity {
            self.queues.widen(capacity.cpus);
            self.unchecked = self.queues.group_ids();
            nodes.set_capacity(node, Some(capacity));
        }
        nodes.update(node, |machine| (machine.connected, machine.silent) = (connected, machine.silent && !connected));
    }

    pub fn disconnect(&mut self, node: &Node) {
        if let Some(node) = self.running.nodes.find(node) {
            self.running.nodes.update(node, |machine| machine.connected = false);
        }
    }

    pub fn went_silent(&mut self, node: &Node) {
        if let Some(node) = self.running.nodes.find(node) {
            self.running.nodes[node].silent = true;
        }
    }

    /// Whether a node that the task does not avoid could take it.
    pub fn has_other_node(&self, Candidate { owner, requirements, .. }: &Candidate) -> bool {
        !self.running.nodes.avoided(owner, requirements).is_empty()
    }

    /// Its attempts have been finished first.
    pub fn remove_node(&mut self, node: &Node) {
        if let Some(node) = self.running.nodes.find(node) {
            self.running.nodes.set_capacity(node, None);
            self.unchecked = self.queues.group_ids();
        }
    }

    pub fn set_drained(&mut self, drained: Drained) {
        self.running.nodes.set_drained(drained);
    }

    pub fn observe(&mut self, node: &Node, load: &Load, now: Now) {
        let Some(node) = self.running.nodes.find(node) else { return };
        let mut other = load.used;
        for (attempt, usage) in &load.attempts {
            if self.running.is_patient(node, attempt.task, &self.settings) {
                other = Usage { cpus: other.cpus - usage.cpus, memory: other.memory - usage.memory };
            }
            if let Some(task) = self.running.get(attempt.task).filter(|task| task.requirements.memory.is_none()) {
                let memory = usage.memory.max(task.placement.memory);
                if memory != task.memory {
                    self.running.update(attempt.task, |task| task.memory = memory);
                }
            }
        }
        let machine = &mut self.running.nodes[node];
        machine.ended.clear();
        machine.gauge.ends().map(|ends| self.settling.remove(&(ends, node)));
        machine.gauge.sample(other, load.total, self.settings.peak.utilization, now.steady);
        self.settling.extend(machine.gauge.ends().map(|ends| (ends, node)));
    }

    /// Why the task could never start, as the rest of a sentence on it. Anything fits while no node is known.
    pub fn fits(&self, owner: &Owner, requirements: &Requirements) -> Result<(), String> {
        self.running.nodes.fits(requirements)?;
        match (requirements.cpus, self.settings.tier(owner).max_cpus) {
            (Some(cpus), Some(most)) if cpus != Cpus::ALL && cpus > most => {
                Err(format!("needs {cpus} CPUs, and the tier of {owner} has a `max_cpus` of {most}"))
            }
            _ => Ok(()),
        }
    }

    /// The budgets of all nodes together.
    pub fn cpus(&self) -> f64 {
        self.running.nodes.total.cpus
    }

    /// The queue that a task starts in, before any promotion.
    pub fn queue_for(&self, requirements: &Requirements, periodic: bool) -> Queue {
        match (periodic, is_patient(requirements, &self.settings)) {
            (true, _) => Queue::Periodic,
            (false, true) => Queue::Deferrable,
            (false, false) => Queue::Urgent,
        }
    }

    /// The caller has checked `fits`. A promotion that is due at once comes from the next `pass`.
    pub fn enqueue(&mut self, candidate: Candidate, now: Now) {
        let account = self.join(&candidate.owner);
        if !self.queues.owners.contains_key(&account) {
            self.running.shares.starts_waiting(account);
        }
        let expected =
            self.estimates.expect(self.running.shares[account].hash, &candidate.requirements, candidate.history_key);
        let mut shape = Shape::of(account, &candidate, expected.memory);
        let Candidate { id, job, requirements, history_key, path, since, delay, warned, pausable, .. } = candidate;
        let (job, estimate) = (
            job.unwrap_or(id),
            expected.run.or(expected.rough_run.filter(|_| requirements.cap.is_some())).unwrap_or_default(),
        );
        let task = Queued {
            requirements,
            history_key,
            job,
            path,
            since,
            origin: since - delay,
            estimate,
            group: 0,
            warned,
            pausable,
        };
        if !is_patient(&task.requirements, &self.settings) {
            shape.lane = aging::urgent_lane(&shape, &task, now.steady);
        } else if !self.wants_load() {
            self.watched = now.steady;
        }
        self.queues.insert(id, task, shape, &self.settings);
    }

    /// Takes out a queued task.
    pub fn withdraw(&mut self, id: Id) {
        if let Some((_, shape)) = self.queues.remove(id, &self.settings) {
            self.leave(shape.account);
        }
    }

    /// For a queued, running or paused task.
    pub fn inherit(&mut self, id: Id, inherited: Option<Duration>, now: Now) {
        self.running.update(id, |task| task.inherited = inherited);
        self.queues.reshape(id, &self.settings, |shape, task| {
            shape.inherited = inherited;
            if shape.lane != Lane::Deferrable {
                shape.lane = aging::urgent_lane(shape, task, now.steady);
            }
        });
    }

    /// After a restart: an attempt that is running, or paused since `candidate.since`. Its node may not be set yet.
    pub fn adopt(&mut self, candidate: Candidate, placement: Placement, started: SteadyTime, paused: bool) {
        let Candidate { id, owner, requirements, history_key, since, delay, inherited, late, pausable, .. } = candidate;
        let account = self.join(&owner);
        self.queues.locks.set_holder(account, &requirements.locks, id, true);
        let task = Started {
            account,
            estimate: self.expect(&owner, &requirements, history_key).rough_run,
            urgent: is_urgent(&requirements, &self.settings),
            pausable,
            requirements,
            history_key,
            inherited,
            node: self.running.nodes.enter(&placement.node),
            memory: placement.memory,
            placement,
            started,
            delay,
            rested: Duration::ZERO,
            pause: paused.then_some(Pause { since, by: None }),
            safe_until: SteadyTime::MIN,
            late,
        };
        self.running.insert(id, task);
    }

    /// Frees what a running or paused task held, and learns from `end`.
    pub fn finish(&mut self, id: Id, end: &End, now: Now) {
        /// More tasks than end between two samples, in case none come.
        const MOST_ENDED: usize = 20_000;
        let Some(task) = self.running.remove(id) else { return };
        let Running { nodes, shares, .. } = &mut self.running;
        self.queues.locks.set_holder(task.account, &task.requirements.locks, id, false);
        self.estimates.learn(shares[task.account].hash, task.history_key, end, now.steady);
        let mut held = Held::default();
        held.add(task.demand());
        shares.charge(task.account, nodes.total.dominant(&held), end.ran);
        if is_patient(&task.requirements, &self.settings) && nodes[task.node].ended.len() < MOST_ENDED {
            nodes[task.node].ended.insert(id);
        }
        self.leave(task.account);
    }

    /// Aging, then admission. Bounded work, whatever the backlog; if it stopped at a bound, `next_wake` is due at once.
    pub fn pass(&mut self, now: Now) -> Vec<Decision> {
        Pass::run(self, now)
    }

    pub fn next_wake(&self) -> Option<SteadyTime> {
        self.wake.into_iter().chain(self.queues.timers.peek().map(|(_, timer)| timer.0.0)).min()
    }

    /// Whether load samples matter now although nothing may be running: deferrable tasks are queued.
    pub fn wants_load(&self) -> bool {
        !self.queues.deferred.is_empty()
    }

    /// Admission's own verdict on a queued or paused task. `forecast` adds the expected start, which costs more.
    pub fn explain(&self, id: Id, forecast: bool, now: Now) -> Option<Reason> {
        explanation::of(self, id, forecast, now)
    }

    /// Expected start and end of the running tasks and of up to `most` queued ones.
    pub fn forecast(&self, most: usize, now: Now) -> Vec<(Id, SteadyTime, SteadyTime)> {
        let span = |(id, task): (Id, &Started)| (id, task.started, now.steady + task.remaining(now.steady));
        let mut spans: Vec<_> = self.running.all().map(span).collect();
        spans.sort_unstable();
        spans.extend(forecast::queued(self, now).take(most));
        spans
    }

    pub fn nodes(&self, now: Now) -> Vec<NodeStatus> {
        let mut calendar = Calendar::default();
        calendar.advance(&self.settings.peak.hours, now.wall);
        let status = |(node, machine): (&Node, &Machine)| NodeStatus {
            node: node.clone(),
            connected: machine.connected,
            capacity: machine.capacity.clone(),
            reserved: Usage { cpus: machine.held.cpus, memory: machine.held.memory },
            running: machine.held.tasks,
            resources_reserved: machine.held.units.clone(),
            // An idle node is not sampled, and its last peak is then no news.
            peak: calendar.cause().or_else(|| {
                let gauge = Some(&machine.gauge).filter(|gauge| gauge.is_fresh(now.steady))?;
                gauge.cause(self.settings.peak.utilization, now.steady)
            }),
        };
        self.running.nodes.known().map(status).collect()
    }

    pub fn backlog(&self, now: Now) -> Backlog {
        let cpus = self.running.nodes.total.cpus;
        let time = |work: f64| if cpus > 0.0 { Duration::from_seconds(work / cpus) } else { Duration::ZERO };
        let through = |lane| self.queues.workload.through(lane, self.typical());
        let lasted = self.crowded.is_some_and(|since| now.steady - since >= LASTING);
        let work = time(through(Lane::Deferrable) + self.running.work(now.steady));
        Backlog { work, overloaded: lasted && time(through(Lane::Open)) >= LASTING }
    }

    /// Stated or learned run time; None if neither its name nor its command has been seen.
    pub fn estimate(&self, owner: &Owner, requirements: &Requirements, history_key: HistoryKey) -> Option<Duration> {
        self.expect(owner, requirements, history_key).run
    }

    pub fn restore_stats(&mut self, digest: Digest, stats: RunStats) {
        self.estimates.restore(digest, stats);
    }

    /// The lessons that changed materially, or were forgotten, since the last call.
    pub fn take_stats(&mut self) -> Vec<Change> {
        self.estimates.take_changes()
    }

    fn expect(&self, owner: &Owner, requirements: &Requirements, history_key: HistoryKey) -> Expectation {
        let hash = self.running.shares.find(owner).map_or_else(|| owner_hash(owner), |account| account.hash);
        self.estimates.expect(hash, requirements, history_key)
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

    fn pausing(&self, now: SteadyTime) -> Pausing<'_> {
        Pausing { running: &self.running, locks: &self.queues.locks, settings: &self.settings, now }
    }

    fn typical(&self) -> Duration {
        self.estimates.typical().unwrap_or(GUESS)
    }

    /// When a deferrable task with this deadline is promoted at the latest.
    fn promotion(&self, deadline: SteadyTime) -> SteadyTime {
        deadline - self.settings.urgent_within
    }

    fn peak(&self, machine: &Machine, now: SteadyTime) -> Option<Cause> {
        self.calendar.cause().or_else(|| machine.gauge.cause(self.settings.peak.utilization, now))
    }

    fn defers_on(&self, node: usize, now: SteadyTime) -> bool {
        self.defers(&self.running.nodes[node], now)
    }

    fn defers(&self, Machine { gauge, .. }: &Machine, now: SteadyTime) -> bool {
        let by_load = self.settings.peak.utilization < 1.0;
        self.calendar.peak || (by_load && (gauge.is_peak(now) || gauge.is_measuring(self.watched, now)))
    }

    fn defers_everywhere(&self, now: SteadyTime) -> bool {
        self.calendar.peak || self.running.nodes.known().all(|(_, machine)| self.defers(machine, now))
    }
}
