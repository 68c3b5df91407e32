//! The real scheduler in virtual time, with a stand-in for the runners. Plans and simulations both run on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Accepted, Action, Metric, Queries, RunnerState, Scheduler, Ticket, policy::FRESH};
use crate::model::{
    Attempt, AttemptId, Capacity, Duration, End, Id, Load, NewTask, Node, Now, Outcome, Refusal, Requirements,
    Settings, State, SteadyTime, Submission, Usage, WallTime,
};

/// What became of one task.
#[derive(Clone, Debug)]
pub struct Trace {
    pub requirements: Arc<Requirements>,
    /// The spans in which it ran, from the start of the replay.
    pub runs: Vec<(Duration, Duration)>,
    /// What it held while it ran.
    pub usage: Usage,
    /// The tolerance that it used.
    pub delay: Duration,
    pub late: bool,
    pub paused: bool,
    pub state: State,
    runtime: Duration,
}

struct Process {
    attempt: Attempt,
    /// The time that it has left, while it is paused.
    left: Duration,
    ends: Option<SteadyTime>,
}

#[derive(Default)]
struct Machine {
    total: Usage,
    processes: BTreeMap<Id, Process>,
}

pub struct Replay {
    scheduler: Scheduler,
    now: Now,
    machines: BTreeMap<Node, Machine>,
    ends: BTreeSet<(SteadyTime, Id, Node)>,
    /// What other programs use on each node.
    outside: Usage,
    /// The nodes whose load has changed since it was sampled; None if load makes no peak.
    changed: Option<BTreeSet<Node>>,
    /// When all nodes were last sampled, and whether the scheduler has wanted samples ever since.
    sampled: (SteadyTime, bool),
    /// By ticket, until the scheduler has given their tasks ids.
    submitted: Vec<Vec<Trace>>,
    traces: BTreeMap<Id, Trace>,
    unfinished: usize,
    pub promotions: u64,
    pub passes: u64,
}

/// A refusal, with the number of the submission from 0.
pub type Refused = (usize, Refusal);

impl Replay {
    /// Steady time starts at zero.
    pub fn new(settings: Arc<Settings>, nodes: impl IntoIterator<Item = (Node, Capacity)>, start: WallTime) -> Self {
        let now = Now { wall: start, steady: SteadyTime(0) };
        let changed = (settings.peak.utilization < 1.0).then(BTreeSet::new);
        let mut scheduler = Scheduler::new(settings);
        scheduler.restored(now);
        let mut machines = BTreeMap::new();
        for (node, capacity) in nodes {
            let total = Usage { cpus: capacity.cpus, memory: capacity.memory };
            machines.insert(node.clone(), Machine { total, ..Machine::default() });
            scheduler.connect(node, capacity, RunnerState::default(), now);
        }
        Self {
            scheduler,
            now,
            machines,
            ends: BTreeSet::new(),
            outside: Usage::default(),
            changed,
            sampled: (SteadyTime::MIN, false),
            submitted: Vec::new(),
            traces: BTreeMap::new(),
            unfinished: 0,
            promotions: 0,
            passes: 0,
        }
    }

    /// The scheduler never sees `runtimes`, which has one for each task.
    pub fn submit(&mut self, submission: Submission, runtimes: &[Duration]) {
        let trace = |(new_task, runtime): (&NewTask, &Duration)| Trace {
            requirements: new_task.requirements.clone(),
            runs: Vec::new(),
            usage: Usage::default(),
            delay: Duration::ZERO,
            late: false,
            paused: false,
            state: State::Waiting,
            runtime: *runtime,
        };
        let ticket = Ticket(self.submitted.len() as u64);
        self.submitted.push(submission.tasks.iter().zip(runtimes).map(trace).collect());
        self.unfinished += runtimes.len();
        self.scheduler.submit(ticket, submission, self.now);
    }

    pub fn set_outside_load(&mut self, usage: Usage) {
        self.outside = usage;
        self.changed.iter_mut().for_each(|changed| changed.extend(self.machines.keys().cloned()));
    }

    /// Lets time go by. What happens at `time` itself is decided later, together with whatever is submitted then.
    pub fn run_until(&mut self, time: Duration) -> Result<(), Refused> {
        let until = SteadyTime(0) + time;
        while self.now.steady < until {
            let next = self.turn()?;
            self.jump(next.map_or(until, |next| next.min(until)));
        }
        Ok(())
    }

    /// Runs until every task has ended, or nothing more can happen.
    pub fn run_out(&mut self) -> Result<(), Refused> {
        while let Some(next) = self.turn()?.filter(|_| self.unfinished > 0) {
            self.jump(next);
        }
        Ok(())
    }

    /// In the order submitted.
    pub fn into_traces(self) -> Vec<Trace> {
        self.traces.into_values().collect()
    }

