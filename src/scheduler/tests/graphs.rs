use serde_json::json;

use super::world::*;
use crate::model::{Outcome::*, *};

#[test]
fn a_failure_blocks_its_branch_and_a_retry_resumes_from_it() {
    let mut world = World::new("cpus = 8");
    world.add(json!({"tasks": [
        {"name": "fetch"},
        {"name": "build", "after": "fetch"},
        {"name": "test", "after": "build"},
        {"name": "ship", "after": "test"},
        {"name": "docs", "after": "fetch"},
        {"name": "tidy", "after_any": "ship"},
    ]}));
    world.finish(2, Success);
    world.finish(3, Exit);
    world.restart();
    assert_eq!(world.states(2..=7), "succeeded failed blocked blocked running running");
    let cause = world.scheduler.queries(world.now).explain(Id(5)).unwrap().cause;
    assert_eq!(cause, Cause::Blocked { tasks: vec![Id(3)] });

    world.finish(6, Success);
    world.finish(7, Success);
    assert!(world.scheduler.queries(world.now).job(Id(1)).unwrap().ended.is_some());
    assert_eq!(world.operate(Operation::Retry, 1), 1);
    assert_eq!(world.states(2..=7), "succeeded running waiting waiting succeeded succeeded");
}

#[test]
fn a_dependencys_delay_uses_tolerance_and_its_running_time_does_not() {
    let mut world = World::new("");
    let hog = world.add(json!({}));
    let first = world.add(json!({}));
    world.wait(span("3h"));
    let second = world.add(json!({"after": [first]}));
    let third = world.add(json!({"after": [second], "within": "2h"}));
    world.wait(span("20m"));
    world.finish(hog, Success);
    world.wait(span("5h"));
    world.finish(first, Success);
    world.scheduler.drain(None, true);
    world.finish(second, Success);
    world.restart();
    assert_eq!(world.tolerance(third), span("1h40m"));
}

#[test]
fn a_dependency_inherits_a_shorter_tolerance_until_it_is_not_waited_for() {
    let mut world = World::new("peak.hours = ['00:00-24:00']");
    let first = world.add(json!({"within": "9h"}));
    let second = world.add(json!({"within": "9h", "after": [first]}));
    let impatient = world.add(json!({"within": "1h", "after": [second]}));
    world.operate(Operation::Cancel, impatient);
    world.wait(span("2h"));
    assert_eq!(world.states([first]), "queued");

    world.add(json!({"within": "1h", "after": [second]}));
    world.restart();
    world.wait(span("30m"));
    assert_eq!(world.states([first]), "queued");
    world.wait(span("30m"));
    assert_eq!(world.states([first]), "running");
}

#[test]
fn the_longest_remaining_path_goes_first() {
    let mut world = World::new("");
    world.add(json!({"tasks": [
        {"name": "lone", "estimate": "30s"},
        {"name": "tail", "estimate": "25s", "after": "head"},
        {"name": "head", "estimate": "10s"},
    ]}));
    assert_eq!(world.states(2..=4), "queued waiting running");
}

#[test]
fn after_a_job_means_after_all_its_tasks() {
    let mut world = World::new("cpus = 8");
    let job = world.add(json!({"tasks": [{}, {}]}));
    let task = world.add(json!({"after": job}));
    world.finish(job + 1, Success);
    let cause = world.scheduler.queries(world.now).explain(Id(task)).unwrap().cause;
    assert_eq!((world.after(task), cause), (vec![job], Cause::Dependencies { tasks: vec![Id(job + 2)], count: 1 }));
    world.finish(job + 2, Exit);
    assert_eq!(world.states([task]), "blocked");
    world.operate(Operation::Retry, job);
    world.finish(job + 2, Success);
    assert_eq!(world.states([task]), "running");
}

#[test]
fn a_jobs_tasks_inherit_a_shorter_tolerance_until_the_job_is_not_waited_for() {
    let mut world = World::new("cpus = 16\npeak.hours = ['00:00-24:00']");
    let job = world.add(json!({"tasks": vec![json!({"within": "9h"}); 10]}));
    let impatient = world.add(json!({"within": "1h", "after": job}));
    world.operate(Operation::Cancel, impatient);
    world.wait(span("2h"));
    assert_eq!(world.counts(), "10 queued, 1 cancelled");

    world.add(json!({"within": "1h", "after": job}));
    world.restart();
    world.wait(span("30m"));
    assert_eq!(world.counts(), "1 waiting, 10 queued, 1 cancelled");
    world.wait(span("30m"));
    assert_eq!(world.counts(), "1 waiting, 10 running, 1 cancelled");
}

