//! A scheduler with a disk, a runner and a clock that tests control.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::disk::Disk;
use crate::{
    model::*,
    scheduler::{Accepted, Action, RunnerState, Scheduler, Ticket},
};

pub struct World {
    pub scheduler: Scheduler,
    pub disk: Disk,
    pub now: Now,
    pub runner: Runner,
    pub notices: Vec<Notice>,
    settings: Arc<Settings>,
    submitted: Option<Result<Accepted, Refusal>>,
    awaiting_operation: Option<Result<u64, Refusal>>,
}

#[derive(Default)]
pub struct Runner {
    pub incarnation: Incarnation,
    pub running: BTreeMap<Id, Process>,
    /// Results that came while the scheduler was away.
    pub finished: Vec<(AttemptId, WallTime, End)>,
    pub ever_started: BTreeSet<AttemptId>,
    pub succeeded: BTreeSet<Id>,
}

pub struct Process {
    pub attempt: Attempt,
    pub throttle: Option<Throttle>,
    pub cancelled: bool,
}

pub fn span(text: &str) -> Duration {
    text.parse().unwrap()
}

pub fn alice() -> Caller {
    Caller { owner: "alice".into(), admin: false }
}

/// A task, or a job if it has `tasks`. Tasks need no command.
pub fn submission(owner: &Owner, written: Value) -> Submission {
    let defaults = TaskSpec { command: Some(Command::Shell("true".into())), ..TaskSpec::default() };
    if written.get("tasks").is_none() {
        let task: TaskSpec = serde_json::from_value(written).unwrap();
        return Submission::task(owner.clone(), task.over(&defaults), false).unwrap();
    }
    let job: JobSpec = serde_json::from_value(written).unwrap();
    Submission::job(owner.clone(), JobSpec { defaults: job.defaults.clone().over(&defaults), ..job }, false).unwrap()
}

impl World {
    pub fn new(settings: &str) -> Self {
        let settings = Arc::new(Settings::parse("test", settings.as_bytes()).unwrap());
        let mut world = Self {
            scheduler: Scheduler::new(settings.clone()),
            disk: Disk::default(),
            now: Now { wall: "2027-03-01T00:00:00Z".parse().unwrap(), steady: SteadyTime(1 << 40) },
            runner: Runner { incarnation: Incarnation(1), ..Runner::default() },
            notices: Vec::new(),
            settings,
            submitted: None,
            awaiting_operation: None,
        };
        world.restart();
        world
    }

    pub fn capacity(&self) -> Capacity {
        self.settings.capacity(Usage { cpus: Cpus::ONE, memory: Size::GIB })
    }

    pub fn reconfigure(&mut self, settings: &str) {
        self.settings = Arc::new(Settings::parse("test", settings.as_bytes()).unwrap());
        self.scheduler.configure(self.settings.clone());
        self.scheduler.set_capacity(Node::local(), self.capacity());
        self.settle();
    }

    /// Loses everything that is not on the disk.
    pub fn recover(&mut self) {
        self.scheduler = Scheduler::new(self.settings.clone());
        for record in self.disk.records() {
            self.scheduler.restore(record, self.now);
        }
        self.scheduler.restored(self.now);
    }

    pub fn connect(&mut self) {
        self.greet();
        self.settle();
    }

    /// Connects the runner, and takes no turn.
    pub fn greet(&mut self) {
        let runner = RunnerState {
            incarnation: self.runner.incarnation,
            clean: Vec::new(),
            running: self.runner.running.values().map(|process| process.attempt.id).collect(),
            finished: std::mem::take(&mut self.runner.finished),
        };
        self.scheduler.connect(Node::local(), self.capacity(), runner, self.now);
    }

    pub fn restart(&mut self) {
        self.recover();
        self.connect();
    }

    pub fn kill_runner(&mut self) {
        self.runner.incarnation.0 += 1;
        self.runner.running.clear();
        self.runner.finished.clear();
        self.scheduler.disconnect(&Node::local());
    }

    /// One turn of the loop, whose changes are committed. Returns its actions.
    pub fn commit(&mut self) -> Vec<Action> {
        self.scheduler.background_step(self.now);
        self.scheduler.pass(self.now);
        let output = self.scheduler.take_output();
        output.changes.into_iter().for_each(|change| self.disk.apply(change));
        output.actions
    }

    pub fn turn(&mut self) {
        for action in self.commit() {
            let running = &mut self.runner.running;
            match action {
                Action::Submitted(_, answer) => self.submitted = Some(answer),
                Action::Applied(_, answer) => self.awaiting_operation = Some(answer),
                Action::Start(attempt) => self.launch(*attempt),
                Action::Throttle(_, id, throttle) => running.get_mut(&id.task).unwrap().throttle = throttle,
                Action::Cancel(_, id) => running.get_mut(&id.task).unwrap().cancelled = true,
                Action::Notify(notice) => self.notices.push(*notice),
                Action::RemoveLogs(_) | Action::SweepLogs(..) | Action::Ended(_) | Action::Count(_) => {}
            }
        }
    }

