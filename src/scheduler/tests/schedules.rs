use serde_json::{Value, json};

use super::world::*;
use crate::model::{Outcome::*, *};

/// It is midnight in the schedule's zone.
fn scheduled(mut job: Value) -> World {
    let mut world = World::new("cpus = 100");
    (job["name"], job["timezone"], job["tasks"]) = (json!("s"), json!("UTC"), json!([{"command": "true"}]));
    let schedule = Schedule::new(alice().owner, serde_json::from_value::<JobSpec>(job).unwrap().into()).unwrap();
    world.scheduler.put_schedule(schedule, world.now).unwrap();
    world.settle();
    world
}

#[test]
fn overlap_decides_what_a_firing_does_during_a_run() {
    let cases = [
        ("wait", "1 running, 1 failed", vec![Topic::Merged, Topic::Failed]),
        ("skip", "1 failed", vec![Topic::Skipped, Topic::Skipped, Topic::Failed]),
        ("allow", "2 running, 1 failed", vec![Topic::Failed]),
    ];
    for (overlap, counts, topics) in cases {
        let mut world = scheduled(json!({"schedule": "* * * * *", "overlap": overlap}));
        world.wait(span("3m"));
        world.restart();
        world.finish(2, Exit);
        assert_eq!((world.counts().as_str(), world.topics()), (counts, topics), "{overlap}");
    }
}

#[test]
fn one_run_catches_up_on_all_that_were_missed() {
    for (catch_up, counts) in [(true, "1 running"), (false, "no tasks")] {
        let mut world = scheduled(json!({"schedule": "@hourly", "overlap": "allow", "catch_up": catch_up}));
        world.now = world.now + span("9h30m");
        world.restart();
        world.restart();
        assert_eq!(world.counts(), counts);
    }
}

#[test]
fn a_clock_set_back_a_year_does_not_stall_a_schedule() {
    let mut world = scheduled(json!({"schedule": "0 1 * * *", "overlap": "allow"}));
    world.wait(span("2h"));
    world.now.wall = world.now.wall - span("365d");
    world.settle();
    world.wait(span("1d"));
    assert_eq!(world.counts(), "2 running");
}

#[test]
fn a_clock_set_back_a_little_repeats_no_fixed_time() {
    let mut world = scheduled(json!({"schedule": "0 1 * * *", "overlap": "allow"}));
    world.wait(span("1h10m"));
    world.now.wall = world.now.wall - span("30m");
    world.settle();
    world.wait(span("2h"));
    assert_eq!(world.counts(), "1 running");
}

#[test]
fn a_successor_whose_clock_is_behind_repeats_no_firing() {
    for schedule in ["*/4 * * * * *", "@every 4s"] {
        let mut world = scheduled(json!({"schedule": schedule, "overlap": "allow"}));
        world.wait(span("21s"));
        world.now.wall = world.now.wall - span("12s");
        world.restart();
        world.wait(span("14s"));
        assert_eq!(world.counts(), "5 running", "{schedule}");
        world.wait(span("1s"));
        assert_eq!(world.counts(), "6 running", "{schedule}");
    }
}

#[test]
fn a_pause_is_not_made_up_for() {
    let mut world = scheduled(json!({"schedule": "@every 90s"}));
    for (paused, time, counts) in [(true, "1h", "no tasks"), (false, "89s", "no tasks"), (false, "1s", "1 running")] {
        world.scheduler.pause_schedule(&alice().owner, "s", paused, world.now).unwrap();
        world.settle();
        world.wait(span(time));
        assert_eq!(world.counts(), counts);
    }
}

#[test]
fn a_schedule_whose_time_zone_is_gone_is_reported_and_can_be_removed() {
    let mut world = World::new("");
    let job = json!({"name": "s", "schedule": "@daily", "timezone": "Mars/Olympus", "tasks": [{"command": "true"}]});
    world.disk.apply(Change::Schedule(alice().owner, serde_json::from_value::<JobSpec>(job).unwrap().into()));
    world.restart();
    world.scheduler.remove_schedule(&alice().owner, "s").unwrap();
    world.settle();
    world.restart();
    assert_eq!(world.topics(), [Topic::Refused]);
}
