//! Random events, restarts included, with the invariants checked after each. A failure names its seed.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{oracle::Oracle, world::*};
use crate::{
    model::*,
    scheduler::{Storage, Ticket},
};

const SETTINGS: &str = "cpus = 4\nmemory = '4G'\nkeep = '3h'\nresources.gpu = ['0', '1']\npeak.hours = ['01:00-03:00']";

#[test]
fn the_invariants_hold_whatever_happens() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let world = World::new(&format!("{SETTINGS}\n{}", pick(&mut rng, &["", "max_pause = '10m'"])));
        let mut chaos = Chaos { world, rng, oracle: Oracle::default() };
        for _ in 0..150 {
            let before = chaos.world.runner.ever_started.clone();
            chaos.oracle.begin_event(&chaos.world);
            chaos.happen();
            chaos.oracle.check(&chaos.world);
            check(&chaos.world, &before);
        }
        finish_everything(&mut chaos);
    }
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn random_task(rng: &mut Rng) -> Value {
    let mut task = json!({"cpus": pick(rng, &[0.0, 0.5, 1.0, 1.0, 2.0, 4.0])});
    let fields = [
        ("within", json!(pick(rng, &["0s", "1m", "30m", "4h"]))),
        ("within", json!("2h")),
        ("memory", json!(pick(rng, &["1G", "3G"]))),
        ("at", json!("20m")),
        ("priority", json!(rng.i32(-1..2))),
        ("locks", json!(pick(rng, &["a", "b"]))),
        ("needs", json!({"gpu": rng.u32(1..3)})),
        ("pausable", json!(rng.bool())),
        ("restartable", json!(true)),
        ("retries", json!(rng.u32(1..3))),
    ];
    for (field, value) in fields {
        if rng.u8(..4) == 0 {
            task[field] = value;
        }
    }
    task
}

struct Chaos {
    world: World,
    rng: Rng,
    oracle: Oracle,
}

impl Chaos {
    fn happen(&mut self) {
        let Self { world, rng, .. } = self;
        let known = rng.choice(Vec::from_iter(world.disk.tasks.values())).map(|(task, ..)| task.header.clone());
        let running = rng.choice(Vec::from_iter(unpaused(world)));
        let outcome = pick(rng, &[Outcome::Success, Outcome::Success, Outcome::Exit]);
        match (rng.u8(..30), known, running) {
            (0..=3, ..) => {
                let task = self.random_dependent();
                self.submit(submission(&alice().owner, task));
                self.world.settle();
            }
            (4, ..) => {
                let job = self.random_job();
                self.submit(submission(&alice().owner, job));
                self.interrupt();
            }
            (5..=6, ..) => self.replace(),
            (7..=12, Some(known), _) => {
                let ids = vec![known.job.filter(|_| rng.u8(..3) == 0).unwrap_or(known.id)];
                let operation = if rng.bool() {
                    pick(rng, &[Operation::Remove, Operation::Retry])
                } else {
                    pick(rng, &Operation::ALL)
                };
                let selection = Selection { ids, ..Selection::default() };
                world.scheduler.operate(
                    Ticket(0),
                    &Caller { admin: true, ..alice() },
                    operation,
                    &selection,
                    world.now,
                );
                world.turn();
                self.interrupt();
            }
            (13..=15, Some(known), _) => self.edit(known.id),
            (16..=20, _, Some(id)) => world.finish(id, outcome),
            (21, _, Some(id)) => {
                let result = world.exit(id, outcome);
                world.runner.finished.push(result);
                world.restart();
            }
            (22, ..) => {
                let before = snapshot(world);
                world.recover();
                assert_eq!(snapshot(world), before, "recovery changed something");
                world.connect();
            }
            (23, ..) if rng.bool() => {
                world.kill_runner();
                world.connect();
            }
            (23, ..) => {
                // Committed, and then the daemon dies before it has sent anything.
                let task = submission(&alice().owner, random_task(rng));
                self.oracle.accept(Id(last_id(world).0 + 1), &task);
                world.scheduler.submit(Ticket(0), task, world.now);
                world.commit();
                world.restart();
            }
            (24..=25, ..) => world.wait(span(pick(rng, &["1s", "4m", "50m"]))),
            (26, ..) => self.sample(Vec::new()),
            (27, _, Some(id)) => self.crowd(Id(id)),
            _ => {
                let task = submission(&pick(rng, &["alice", "bob"]).into(), random_task(rng));
                self.submit(task);
                self.world.settle();
            }
        }
    }