    pub fn launch(&mut self, attempt: Attempt) {
        assert!(self.runner.ever_started.insert(attempt.id), "attempt {} started twice", attempt.id);
        let twin = self.runner.running.insert(attempt.id.task, Process { attempt, throttle: None, cancelled: false });
        assert!(twin.is_none(), "two attempts of one task are running");
    }

    /// Turns until nothing more is due now.
    pub fn settle(&mut self) {
        for _ in 0..1_000 {
            self.turn();
            if !self.scheduler.has_background_work(self.now)
                && self.next_wake().is_none_or(|wake| wake > self.now.steady)
            {
                return;
            }
        }
        panic!("the scheduler never comes to rest");
    }

    fn next_wake(&self) -> Option<SteadyTime> {
        self.scheduler.next_wake(self.now)
    }

    /// Lets time go by, waking the scheduler only when it asks.
    pub fn wait(&mut self, time: Duration) {
        let until = self.now.steady + time;
        while let Some(wake) = self.next_wake().filter(|wake| *wake <= until) {
            self.now = self.now + (wake - self.now.steady);
            self.settle();
        }
        self.now = self.now + (until - self.now.steady);
    }

    pub fn offer(&mut self, submission: Submission) -> Result<Accepted, Refusal> {
        self.scheduler.submit(Ticket(0), submission, self.now);
        self.settle();
        self.submitted.take().expect("every submission is answered")
    }

    pub fn add(&mut self, written: Value) -> u64 {
        self.offer(submission(&alice().owner, written)).unwrap().id.0
    }

    pub fn operate_as(&mut self, caller: &Caller, operation: Operation, id: u64) -> Result<u64, Refusal> {
        let selection = Selection { ids: vec![Id(id)], ..Selection::default() };
        self.scheduler.operate(Ticket(0), caller, operation, &selection, self.now);
        self.settle();
        self.awaiting_operation.take().expect("every order is answered")
    }

    pub fn operate(&mut self, operation: Operation, id: u64) -> u64 {
        self.operate_as(&alice(), operation, id).unwrap()
    }

    pub fn edit(&mut self, id: u64, changes: Value) -> Result<(), Refusal> {
        let task = self.disk.tasks.get(&Id(id)).ok_or(Refusal::no_such(Id(id)))?.0.clone();
        let TaskHeader { owner, submitted, periodic, .. } = task.header.clone();
        let states_after = changes.get("after").is_some();
        let spec = serde_json::from_value::<TaskSpec>(changes).unwrap().over(&task.spec());
        let fields = Submission::task(owner, spec, periodic)?;
        let result = self.scheduler.edit(Id(id), submitted, &fields, states_after, self.now);
        self.settle();
        result
    }

    /// Ends a process without telling the scheduler.
    pub fn exit(&mut self, id: u64, outcome: Outcome) -> (AttemptId, WallTime, End) {
        let Process { attempt, cancelled, .. } = self.runner.running.remove(&Id(id)).expect("it is running");
        let outcome = if cancelled { Outcome::Cancelled } else { outcome };
        self.runner.succeeded.extend((outcome == Outcome::Success).then_some(Id(id)));
        let end = End { ran: self.now.wall - attempt.started_at, ..End::bare(self.now.wall, outcome) };
        (attempt.id, attempt.started_at, end)
    }

    pub fn finish(&mut self, id: u64, outcome: Outcome) {
        let (attempt, started_at, end) = self.exit(id, outcome);
        self.scheduler.finished(attempt, started_at, end, self.now);
        self.settle();
    }

    pub fn progress(&self, id: u64) -> Progress {
        self.scheduler.queries(self.now).task(Id(id)).expect("it is kept").progress
    }

    pub fn state(&self, id: Id) -> Option<State> {
        self.scheduler.queries(self.now).task(id).map(|task| task.progress.state)
    }

    /// The ids that the store has a task depend on.
    pub fn after(&self, id: u64) -> Vec<u64> {
        self.disk.tasks[&Id(id)].0.header.after.iter().map(|edge| edge.task.0).collect()
    }

    /// The states of these tasks, with `-` for one that is not kept.
    pub fn states(&self, ids: impl IntoIterator<Item = u64>) -> String {
        let state = |id| self.state(Id(id)).map_or("-", State::name);
        Vec::from_iter(ids.into_iter().map(state)).join(" ")
    }

    /// What is left of a task's tolerance.
    pub fn tolerance(&self, id: u64) -> Duration {
        self.scheduler.queries(self.now).task(Id(id)).unwrap().start_by.unwrap() - self.now.wall
    }

    pub fn counts(&self) -> String {
        self.scheduler.queries(self.now).counts().to_string()
    }

    pub fn topics(&self) -> Vec<Topic> {
        self.notices.iter().map(|notice| notice.topic).collect()
    }
}
