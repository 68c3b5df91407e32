use serde_json::json;

use super::world::*;
use crate::model::{Outcome::*, *};

const ALWAYS_PEAK: &str = "peak.hours = ['00:00-24:00']";

#[test]
fn backoffs_double_and_the_owner_is_told_once_retries_are_spent() {
    let mut world = World::new("");
    let task = world.add(json!({"retries": 2, "backoff": "10s"}));
    for backoff in ["10s", "20s"] {
        world.finish(task, Exit);
        world.wait(span(backoff) - Duration(1));
        world.restart();
        assert_eq!(world.states([task]), "waiting");
        world.wait(Duration(1));
    }
    assert_eq!(world.topics(), []);
    world.finish(task, Exit);
    assert_eq!((world.states([task]), world.topics()), ("failed".into(), vec![Topic::Failed]));

    world.operate(Operation::Retry, task);
    assert_eq!(world.runner.running[&Id(task)].attempt.id.number, 4);
}

#[test]
fn the_first_deadline_holds_through_restarts() {
    let mut world = World::new(ALWAYS_PEAK);
    let task = world.add(json!({"within": "1h"}));
    for _ in 0..5 {
        world.wait(span("10m"));
        world.restart();
    }
    assert_eq!((world.states([task]), world.tolerance(task)), ("queued".into(), span("10m")));
    world.wait(span("10m"));
    assert_eq!((world.states([task]), world.progress(task).late), ("running".into(), false));
}

#[test]
fn at_and_holds_use_no_tolerance() {
    let mut world = World::new(ALWAYS_PEAK);
    let task = world.add(json!({"within": "1h", "at": "2h"}));
    world.wait(span("2h10m"));
    world.operate(Operation::Hold, task);
    world.wait(span("5h"));
    world.operate(Operation::Release, task);
    assert_eq!(world.tolerance(task), span("50m"));
}

#[test]
fn setting_the_clock_moves_at_and_leaves_tolerances_alone() {
    let mut world = World::new(ALWAYS_PEAK);
    let (deferred, timed) = (world.add(json!({"within": "1h"})), world.add(json!({"at": "30m"})));
    world.now.wall = world.now.wall + span("2h");
    world.settle();
    assert_eq!((world.states([deferred, timed]), world.tolerance(deferred)), ("queued running".into(), span("1h")));
}

#[test]
fn a_late_task_is_reported_once_and_still_runs() {
    let mut world = World::new("");
    let (hog, task) = (world.add(json!({"pausable": false})), world.add(json!({"within": "1m"})));
    world.wait(span("2m"));
    world.restart();
    world.finish(hog, Success);
    assert_eq!((world.states([task]), world.progress(task).late), ("running".into(), true));
    assert_eq!(world.topics().iter().filter(|topic| **topic == Topic::Late).count(), 1);
}

#[test]
fn a_key_stands_for_one_submission() {
    let mut world = World::new("");
    let keyed = |command, replace| Submission {
        replace,
        ..submission(&alice().owner, json!({"key": "k", "command": command, "at": "1h"}))
    };
    let first = world.offer(keyed("a", false)).unwrap();
    world.restart();
    let again = world.offer(keyed("a", false)).unwrap();
    assert_eq!((first.created, again.created, again.id), (true, false, first.id));
    assert_eq!(world.offer(keyed("b", false)).unwrap_err().code, Code::Conflict);
    assert_eq!(world.offer(keyed("b", true)).unwrap().id, first.id);
    assert_eq!(world.disk.tasks[&first.id].0.exec.command.to_string(), "b");
    assert!(world.offer(submission(&"bob".into(), json!({"key": "k", "at": "9d"}))).unwrap().created);

    world.wait(span("1h"));
    assert_eq!(world.offer(keyed("c", true)).unwrap_err().code, Code::Conflict);
    world.finish(first.id.0, Success);
    world.operate(Operation::Remove, first.id.0);
    assert!(!world.offer(keyed("b", false)).unwrap().created);
    world.wait(span("1d"));
    assert!(world.offer(keyed("b", false)).unwrap().created);
}

#[test]
fn keys_leave_the_store_a_day_after_they_came_unless_their_tasks_are_kept() {
    let mut world = World::new("");
    let mut offer = |key: usize| world.offer(submission(&alice().owner, json!({"key": key.to_string(), "at": "9d"})));
    let ids = Vec::from_iter((0..2_500).map(|key| offer(key).unwrap().id));
    ids.iter().skip(1).step_by(2).for_each(|id| _ = world.operate(Operation::Remove, id.0));
    for (hours, kept) in [("23h", 2_500), ("3h", 1_250), ("48h", 1_250)] {
        world.wait(span(hours));
        assert_eq!(world.disk.others.keys().filter(|name| name.starts_with("key")).count(), kept);
    }
}