    /// The runner reports some outside load, and what throttling has cost.
    fn sample(&mut self, crowded: Vec<AttemptId>) {
        let Self { world, rng, .. } = self;
        let throttled = world.runner.running.values().filter(|process| process.throttle.is_some());
        let denied = throttled.map(|process| (process.attempt.id, span(pick(rng, &["0s", "1m", "2h"])))).collect();
        let total = Usage { cpus: world.capacity().cpus, memory: world.capacity().memory };
        let used = Usage { cpus: Cpus(pick(rng, &[0, 0, 1_000, 3_000])), memory: Size::ZERO };
        world.scheduler.observe(&Node::local(), &Load { total, used, denied, crowded, ..Load::default() }, world.now);
        world.settle();
    }

    /// The runner pauses a task for want of memory, and another task comes before it lets that go on.
    fn crowd(&mut self, id: Id) {
        let is_pausable = self.world.disk.tasks[&id].0.header.requirements.pausable != Some(false);
        self.sample(Vec::from_iter(is_pausable.then_some(self.world.runner.running[&id].attempt.id)));
        let task = submission(&alice().owner, random_task(&mut self.rng));
        self.submit(task);
        self.sample(Vec::new());
    }

    /// Lets work that takes several turns go on for some of them, and then perhaps fills the disk or kills the
    /// daemon, even twice.
    fn interrupt(&mut self) {
        for _ in 0..self.rng.u8(..3) {
            (0..self.rng.u8(..8)).for_each(|_| self.world.turn());
            if self.rng.u8(..3) == 0 {
                self.fill_disk();
            } else {
                self.world.recover();
                self.world.greet();
            }
        }
        self.world.settle();
    }

    /// While the disk is full, results are still stored, but no task is added or started.
    fn fill_disk(&mut self) {
        let Self { world, rng, .. } = self;
        let (stored, started) = (world.disk.tasks.len(), world.runner.ever_started.len());
        world.scheduler.set_storage(Storage { spare: Size::ZERO, is_exhausted: true });
        world.turn();
        if let Some(id) = rng.choice(Vec::from_iter(unpaused(world))) {
            world.finish(id, pick(rng, &[Outcome::Success, Outcome::Exit]));
            assert!(world.disk.tasks.get(&Id(id)).is_none_or(|(.., attempts)| attempts.last().unwrap().end.is_some()));
        }
        world.settle();
        assert!(world.disk.tasks.len() <= stored && world.runner.ever_started.len() == started);
        world.scheduler.set_storage(Storage { spare: Size::MAX, is_exhausted: false });
    }

    /// Takes one turn, and returns the submission's id unless it was refused.
    fn submit(&mut self, submission: Submission) -> Option<Id> {
        let id = Id(last_id(&self.world).0 + 1);
        self.world.scheduler.submit(Ticket(0), submission.clone(), self.world.now);
        self.world.turn();
        (last_id(&self.world) >= id).then_some(id).inspect(|id| self.oracle.accept(*id, &submission))
    }

    /// A task, or a job, that is kept. Recent ones are the likeliest, so that chains form.
    fn random_parent(&mut self) -> Option<Id> {
        let recent = self.world.disk.tasks.values().rev().take(pick(&mut self.rng, &[8, 1_000]));
        let header = self.rng.choice(Vec::from_iter(recent.map(|(task, ..)| &task.header)))?;
        Some(header.job.filter(|_| self.rng.bool()).unwrap_or(header.id))
    }

