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
    world.scheduler.order(Ticket(0), &alice(), Verb::Cancel, &selection, world.now);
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
    world.order(Verb::Retry, job);
    assert_eq!(world.counts(), format!("{} waiting, 1 running", SIZE - 1));
    world.finish(job + 1, Exit);
    world.order(Verb::Remove, job);
    assert!(world.disk.tasks.is_empty() && world.scheduler.survey(world.now).job(Id(job)).is_none());
}
