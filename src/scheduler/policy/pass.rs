//! One pass: aging, then admission, carrying out what each decides.

use super::{
    Decision, Policy,
    admission::Round,
    aging::{Aging, Outlook},
    forecast,
    order::{GroupId, Lane},
    pausing,
    peak::SAMPLE_WAIT,
    reservation::Reservation,
    task::{Started, expiry, is_urgent},
    verdict::{Case, Grant},
};
use crate::model::{Cpus, Duration, Id, Now, Placement, SteadyTime};

/// How many tasks one pass starts, and how many groups or tasks it checks against changed budgets.
const MOST: usize = 256;
/// How often, and how far down the queue, it looks for tasks that will be late.
const RISK_EVERY: Duration = Duration::SECOND;
const RISK_DEPTH: usize = 64;
/// For how many deferrable groups it looks at the work that waits for their memory, resources and locks.
const SCARCE_DEPTH: usize = 8;

pub struct Pass<'a> {
    policy: &'a mut Policy,
    decisions: Vec<Decision>,
    wake: Option<SteadyTime>,
    now: Now,
}

impl Pass<'_> {
    pub fn run(policy: &mut Policy, now: Now) -> Vec<Decision> {
        policy.calendar.advance(&policy.settings.peak.hours, now.wall);
        let mut pass = Pass { policy, decisions: Vec::new(), wake: None, now };
        pass.drop_unfit();
        pass.aging().fire_timers();
        pass.relieve();
        pass.resume(false);
        pass.admit();
        pass.resume(true);
        // Starts have made room in the urgent queue, and changed the work ahead.
        if pass.relieve() {
            pass.wake_at(Some(now.steady));
        }
        pass.warn();
        pass.finish()
    }

    fn wake_at(&mut self, time: Option<SteadyTime>) {
        self.wake = self.wake.into_iter().chain(time).min();
    }

    fn aging(&mut self) -> Aging<'_> {
        let Policy { queues, settings, .. } = self.policy;
        Aging { queues, settings, decisions: &mut self.decisions, now: self.now.steady }
    }

    fn drop_unfit(&mut self) {
        for _ in 0..MOST {
            let Some(group) = self.policy.unchecked.clone().next() else { return };
            let policy = &mut *self.policy;
            let unfit = policy.queues.head(group).and_then(|head| {
                let owner = policy.running.shares.owner(policy.queues[group].shape.account);
                Some((head.id(), policy.fits(owner, &policy.queues[head.id()].requirements).err()?))
            });
            match unfit {
                Some((id, why)) => {
                    policy.withdraw(id);
                    self.decisions.push(Decision::Unfit(id, why));
                }
                None => policy.unchecked.start += 1,
            }
        }
        self.wake_at(Some(self.now.steady));
    }

    /// Whether it promoted anything.
    fn relieve(&mut self) -> bool {
        let (policy, before) = (&*self.policy, self.decisions.len());
        let cpus = policy.running.nodes.total.cpus;
        let promotes = match policy.queues.deferred.is_empty() || cpus <= 0.0 {
            true => None,
            false => {
                let outlook =
                    Outlook { cpus, running: policy.running.work(self.now.steady), typical: policy.typical() };
                self.aging().relieve(outlook)
            }
        };
        self.policy.promotes = [promotes, self.press_for_room(), self.press_for_scarce()].into_iter().flatten().min();
        self.decisions.len() > before
    }

    /// Admission promotes a deferrable task for which room is slow to come, but at peak it sees none, and
    /// otherwise only after the tasks with no tolerance. This does the same for the earliest deadline, and says when to
    /// look again.
    fn press_for_room(&mut self) -> Option<SteadyTime> {
        let (policy, now) = (&*self.policy, self.now.steady);
        let is_unseen = || policy.queues.workload.lane(Lane::Open).tasks > 0 || policy.defers_everywhere(now);
        let &(deadline, group) = policy.queues.deferred.first().filter(|_| is_unseen())?;
        let id = policy.queues.head(group)?.id();
        let case = Case::new(policy, id, false, now);
        let node = case.nodes().next()?;
        let room = Reservation::new(case.demand(node), node, false, &policy.running, now);
        let due = room.promotion(deadline, &policy.settings, now);
        let is_short =
            room.at > now && policy.queues.workload.lane(Lane::Pressing).cpus() < policy.running.nodes.total.cpus;
        if is_short && due <= now {
            self.aging().advance(id);
        }
        Some(due).filter(|due| is_short && *due > now)
    }

    /// Promotes a task if the work that waits for the same memory, resource or lock would make one late, and says when
    /// to look again.
    fn press_for_scarce(&mut self) -> Option<SteadyTime> {
        let (policy, now) = (&*self.policy, self.now.steady);
        let Policy { queues, running, settings, .. } = policy;
        let due = |&(_, group): &(SteadyTime, GroupId)| {
            let latest = queues.scarce.latest_start(&queues[group].shape, &running.nodes.total, policy.typical())?;
            Some(((latest - settings.urgent_within).max(now), queues.head(group)?.id()))
        };
        let (due, id) = queues.deferred.iter().take(SCARCE_DEPTH).filter_map(due).min_by_key(|(due, _)| *due)?;
        if due <= now {
            self.aging().advance(id);
        }
        Some(due)
    }

    fn resume(&mut self, any: bool) -> bool {
        let (now, before) = (self.now.steady, self.decisions.len());
        while let Some(id) = self.policy.pausing(now).newly_late() {
            self.policy.running.update(id, |task| task.late = true);
            self.decisions.push(Decision::Late(id));
        }
        while let Some(id) = self.policy.pausing(now).next_to_resume(any) {
            self.decisions.push(pausing::resume(&mut self.policy.running, id, &self.policy.settings, now));
        }
        self.decisions.len() > before
    }

    /// Whether a round could start anything, by a test that costs far less than one.
    fn has_room(&self) -> bool {
        let Policy { queues, running, .. } = &*self.policy;
        let (Some(narrowest), Some(node)) = (queues.narrowest(), running.nodes.roomiest()) else { return false };
        let urgent = queues.workload.lane(Lane::Pressing).tasks + queues.workload.lane(Lane::Late).tasks;
        !running.nodes.drained.everywhere && (narrowest <= node.free() || (running.pausable > 0 && urgent > 0))
    }

    fn admit(&mut self) {
        let mut starts = 0;
        // While tasks are paused only urgent ones start; the others have their round once those have resumed.
        while self.has_room() {
            let Policy { queues, running, .. } = &mut *self.policy;
            running.shares.advance(queues.owners.keys().copied());
            let mut round = Round::new(self.policy, self.now.steady);
            while let Some((_, verdict)) = round.next(self.policy) {
                let Ok(grant) = verdict else { continue };
                self.start(grant);
                starts += 1;
                if starts == MOST {
                    return self.wake_at(Some(self.now.steady));
                } else if !self.has_room() {
                    break;
                }
            }
            self.wake_at(round.repeat.then_some(self.now.steady));
            for id in round.pressed {
                self.aging().advance(id);
            }
            if !self.resume(true) {
                return;
            }
        }
    }

    fn start(&mut self, Grant { id, node, cpus, expected, victims }: Grant) {
        let (policy, now) = (&mut *self.policy, self.now.steady);
        self.decisions.extend(victims.into_iter().map(|victim| pausing::pause(&mut policy.running, victim, id, now)));
        let memory = Case::new(policy, id, false, now).demand(node).memory;
        let (task, shape) = policy.queues.remove(id, &policy.settings).expect("a granted task is queued");
        let late = shape.within.is_some_and(|within| shape.told || now >= expiry(task.origin + within));
        self.decisions.extend((late && !shape.told).then_some(Decision::Late(id)));
        let nodes = &policy.running.nodes;
        let items = nodes[node].free_items(&task.requirements.needs);
        let placement = Placement { node: nodes.name(node).clone(), cpus, memory, items };
        self.decisions.push(Decision::Start(id, placement.clone()));
        if cpus > Cpus::ZERO
            || !task.requirements.needs.is_empty()
            || !task.requirements.locks.is_empty()
            || task.requirements.memory.is_some()
        {
            policy.queues.starvation.overtake(task.since, now);
        }
        policy.queues.locks.set_holder(shape.account, &task.requirements.locks, id, true);
        let started = Started {
            account: shape.account,
            urgent: is_urgent(&task.requirements, &policy.settings),
            pausable: task.pausable,
            requirements: task.requirements,
            history_key: task.history_key,
            inherited: shape.inherited,
            node,
            placement,
            memory,
            started: now,
            estimate: expected.rough_run,
            delay: now - task.origin,
            rested: Duration::ZERO,
            pause: None,
            safe_until: SteadyTime::MIN,
            late,
        };
        policy.running.insert(id, started);
    }

    /// Tells of pressing tasks whose expected start is past their tolerance.
    fn warn(&mut self) {
        let (policy, now) = (&mut *self.policy, self.now);
        if policy.queues.workload.lane(Lane::Pressing).tasks == 0 || now.steady < policy.warned + RISK_EVERY {
            return;
        }
        policy.warned = now.steady;
        // A forecast from guesses alone would cry wolf.
        if policy.running.all().any(|(_, task)| task.estimate.is_none()) {
            return;
        }
        let queues = &policy.queues;
        let pressing = forecast::queued(policy, now).take(RISK_DEPTH);
        let pressing = pressing.take_while(|(id, ..)| queues[queues[*id].group].shape.lane == Lane::Pressing);
        let misses = |(id, start, _): &(Id, SteadyTime, SteadyTime)| {
            queues[*id].requirements.within.is_some_and(|within| *start >= expiry(queues[*id].origin + within))
        };
        let at_risk: Vec<_> = pressing.filter(misses).map(|(id, ..)| id).collect();
        self.decisions.extend(at_risk.into_iter().filter(|id| policy.queues.warn(*id)).map(Decision::AtRisk));
    }

    fn finish(mut self) -> Vec<Decision> {
        let (policy, now) = (&*self.policy, self.now);
        let mut wakes = vec![policy.promotes, policy.pausing(now.steady).next_wake()];
        if policy.wants_load() {
            let settles = policy.settling.range((now.steady + Duration(1), 0)..).next().map(|(time, _)| *time);
            let measured = Some(policy.watched + SAMPLE_WAIT).filter(|time| *time > now.steady);
            wakes.extend([policy.calendar.change(now), settles, measured]);
        }
        self.wake_at(wakes.into_iter().flatten().min());
        let waiting = [Lane::Pressing, Lane::Late, Lane::Open]
            .iter()
            .any(|lane| self.policy.queues.workload.lane(*lane).tasks > 0);
        self.policy.crowded = waiting.then(|| self.policy.crowded.unwrap_or(now.steady));
        self.policy.wake = self.wake;
        self.decisions
    }
}