    fn random_dependent(&mut self) -> Value {
        let mut task = random_task(&mut self.rng);
        task[pick(&mut self.rng, &["after", "after", "after_any"])] = json!(Vec::from_iter(self.random_parent()));
        task
    }

    fn random_job(&mut self) -> Value {
        let (size, field) = (self.rng.usize(1..10), pick(&mut self.rng, &["after", "after", "after_any"]));
        let outside = self.random_parent();
        let tasks = (0..size).map(|index| {
            let mut task = random_task(&mut self.rng);
            let siblings = (index + 1..size).filter(|_| self.rng.u8(..3) == 0).map(|sibling| format!("t{sibling}"));
            let mut parents = Vec::from_iter(siblings.map(Reference::Name));
            parents.extend(outside.filter(|_| self.rng.u8(..4) == 0).map(Reference::Id));
            (task["name"], task[field]) = (json!(format!("t{index}")), json!(parents));
            task
        });
        json!({"tasks": Vec::from_iter(tasks)})
    }

    /// Submits a keyed job in the place of the last one, if that has not started.
    fn replace(&mut self) {
        let keyed = |world: &World| {
            let jobs = world.scheduler.queries(world.now).jobs(None).map(|status| status.job).collect::<Vec<_>>();
            Vec::from_iter(jobs.into_iter().filter(|job| job.key.is_some()))
        };
        let before = keyed(&self.world);
        let is_unstarted =
            |job: &&Job| self.world.runner.ever_started.iter().all(|it| !job.tasks().contains(&it.task.0));
        let old = before.first().filter(is_unstarted);
        let key = old.and_then(|job| job.key.clone()).unwrap_or(format!("after {}", last_id(&self.world)));
        let kept = BTreeSet::from_iter(self.world.disk.tasks.keys().copied());
        let mut job = self.random_job();
        (job["key"], job["defaults"]) = (json!(key), json!({"at": "2h"}));
        if let Some(old) = old.filter(|_| self.rng.bool()) {
            // Its dependents are still coming in when the old job is replaced.
            let dependents = json!({"defaults": {"after": old.id}, "tasks": vec![json!({}); 9]});
            self.submit(submission(&alice().owner, dependents));
        }
        let job = Submission { replace: true, ..submission(&alice().owner, job) };
        let (size, new) = (job.tasks.len() as u64, self.submit(job));
        self.interrupt();

        let survivors = Vec::from_iter(keyed(&self.world).into_iter().filter(|job| job.key.as_ref() == Some(&key)));
        assert!(survivors.len() == 1 || survivors.is_empty() && old.is_none(), "{survivors:?} have the key");
        if let Some(new) = new.filter(|new| survivors.iter().any(|job| job.id == *new)) {
            assert_eq!(self.world.scheduler.queries(self.world.now).job(new).unwrap().counts.total(), size);
            old.inspect(|old| self.oracle.replace(old.id, new, &kept));
        }
    }

    fn edit(&mut self, id: Id) {
        let mut changes = random_task(&mut self.rng);
        let any = self.rng.u8(..3) == 0;
        let parents = match self.rng.u8(..4) {
            0 => None,
            // What it waits for already, though perhaps in another way, and though that may be gone.
            1 => Some(Vec::from_iter(self.oracle.asked[&id].iter().map(|(parent, _)| *parent))),
            2 => Some(Vec::new()),
            _ => Some(Vec::from_iter(self.random_parent())),
        };
        parents.iter().for_each(|parents| changes[if any { "after_any" } else { "after" }] = json!(parents));
        if let (Ok(()), Some(parents)) = (self.world.edit(id.0, changes), parents) {
            let asked = self.oracle.asked.get_mut(&id).unwrap();
            let strict = Vec::from_iter(asked.iter().filter(|(_, any)| !any).map(|(parent, _)| *parent));
            asked.retain(|(parent, old)| *old != any && !(*old && strict.contains(parent)));
            asked.extend(parents.into_iter().map(|parent| (parent, any)));
            self.oracle.was_free.remove(&id);
        }
    }
}

