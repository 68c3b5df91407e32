//! The real scheduler in virtual time, with a stand-in for the runners. Plans and simulations both run on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Accepted, Action, Metric, Queries, RunnerState, Scheduler, Ticket, capacity::load::FRESH};
use crate::model::{
    Attempt, Capacity, Duration, End, Id, Load, NewTask, Node, Now, Outcome, Refusal, Requirements, Settings, State,
    SteadyTime, Submission, Throttle, Usage, WallTime,
};

/// What became of one task.
#[derive(Clone, Debug)]
pub struct Trace {
    pub requirements: Arc<Requirements>,
    pub runs: Vec<Run>,
    /// What it held while it ran.
    pub usage: Usage,
    /// The tolerance that it used.
    pub delay: Duration,
    pub late: bool,
    pub paused: bool,
    pub slowed: bool,
    pub state: State,
    /// What it has yet to do. A task that is preempted is taken to save its work.
    runtime: Duration,
}

/// A span in which a task ran at one speed, from the start of the replay. A trickle has none, and does no work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub start: Duration,
    pub end: Duration,
    pub speed: f64,
}

struct Process {
    attempt: Attempt,
    /// Its run time at full speed: in all, and what was left `since`.
    length: Duration,
    left: Duration,
    since: SteadyTime,
    speed: f64,
    ends: Option<SteadyTime>,
    is_stopped: bool,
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
    /// The nodes whose load has changed since it was sampled.
    changed: BTreeSet<Node>,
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
            changed: BTreeSet::new(),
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
            slowed: false,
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
        self.changed.extend(self.machines.keys().cloned());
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
        #[cfg(test)]
        assert!(self.passes < 200 * (self.traces.len() as u64 + 100), "the scheduler never comes to rest");
        self.act()?;
        // The pass may have queued the first deferrable task, which waits for a sample.
        let unsampled = !self.sampled.1 && self.queries().wants_load();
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
                Action::Throttle(node, attempt, throttle) => self.throttle(attempt.task, &node, throttle),
                Action::Cancel(node, attempt) => self.stop(attempt.task, &node),
                Action::Ended(id) => self.conclude(id),
                Action::Count(Metric::Promoted) => self.promotions += 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn processes(&mut self, node: &Node) -> &mut BTreeMap<Id, Process> {
        self.changed.insert(node.clone());
        &mut self.machines.get_mut(node).expect("tasks run on known nodes").processes
    }

    fn trace(&mut self, id: Id) -> &mut Trace {
        self.traces.get_mut(&id).expect("a task is accepted before it starts")
    }

    fn start(&mut self, attempt: Attempt) {
        let (id, node) = (attempt.id, attempt.placement.node.clone());
        let trace = self.trace(id.task);
        trace.usage = Usage { cpus: attempt.placement.cpus, memory: attempt.placement.memory };
        let (length, since) = (trace.runtime.min(trace.requirements.cap.unwrap_or(Duration::MAX)), self.now.steady);
        let process = Process { attempt, length, left: length, since, speed: 0.0, ends: None, is_stopped: false };
        self.processes(&node).insert(id.task, process);
        self.set_speed(id.task, &node, 1.0);
    }

    fn throttle(&mut self, id: Id, node: &Node, throttle: Option<Throttle>) {
        let trace = self.trace(id);
        let speed = throttle.map_or(1.0, |throttle| throttle.cpus.count() / trace.usage.cpus.count());
        (trace.slowed, trace.paused) = (trace.slowed || speed < 1.0, trace.paused || speed == 0.0);
        self.set_speed(id, node, speed);
    }

    fn stop(&mut self, id: Id, node: &Node) {
        self.set_speed(id, node, 0.0);
        self.processes(node).entry(id).and_modify(|process| process.is_stopped = true);
        self.ends.insert((self.now.steady, id, node.clone()));
    }

    /// Ends the task's present run, and begins another.
    fn set_speed(&mut self, id: Id, node: &Node, speed: f64) {
        let (now, end) = (self.now.steady, self.elapsed());
        let process = self.processes(node).get_mut(&id).expect("it has started");
        let run = Run { start: process.since - SteadyTime(0), end, speed: process.speed };
        process.left -= (now - process.since).scaled(process.speed);
        let ends = (speed > 0.0).then(|| now + process.left.scaled(1.0 / speed));
        (process.since, process.speed) = (now, speed);
        let (old, is_done) = (std::mem::replace(&mut process.ends, ends), process.length == Duration::ZERO);
        old.inspect(|old| _ = self.ends.remove(&(*old, id, node.clone())));
        self.ends.extend(ends.map(|ends| (ends, id, node.clone())));
        let runs = &mut self.trace(id).runs;
        match runs.last_mut() {
            Some(last) if (last.end, last.speed) == (run.start, run.speed) => last.end = end,
            _ => runs.extend((run.speed > 0.0 && (run.end > run.start || is_done)).then_some(run)),
        }
    }

    fn finish(&mut self, id: Id, node: &Node) {
        self.set_speed(id, node, 0.0);
        let Process { attempt, length, left, is_stopped, .. } =
            self.processes(node).remove(&id).expect("it has started");
        let (ran, trace) = (if is_stopped { length - left } else { length }, self.trace(id));
        let outcome = match ran < trace.runtime {
            _ if is_stopped => Outcome::Cancelled,
            true => Outcome::Cap,
            false => Outcome::Success,
        };
        trace.runtime -= if is_stopped { ran } else { Duration::ZERO };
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
        let changed = &mut self.changed;
        if wanted && !self.sampled.1 && self.sampled.0 + FRESH < self.now.steady {
            changed.extend(self.machines.keys().cloned());
            self.sampled.0 = self.now.steady;
        }
        self.sampled.1 = wanted;
        while let Some(node) = changed.pop_first() {
            let Machine { total, processes } = &self.machines[&node];
            let mut load = Load { total: *total, used: self.outside, ..Load::default() };
            for Process { attempt, speed, .. } in processes.values() {
                let cpus = attempt.placement.cpus.scaled(*speed);
                load.used.cpus += cpus;
                load.used.memory += attempt.placement.memory;
                load.attempts.push((attempt.id, Usage { cpus, memory: attempt.placement.memory }));
            }
            self.scheduler.observe(&node, &load, self.now);
        }
    }
}
