//! Work too large for one turn, cut short at each turn.

use serde_json::{Value, json};

use super::world::*;
use crate::{
    model::{Outcome::*, *},
    scheduler::{CHUNK, Ticket},
};

const SIZE: usize = 2 * CHUNK + 1;

fn chain() -> Value {
    let link = |index: usize| json!({"name": format!("t{index}"), "after": Vec::from_iter(index.checked_sub(1).map(|i| format!("t{i}")))});
    json!({"key": "chain", "tasks": Vec::from_iter((0..SIZE).map(link))})
}

#[test]
fn a_large_job_is_accepted_whole_or_not_at_all() {
    let mut accepted = Vec::new();
    for turns in 1..=5 {
        let mut world = World::new("");
        world.scheduler.submit(Ticket(0), submission(&alice().owner, chain()), world.now);
        (0..turns).for_each(|_| world.turn());
        world.restart();
        let whole = world.disk.tasks.len() == SIZE;
        assert!(whole || world.disk.tasks.is_empty());
        assert_eq!(world.offer(submission(&alice().owner, chain())).unwrap().created, !whole);
        assert_eq!(world.counts(), format!("{} waiting, 1 running", SIZE - 1));
        accepted.push(whole);
    }
    assert!(accepted.contains(&true) && accepted.contains(&false));
}

#[test]
fn a_bulk_order_is_finished_after_a_crash_and_starts_no_clean_up() {
    let mut world = World::new("cpus = 2");
    let mut job = chain();
    job["tasks"].as_array_mut().unwrap().push(json!({"after_any": "t1"}));
    let job = world.add(job);
    let selection = Selection { ids: vec![Id(job)], ..Selection::default() };
    world.scheduler.operate(Ticket(0), &alice(), Operation::Cancel, &selection, world.now);
    world.turn();
    world.restart();
    world.finish(job + 1, Success);
    assert_eq!(world.counts(), format!("{} cancelled", SIZE + 1));
    assert_eq!(world.runner.ever_started.len(), 1);
}

#[test]
fn a_failure_blocks_a_long_chain_and_a_retry_frees_it() {
    let mut world = World::new("");
    let job = world.add(chain());
    world.finish(job + 1, Exit);
    assert_eq!(world.counts(), format!("{} blocked, 1 failed", SIZE - 1));
    world.operate(Operation::Retry, job);
    assert_eq!(world.counts(), format!("{} waiting, 1 running", SIZE - 1));
    world.finish(job + 1, Exit);
    world.operate(Operation::Remove, job);
    assert!(world.disk.tasks.is_empty() && world.scheduler.queries(world.now).job(Id(job)).is_none());
}

#[test]
fn what_a_bulk_order_has_yet_to_reach_does_not_start() {
    for (operation, left) in [(Operation::Cancel, "cancelled"), (Operation::Hold, "held"), (Operation::Remove, "-")] {
        let mut world = World::new("");
        let hog = world.add(json!({}));
        let job = world.add(json!({"tasks": vec![json!({}); SIZE]}));
        let bystander = world.add(json!({}));
        let selection = Selection { ids: vec![Id(job)], ..Selection::default() };
        world.scheduler.operate(Ticket(0), &alice(), operation, &selection, world.now);
        world.finish(hog, Success);
        assert_eq!(world.states(job + 1..bystander), [left; SIZE].join(" "), "{operation}");
        assert_eq!(Vec::from_iter(world.runner.running.keys()), [&Id(bystander)], "{operation}");
    }
}

#[test]
fn a_replaced_job_does_not_run_although_a_job_being_stored_depends_on_it() {
    let mut world = World::new("");
    let keyed = |at| submission(&alice().owner, json!({"key": "k", "tasks": [{"at": at}]}));
    let old = world.offer(keyed("1m")).unwrap().id;
    let large = json!({"defaults": {"after": [old]}, "tasks": vec![json!({}); SIZE]});
    world.scheduler.submit(Ticket(0), submission(&alice().owner, large), world.now);
    world.offer(Submission { replace: true, ..keyed("1h") }).unwrap();
    world.wait(span("2m"));
    assert!(world.runner.ever_started.is_empty());
}

#[test]
fn removing_the_head_of_a_job_that_is_coming_in_does_not_free_the_rest() {
    let mut world = World::new("");
    let mut tasks = vec![json!({"after": "head"}); SIZE];
    tasks[0] = json!({"name": "head", "at": "1h"});
    world.scheduler.submit(Ticket(0), submission(&alice().owner, json!({"tasks": tasks})), world.now);
    while world.states([2]) == "-" {
        world.turn();
    }
    world.operate(Operation::Remove, 2);
    assert!(world.runner.ever_started.is_empty());
}