fn last_id(world: &World) -> Id {
    match world.disk.others.get("last id") {
        Some(Record::LastId(id)) => *id,
        _ => Id(0),
    }
}

fn unpaused(world: &World) -> impl Iterator<Item = u64> {
    let is_paused = |process: &Process| process.throttle.is_some_and(|throttle| throttle.cpus == Cpus::ZERO);
    world.runner.running.iter().filter(move |(_, process)| !is_paused(process) || process.cancelled).map(|(id, _)| id.0)
}

fn snapshot(world: &World) -> Vec<(Id, State, bool, Option<WallTime>)> {
    let statuses = world.disk.tasks.keys().map(|id| world.scheduler.queries(world.now).task(*id).unwrap());
    // No task stays paused when the daemon goes.
    let unpaused = |state| if state == State::Paused { State::Running } else { state };
    statuses.map(|task| (task.id, unpaused(task.progress.state), task.progress.late, task.start_by)).collect()
}

fn check(world: &World, started_before: &BTreeSet<AttemptId>) {
    let queries = world.scheduler.queries(world.now);
    let processes = || world.runner.running.values();
    // One that has been told to end is not paused: it needs its grace to do so.
    let working = processes().filter(|process| !process.cancelled);
    let granted = |process: &Process| process.throttle.map_or(process.attempt.placement.cpus, |throttle| throttle.cpus);
    assert!(working.map(granted).sum::<Cpus>() <= world.capacity().cpus);
    assert!(processes().map(|process| process.attempt.placement.memory).sum::<Size>() <= world.capacity().memory);

    let mut held = BTreeSet::new();
    for process in processes() {
        let header = &world.disk.tasks[&process.attempt.id.task].0.header;
        let locks = header.requirements.locks.iter().map(|lock| format!("{} {lock}", header.owner));
        let items = process.attempt.placement.items.iter().flat_map(|(_, items)| items.clone());
        assert!(locks.chain(items).all(|name| held.insert(name)), "a lock or an item is held twice");
        if !started_before.contains(&process.attempt.id) {
            assert!(header.at.is_none_or(|at| at <= process.attempt.started_at));
        }
    }

    let mut counts = Counts::default();
    for id in world.disk.tasks.keys() {
        let own = world.state(*id).expect("what is stored is known");
        counts.0[own as usize] += 1;
        assert_eq!(own.is_active(), world.runner.running.contains_key(id), "task {id} is {own}");
        if matches!(own, State::Waiting | State::Queued | State::Paused) {
            assert!(queries.explain(*id).is_some(), "task {id} is {own} for no reason");
        }
    }
    assert_eq!((queries.counts(), queries.select(&Selection::default()).1), (counts, counts));
}

/// Once the faults stop, every task comes to an end, and in time nothing is left of any.
fn finish_everything(Chaos { world, oracle, .. }: &mut Chaos) {
    oracle.begin_event(world);
    world.scheduler.observe(&Node::local(), &Load::default(), world.now);
    for id in Vec::from_iter(world.disk.tasks.keys().copied()) {
        let _ = world.operate_as(&Caller { admin: true, ..alice() }, Operation::Release, id.0);
    }
    for _ in 0..1_000 {
        oracle.check(world);
        let next = unpaused(world).next();
        match next {
            Some(id) => world.finish(id, Outcome::Success),
            None if world.disk.tasks.is_empty() => return,
            None => world.wait(Duration::HOUR),
        }
    }
    panic!("left over: {}", world.counts());
}