    pub fn queries(&self) -> Queries<'_> {
        self.scheduler.queries(self.now)
    }

    fn elapsed(&self) -> Duration {
        self.now.steady - SteadyTime(0)
    }

    fn jump(&mut self, to: SteadyTime) {
        self.now = self.now + (to - self.now.steady);
        while self.ends.first().is_some_and(|(time, ..)| *time <= to) {
            let (_, id, node) = self.ends.pop_first().expect("it was just seen");
            self.finish(id, &node);
        }
    }

    /// Returns the time of the next thing to happen.
    fn turn(&mut self) -> Result<Option<SteadyTime>, Refused> {
        while self.scheduler.has_background_work(self.now) {
            self.scheduler.background_step(self.now);
            self.act()?;
        }
        self.sample();
        self.scheduler.pass(self.now);
        self.passes += 1;
        self.act()?;
        // The pass may have queued the first deferrable task, which waits for a sample.
        let unsampled = self.changed.is_some() && !self.sampled.1 && self.queries().wants_load();
        self.sample();
        let wake = if unsampled { Some(self.now.steady) } else { self.scheduler.next_wake(self.now) };
        Ok(wake.into_iter().chain(self.ends.first().map(|(time, ..)| *time)).min())
    }

    fn act(&mut self) -> Result<(), Refused> {
        for action in self.scheduler.take_output().actions {
            match action {
                Action::Submitted(Ticket(ticket), answer) => {
                    let Accepted { id, size, created } = answer.map_err(|refusal| (ticket as usize, refusal))?;
                    let traces = std::mem::take(&mut self.submitted[ticket as usize]);
                    if created {
                        self.traces.extend((id.0 + u64::from(size.is_some())..).map(Id).zip(traces));
                    } else {
                        return Err((ticket as usize, Refusal::invalid("an earlier submission has the same key")));
                    }
                }
                Action::Start(attempt) => self.start(*attempt),
                Action::Throttle(node, attempt, Some(_)) => self.pause(attempt, &node),
                Action::Throttle(node, attempt, None) => self.resume(attempt, &node),
                Action::Ended(id) => self.conclude(id),
                Action::Count(Metric::Promoted) => self.promotions += 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn processes(&mut self, node: &Node) -> &mut BTreeMap<Id, Process> {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(node.clone()));
        &mut self.machines.get_mut(node).expect("tasks run on known nodes").processes
    }

    fn trace(&mut self, id: Id) -> &mut Trace {
        self.traces.get_mut(&id).expect("a task is accepted before it starts")
    }

    fn start(&mut self, attempt: Attempt) {
        let (id, node) = (attempt.id, attempt.placement.node.clone());
        let trace = self.trace(id.task);
        trace.usage = Usage { cpus: attempt.placement.cpus, memory: attempt.placement.memory };
        let left = trace.runtime.min(trace.requirements.cap.unwrap_or(Duration::MAX));
        self.processes(&node).insert(id.task, Process { attempt, left, ends: None });
        self.resume(id, &node);
    }

    fn resume(&mut self, attempt: AttemptId, node: &Node) {
        let (now, elapsed) = (self.now.steady, self.elapsed());
        let process = self.processes(node).get_mut(&attempt.task).expect("it has started");
        let (left, ends) = (process.left, *process.ends.insert(now + process.left));
        self.ends.insert((ends, attempt.task, node.clone()));
        self.trace(attempt.task).runs.push((elapsed, elapsed + left));
    }

    fn pause(&mut self, attempt: AttemptId, node: &Node) {
        let (now, elapsed) = (self.now.steady, self.elapsed());
        let process = self.processes(node).get_mut(&attempt.task).expect("it has started");
        let ends = process.ends.take().expect("it is running");
        process.left = ends - now;
        self.ends.remove(&(ends, attempt.task, node.clone()));
        let trace = self.trace(attempt.task);
        trace.paused = true;
        trace.runs.last_mut().expect("it is running").1 = elapsed;
    }

    fn finish(&mut self, id: Id, node: &Node) {
        let Process { attempt, .. } = self.processes(node).remove(&id).expect("it has started");
        let Trace { requirements, runtime, .. } = &self.traces[&id];
        let ran = requirements.cap.map_or(*runtime, |cap| cap.min(*runtime));
        let outcome = if ran < *runtime { Outcome::Cap } else { Outcome::Success };
        let (cpu, peak_memory) = (ran.scaled(attempt.placement.cpus.count()), attempt.placement.memory);
        let end = End { ran, cpu, peak_memory, ..End::bare(self.now.wall, outcome) };
        self.scheduler.finished(attempt.id, attempt.started_at, end, self.now);
    }

    fn conclude(&mut self, id: Id) {
        let Some(task) = self.queries().task(id) else { return };
        // A task that is blocked from the start ends before its submission is answered.
        if let Some(trace) = self.traces.get_mut(&id) {
            (trace.delay, trace.late, trace.state) = (task.progress.delay, task.progress.late, task.progress.state);
        }
        self.unfinished -= 1;
    }

    /// Runners sample every second. Here nothing changes between events, so a sample at each change says as much.
    fn sample(&mut self) {
        let wanted = self.queries().wants_load();
        let Some(changed) = &mut self.changed else { return };
        if wanted && !self.sampled.1 && self.sampled.0 + FRESH < self.now.steady {
            changed.extend(self.machines.keys().cloned());
            self.sampled.0 = self.now.steady;
        }
        self.sampled.1 = wanted;
        while let Some(node) = wanted.then(|| changed.pop_first()).flatten() {
            let Machine { total, processes } = &self.machines[&node];
            let mut load = Load { total: *total, used: self.outside, ..Load::default() };
            for Process { attempt, ends, .. } in processes.values() {
                let cpus = if ends.is_some() { attempt.placement.cpus } else { Default::default() };
                load.used.cpus += cpus;
                load.used.memory += attempt.placement.memory;
                load.attempts.push((attempt.id, Usage { cpus, memory: attempt.placement.memory }));
            }
            self.scheduler.observe(&node, &load, self.now);
        }
    }
}