#[test]
fn what_cannot_fit_is_refused_or_held() {
    let mut world = World::new("cpus = 4\nmax_tasks = 2");
    let refusal = |world: &mut World, task| world.offer(submission(&alice().owner, task)).unwrap_err().code;
    assert_eq!(refusal(&mut world, json!({"tasks": [{}, {"cpus": 5}]})), Code::Unfit);
    assert_eq!(refusal(&mut world, json!({"tasks": [{}, {}, {}]})), Code::TooMany);
    assert_eq!(refusal(&mut world, json!({"after": [9]})), Code::NotFound);
    assert_eq!(world.counts(), "no tasks");

    let tasks = [world.add(json!({})), world.add(json!({"cpus": 4}))];
    world.reconfigure("cpus = 2");
    assert_eq!((world.states(tasks), world.topics()), ("running held".into(), vec![Topic::Held]));
    assert_eq!(world.operate_as(&alice(), Operation::Release, tasks[1]).unwrap_err().code, Code::Unfit);
}

#[test]
fn only_the_owner_and_an_administrator_change_a_task() {
    let mut world = World::new("");
    let task = world.add(json!({"at": "1h"}));
    let bob = |admin| Caller { owner: "bob".into(), admin };
    assert_eq!(world.operate_as(&bob(false), Operation::Cancel, task).unwrap_err().code, Code::Forbidden);
    assert_eq!(world.offer(submission(&"bob".into(), json!({"after": [task]}))).unwrap_err().code, Code::Forbidden);
    assert_eq!(world.operate_as(&bob(true), Operation::Cancel, task), Ok(1));
}

#[test]
fn an_edited_tolerance_counts_from_the_edit() {
    let mut world = World::new(ALWAYS_PEAK);
    let task = world.add(json!({"within": "4h"}));
    world.wait(span("3h"));
    world.edit(task, json!({"priority": 1})).unwrap();
    assert_eq!(world.tolerance(task), span("1h"));
    world.edit(task, json!({"within": "30m"})).unwrap();
    world.restart();
    assert_eq!(world.tolerance(task), span("30m"));
}

#[test]
fn a_dead_runners_attempt_is_lost_and_repeated_only_with_retries() {
    let mut world = World::new("cpus = 2");
    let tasks = [world.add(json!({})), world.add(json!({"retries": 1, "backoff": "0s"}))];
    world.kill_runner();
    world.connect();
    assert_eq!((world.states(tasks), world.topics()), ("failed running".into(), vec![Topic::Lost; 2]));
}

#[test]
fn an_attempt_that_never_reached_its_runner_leaves_no_trace() {
    let mut world = World::new("");
    let tasks = [world.add(json!({})), world.add(json!({}))];
    let (attempt, started_at, end) = world.exit(tasks[0], Success);
    world.scheduler.finished(attempt, started_at, end, world.now);
    world.commit();
    world.recover();
    assert_eq!(world.states(tasks), "succeeded running");

    world.scheduler.drain(None, true);
    world.connect();
    assert_eq!((world.states(tasks), world.disk.tasks[&Id(tasks[1])].2.len()), ("succeeded queued".into(), 0));
    world.scheduler.drain(None, false);
    world.settle();
    assert_eq!(world.runner.running[&Id(tasks[1])].attempt.id.number, 1);
}

#[test]
fn finished_work_is_removed_after_keep_and_ids_are_not_reused() {
    let mut world = World::new("keep = '1h'");
    let job = world.add(json!({"tasks": [{}, {}]}));
    world.finish(job + 1, Success);
    world.wait(span("2h"));
    world.finish(job + 2, Exit);
    world.wait(span("59m"));
    assert_eq!(world.counts(), "1 succeeded, 1 failed");
    world.wait(span("3m"));
    world.restart();
    assert_eq!((world.counts(), world.add(json!({}))), ("no tasks".into(), job + 3));
}

#[test]
fn time_that_is_in_doubt_ages_neither_tasks_nor_keys() {
    let mut world = World::new("keep = '1h'");
    let keyed = world.add(json!({"key": "once"}));
    world.finish(keyed, Success);
    world.wait(span("2h"));
    let recent = world.add(json!({}));
    world.finish(recent, Success);
    world.scheduler.keep_longer(span("40d"));
    world.wait(span("40d"));
    assert_eq!((world.add(json!({"key": "once"})), world.counts()), (keyed, "1 succeeded".into()));
    world.scheduler.keep_longer(span("0s"));
    world.settle();
    assert_eq!(world.counts(), "no tasks");
}

#[test]
fn a_silent_nodes_attempts_stand_until_lost_after_or_its_removal() {
    let mut world = World::new("cpus = 2");
    let tasks = [world.add(json!({})), world.add(json!({"lost_after": "1m"}))];
    world.scheduler.disconnect(&Node::local());
    world.scheduler.went_silent(&Node::local(), world.now);
    world.wait(span("1h"));
    assert_eq!(world.states(tasks), "running failed");
    assert_eq!(world.topics(), [Topic::Silent, Topic::Silent, Topic::Lost]);
    world.scheduler.remove_node(&Node::local(), world.now);
    assert_eq!(world.states(tasks), "failed failed");
}

#[test]
fn an_owner_who_fills_the_queue_leaves_others_a_little_room() {
    let mut world = World::new("max_tasks = 200");
    world.add(json!({"tasks": vec![json!({}); 200]}));
    let accepted =
        ["alice", "bob", "bob", "bob"].map(|owner| world.offer(submission(&owner.into(), json!({}))).is_ok());
    assert_eq!(accepted, [false, true, true, false]);
}