#[test]
fn a_jobs_delay_uses_its_dependents_tolerance() {
    let mut world = World::new("");
    let hog = world.add(json!({}));
    let job = world.add(json!({"tasks": [{}]}));
    world.wait(span("3h"));
    let task = world.add(json!({"after": job, "within": "2h"}));
    world.wait(span("20m"));
    world.finish(hog, Success);
    world.wait(span("5h"));
    world.restart();
    world.scheduler.drain(None, true);
    world.finish(job + 1, Success);
    assert_eq!(world.tolerance(task), span("1h40m"));
}

#[test]
fn removing_a_failure_does_not_let_what_it_blocked_run() {
    let mut world = World::new("");
    let first = world.add(json!({}));
    let second = world.add(json!({"after": [first]}));
    world.finish(first, Exit);
    world.operate(Operation::Remove, first);
    world.restart();
    assert_eq!(world.states([first, second]), "- cancelled");
}

#[test]
fn an_edit_cannot_make_a_cycle() {
    let mut world = World::new("");
    let first = world.add(json!({"at": "1h"}));
    let second = world.add(json!({"after": [first]}));
    assert_eq!(world.edit(first, json!({"after": [second]})).unwrap_err().code, Code::Invalid);
    world.edit(second, json!({"after": []})).unwrap();
    assert_eq!(world.states([first, second]), "waiting running");
}

#[test]
fn the_wait_for_a_dependency_that_is_taken_away_uses_no_tolerance() {
    let mut world = World::new("peak.hours = ['00:00-24:00']");
    let first = world.add(json!({"at": "9h"}));
    let edited = world.add(json!({"within": "1h", "after": [first]}));
    let clean_up = world.add(json!({"within": "1h", "after_any": [first]}));
    world.wait(span("3h"));
    world.edit(edited, json!({"after": []})).unwrap();
    world.operate(Operation::Remove, first);
    world.restart();
    assert_eq!([edited, clean_up].map(|task| world.tolerance(task)), [span("1h"); 2]);
}

#[test]
fn the_delay_that_a_long_chain_had_before_is_excused() {
    const LENGTH: u64 = 300;
    let mut world = World::new("");
    let hog = world.add(json!({}));
    let link = |place: u64| json!({"name": format!("t{place}"), "after": Vec::from_iter((place > 1).then(|| format!("t{}", place - 1)))});
    let job = world.add(json!({"tasks": Vec::from_iter((1..=LENGTH).map(link))}));
    world.wait(span("3h"));
    let task = world.add(json!({"after": [job], "within": "2h"}));
    (hog..job + LENGTH).filter(|id| *id != job).for_each(|id| world.finish(id, Success));
    world.wait(span("5h"));
    world.scheduler.drain(None, true);
    world.finish(job + LENGTH, Success);
    assert_eq!(world.tolerance(task), span("2h"));
}

#[test]
fn a_blocked_task_that_is_imported_without_its_blocker_does_not_run() {
    let mut world = World::new("");
    let blocked = Progress { state: State::Blocked, ..Progress::new(world.now.steady, Queue::Urgent) };
    let history = vec![(blocked, Vec::new())].into();
    let import = Import { id: Id(7), early: false, submitted: world.now, incomplete: false, history };
    world.offer(Submission { import: Some(import), ..submission(&alice().owner, json!({})) }).unwrap();
    world.restart();
    assert_eq!(world.states([7]), "cancelled");
}

#[test]
fn a_task_leaves_its_many_dependents_the_tolerance_to_take_turns() {
    let mut world = World::new("cpus = 4\npeak.hours = ['00:00-24:00']");
    let tasks = Vec::from_iter([json!({"name": "first"})].into_iter().chain(vec![json!({"after": "first"}); 12]));
    world.add(json!({"defaults": {"within": "4h", "estimate": "10m"}, "tasks": tasks}));
    world.restart();
    world.wait(span("3h"));
    assert_eq!(world.counts(), "12 waiting, 1 queued");
    for _ in 0..120 {
        world.wait(span("1m"));
        let running = world.runner.running.values().map(|process| &process.attempt);
        let done = running.filter(|attempt| world.now.wall - attempt.started_at >= span("10m"));
        Vec::from_iter(done.map(|attempt| attempt.id.task.0)).into_iter().for_each(|id| world.finish(id, Success));
    }
    assert_eq!((world.counts(), world.topics()), ("13 succeeded".into(), vec![]));
}
