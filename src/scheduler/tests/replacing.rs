//! Replacing a keyed job.

use serde_json::{Value, json};

use super::world::*;
use crate::{
    model::{Outcome::*, *},
    scheduler::{CHUNK, Ticket},
};

fn replacement(written: Value) -> Submission {
    Submission { replace: true, ..submission(&alice().owner, written) }
}

fn keyed(defaults: Value) -> Submission {
    replacement(json!({"key": "k", "defaults": defaults, "tasks": [{}, {}]}))
}

#[test]
fn a_crash_at_any_point_leaves_one_job_with_the_keys_and_the_dependents() {
    const SIZE: usize = 2 * CHUNK + 1;
    let tasks = Vec::from_iter((0..SIZE).map(|index| json!({"key": index.to_string()})));
    let job = |command| json!({"key": "k", "defaults": {"command": command, "at": "1h"}, "tasks": tasks});
    let mut survivors = Vec::new();
    for turns in 1..20 {
        let mut world = World::new("");
        let old = world.add(job("old"));
        let dependents = world.add(json!({"tasks": vec![json!({"after": old}); SIZE]}));
        world.scheduler.submit(Ticket(0), replacement(job("new")), world.now);
        (0..turns).for_each(|_| world.turn());
        world.recover();
        assert_eq!(world.counts(), format!("{} waiting", 2 * SIZE), "after {turns} turns");
        world.connect();
        world.restart();

        let survivor = world.scheduler.queries(world.now).jobs(None).find(|it| it.job.id != Id(dependents)).unwrap();
        let id = survivor.job.id;
        let command = if id == Id(old) { "old" } else { "new" };
        assert_eq!(world.offer(submission(&alice().owner, job(command))).unwrap().id, id);
        let keys = world.disk.others.values().filter(|record| matches!(record, Record::Key(key) if key.id == id));
        assert_eq!((keys.count(), world.disk.tasks.len()), (SIZE + 1, 2 * SIZE));
        assert!((1..=SIZE as u64).all(|place| world.after(dependents + place) == [id.0]));
        survivors.push(command);
    }
    survivors.dedup();
    assert_eq!(survivors, ["old", "new"]);
}

#[test]
fn what_waited_for_the_old_job_or_its_tasks_waits_for_the_new_job() {
    let mut world = World::new("cpus = 8");
    let old = world.offer(keyed(json!({"at": "1h"}))).unwrap().id.0;
    let dependents = [json!({"after": old}), json!({"after": [old + 1, old + 2]}), json!({"after_any": old + 2})];
    let dependents = dependents.map(|task| world.add(task));
    let prerequisite = world.add(json!({}));
    let new = world.offer(keyed(json!({"after": prerequisite}))).unwrap().id.0;
    world.finish(prerequisite, Success);
    world.finish(new + 1, Success);
    world.restart();
    assert_eq!(world.states(dependents), "waiting waiting waiting");
    world.finish(new + 2, Success);
    assert_eq!(world.states(dependents), "running running running");
}

#[test]
fn neither_a_replacement_nor_an_edit_after_it_can_make_a_cycle() {
    let mut world = World::new("");
    let old = world.offer(keyed(json!({"at": "1h"}))).unwrap().id.0;
    let near = world.add(json!({"tasks": [{"after": old}]}));
    let far = world.add(json!({"after": near + 1}));
    for parent in [old, old + 1, near, far] {
        assert_eq!(world.offer(keyed(json!({"after": parent}))).unwrap_err().code, Code::Invalid);
    }
    let new = world.offer(keyed(json!({"at": "1h"}))).unwrap().id.0;
    world.restart();
    assert_eq!(world.edit(new + 1, json!({"after": far})).unwrap_err().code, Code::Invalid);
    world.edit(near + 1, json!({"after": []})).unwrap();
    world.edit(new + 1, json!({"after": far})).unwrap();
}

#[test]
fn keys_that_stand_for_two_things_replace_neither() {
    let mut world = World::new("");
    for key in ["a", "b"] {
        world.add(json!({"tasks": [{"key": key, "at": "1h"}]}));
    }
    let both = replacement(json!({"tasks": [{"key": "a"}, {"key": "b"}]}));
    assert_eq!((world.offer(both).unwrap_err().code, world.counts()), (Code::Conflict, "2 waiting".into()));
}

#[test]
fn the_old_job_does_not_count_towards_the_limit() {
    let mut world = World::new("max_tasks = 2");
    for _ in 0..2 {
        assert!(world.offer(keyed(json!({"at": "1h"}))).unwrap().created);
    }
}
