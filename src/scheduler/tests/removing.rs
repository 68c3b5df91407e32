//! A dependency that never succeeded is never satisfied, however it goes away.

use serde_json::json;

use super::world::*;
use crate::{
    model::{Outcome::*, *},
    scheduler::{CHUNK, Ticket},
};

fn cause(world: &World, id: u64) -> Cause {
    world.scheduler.queries(world.now).explain(Id(id)).unwrap().cause
}

#[track_caller]
fn assert_cannot_be_retried(world: &mut World, id: u64) {
    world.restart();
    let refusal = world.operate_as(&alice(), Operation::Retry, id).unwrap_err();
    assert!(refusal.message.contains("removed without having succeeded"), "{refusal}");
    assert_eq!((world.states([id]), cause(world, id)), ("cancelled".into(), Cause::DependencyRemoved));
}

#[test]
fn a_task_that_lost_a_dependency_runs_only_once_it_is_given_others() {
    let mut world = World::new("");
    let first = world.add(json!({}));
    let second = world.add(json!({"after": first}));
    world.finish(first, Exit);
    world.operate(Operation::Remove, first);
    world.edit(second, json!({"priority": 1})).unwrap();
    assert_eq!(world.edit(second, json!({"after": first})).unwrap_err().code, Code::NotFound);
    assert_cannot_be_retried(&mut world, second);

    world.edit(second, json!({"after": []})).unwrap();
    world.operate(Operation::Retry, second);
    assert_eq!(world.states([second]), "running");
}

#[test]
fn retention_spoils_only_the_dependents_of_what_did_not_succeed() {
    let mut world = World::new("cpus = 2\nkeep = '1h'");
    let (good, bad) = (world.add(json!({})), world.add(json!({"tasks": [{}]})));
    let [after_good, after_bad] = [good, bad].map(|parent| world.add(json!({"after": parent, "at": "90m"})));
    world.operate(Operation::Hold, after_bad);
    world.finish(good, Success);
    world.finish(bad + 1, Exit);
    world.wait(span("90m"));
    assert_eq!(world.states([good, bad + 1, after_good]), "- - running");
    assert_cannot_be_retried(&mut world, after_bad);
}

#[test]
fn a_job_that_lost_an_unsuccessful_task_never_counts_as_a_success() {
    let mut world = World::new("cpus = 4");
    let job = world.add(json!({"tasks": [{}, {}]}));
    let [strict, clean_up] = ["after", "after_any"].map(|field| world.add(json!({field: job})));
    world.finish(job + 1, Exit);
    assert_eq!(cause(&world, strict), Cause::Blocked { tasks: vec![Id(job + 1)] });
    world.operate(Operation::Remove, job + 1);
    world.restart();
    world.finish(job + 2, Success);
    assert_eq!(world.states([strict, clean_up]), "blocked running");
    assert_eq!(cause(&world, strict), Cause::DependencyRemoved);
    assert_eq!(world.offer(submission(&alice().owner, json!({"after": job}))).unwrap_err().code, Code::NotFound);

    world.operate(Operation::Remove, job);
    assert_cannot_be_retried(&mut world, strict);
}

#[test]
fn an_edit_cannot_ask_for_the_success_of_a_removed_task() {
    let mut world = World::new("");
    let first = world.add(json!({}));
    let clean_up = world.add(json!({"after_any": first, "at": "1h"}));
    world.finish(first, Exit);
    world.operate(Operation::Remove, first);
    assert_eq!(world.edit(clean_up, json!({"after": first})).unwrap_err().code, Code::NotFound);
    world.edit(clean_up, json!({"at": "0s"})).unwrap();
    assert_eq!(world.states([clean_up]), "running");
}

#[test]
fn a_lost_dependency_is_recognised_in_records_of_format_1() {
    let mut world = World::new("cpus = 2");
    let (good, bad) = (world.add(json!({})), world.add(json!({})));
    let [after_good, after_bad] = [good, bad].map(|parent| world.add(json!({"after": parent, "at": "1h"})));
    world.operate(Operation::Hold, after_good);
    for (parent, outcome) in [(good, Success), (bad, Exit)] {
        world.finish(parent, outcome);
        world.operate(Operation::Remove, parent);
    }
    world.disk.tasks.values_mut().for_each(|(_, progress, _)| progress.as_mut().unwrap().lost_dependency = None);
    assert_cannot_be_retried(&mut world, after_bad);

    world.operate(Operation::Cancel, after_good);
    world.restart();
    assert_eq!(world.operate(Operation::Retry, after_good), 1);
}

#[test]
fn a_task_with_many_dependents_is_removed_in_steps_that_a_crash_cannot_undo() {
    const DEPENDENTS: usize = 10 * CHUNK;
    for turns in 1..12 {
        let mut world = World::new("");
        let first = world.add(json!({"at": "1h"}));
        let job = world.add(json!({"tasks": vec![json!({"after": first}); DEPENDENTS]}));
        let selection = Selection { ids: vec![Id(first)], ..Selection::default() };
        world.scheduler.operate(Ticket(0), &alice(), Operation::Remove, &selection, world.now);
        assert!(world.scheduler.queries(world.now).counts()[State::Cancelled] <= 1 + CHUNK as u64);
        (0..turns).for_each(|_| world.turn());
        assert_cannot_be_retried(&mut world, job + DEPENDENTS as u64);
        assert_eq!(world.counts(), format!("{DEPENDENTS} cancelled"));
    }
}
