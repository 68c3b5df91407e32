//! Random events, restarts included, with the invariants checked after each. A failure names its seed.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::world::*;
use crate::model::*;

const SETTINGS: &str =
    "cpus = 4\nmemory = '4G'\nmax_pause = '90d'\nkeep = '3h'\nresources.gpu = ['0', '1']\npeak.hours = ['01:00-03:00']";

#[test]
fn the_invariants_hold_whatever_happens() {
    for seed in 0..150 {
        println!("seed {seed}");
        let (mut world, mut rng) = (World::new(SETTINGS), Rng::with_seed(seed));
        for _ in 0..150 {
            let before = world.runner.ever_started.clone();
            happen(&mut world, &mut rng);
            check(&world, &before);
        }
        finish_everything(&mut world);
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
        ("retries", json!(rng.u32(1..3))),
    ];
    for (field, value) in fields {
        if rng.u8(..4) == 0 {
            task[field] = value;
        }
    }
    task
}

fn happen(world: &mut World, rng: &mut Rng) {
    let known = rng.choice(Vec::from_iter(world.disk.tasks.values())).map(|(task, ..)| task.outline.clone());
    let running = rng.choice(Vec::from_iter(unpaused(world)));
    let outcome = pick(rng, &[Outcome::Success, Outcome::Success, Outcome::Exit]);
    let dependency = pick(rng, &["after", "after", "after_any"]);
    match (rng.u8(..20), known, running) {
        (0..=1, Some(known), _) => {
            let mut task = random_task(rng);
            task[dependency] = json!([known.job.filter(|_| rng.bool()).unwrap_or(known.id)]);
            world.offer(submission(&known.owner, task)).unwrap();
        }
        (2, ..) => {
            let mut tasks = Vec::from_iter((0..5).map(|_| random_task(rng)));
            for (index, task) in tasks.iter_mut().enumerate() {
                task["name"] = json!(index.to_string());
                task[dependency] = json!(Vec::from_iter((index + 1..5).filter(|_| rng.bool()).map(|i| i.to_string())));
            }
            world.add(json!({"tasks": tasks}));
        }
        (3..=6, Some(known), _) => {
            let id = known.job.filter(|_| rng.u8(..4) == 0).unwrap_or(known.id);
            let answer = world.order_as(&Caller { admin: true, ..alice() }, pick(rng, &Verb::ALL), id.0);
            assert!(answer.err().is_none_or(|refusal| refusal.code == Code::Conflict));
        }
        (7, Some(known), _) => {
            assert!(
                world.edit(known.id.0, random_task(rng)).err().is_none_or(|refusal| refusal.code == Code::Conflict)
            );
        }
        (8..=12, _, Some(id)) => world.finish(id, outcome),
        (13, _, Some(id)) => {
            let result = world.exit(id, outcome);
            world.runner.finished.push(result);
            world.restart();
        }
        (14, ..) => {
            let before = snapshot(world);
            world.recover();
            assert_eq!(snapshot(world), before, "recovery changed something");
            world.connect();
        }
        (15, ..) if rng.bool() => {
            world.kill_runner();
            world.connect();
        }
        (15, ..) => {
            // Committed, and then the daemon dies before it has sent anything.
            world.scheduler.submit(
                crate::scheduler::Ticket(0),
                submission(&alice().owner, random_task(rng)),
                world.now,
            );
            world.commit();
            world.restart();
        }
        (16..=17, ..) => world.wait(span(pick(rng, &["1s", "4m", "50m"]))),
        _ => _ = world.offer(submission(&pick(rng, &["alice", "bob"]).into(), random_task(rng))).unwrap(),
    }
}

fn unpaused(world: &World) -> impl Iterator<Item = u64> {
    world.runner.running.iter().filter(|(_, process)| !process.paused || process.cancelled).map(|(id, _)| id.0)
}

fn snapshot(world: &World) -> Vec<(Id, State, bool, Option<Wall>)> {
    let standings = world.disk.tasks.keys().map(|id| world.scheduler.survey(world.now).task(*id).unwrap());
    standings.map(|task| (task.id, task.progress.state, task.progress.late, task.start_by)).collect()
}

fn check(world: &World, started_before: &BTreeSet<AttemptId>) {
    let survey = world.scheduler.survey(world.now);
    let state = |id| survey.task(id).map(|task| task.progress.state);
    let processes = || world.runner.running.values();
    // One that has been told to end is not paused: it needs its grace to do so.
    let working = processes().filter(|process| !process.paused && !process.cancelled);
    assert!(working.map(|process| process.attempt.placement.cpus).sum::<Cpus>() <= world.capacity().cpus);
    assert!(processes().map(|process| process.attempt.placement.memory).sum::<Size>() <= world.capacity().memory);

    let mut held = BTreeSet::new();
    for process in processes() {
        let outline = &world.disk.tasks[&process.attempt.id.task].0.outline;
        let locks = outline.terms.locks.iter().map(|lock| format!("{} {lock}", outline.owner));
        let items = process.attempt.placement.items.iter().flat_map(|(_, items)| items.clone());
        assert!(locks.chain(items).all(|name| held.insert(name)), "a lock or an item is held twice");
        if !started_before.contains(&process.attempt.id) {
            assert!(outline.at.is_none_or(|at| at <= process.attempt.started_at));
            let met =
                |edge: &Dependency| state(edge.task).is_none_or(|s| s == State::Succeeded || edge.any && s.has_ended());
            assert!(outline.after.iter().all(met), "task {} started too early", outline.id);
        }
    }

    let mut counts = Counts::default();
    for (id, (task, ..)) in &world.disk.tasks {
        let own = state(*id).expect("what is stored is known");
        counts.0[own as usize] += 1;
        assert_eq!(own.is_active(), world.runner.running.contains_key(id), "task {id} is {own}");
        let failed =
            |edge: &Dependency| !edge.any && state(edge.task).is_some_and(|s| s.has_ended() && s != State::Succeeded);
        if matches!(own, State::Waiting | State::Queued | State::Blocked) {
            assert_eq!(own == State::Blocked, task.outline.after.iter().any(failed), "task {id} is {own}");
        }
        if matches!(own, State::Waiting | State::Queued | State::Paused) {
            assert!(survey.explain(*id, false).is_some(), "task {id} is {own} for no reason");
        }
    }
    assert_eq!((survey.counts(), survey.select(&Selection::default()).1), (counts, counts));
}

/// Once the faults stop, every task comes to an end, and in time nothing is left of any.
fn finish_everything(world: &mut World) {
    for id in Vec::from_iter(world.disk.tasks.keys().copied()) {
        let _ = world.order_as(&Caller { admin: true, ..alice() }, Verb::Release, id.0);
    }
    for _ in 0..1_000 {
        let next = unpaused(world).next();
        match next {
            Some(id) => world.finish(id, Outcome::Success),
            None if world.disk.tasks.is_empty() => return,
            None => world.wait(Span::HOUR),
        }
    }
    panic!("left over: {}", world.counts());
}
