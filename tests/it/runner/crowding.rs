//! The guard on memory that no task stated.

use std::fs;

use duly::{
    model::{AttemptId, Duration, Outcome, Size},
    protocol::runner::{Launch, Report, Request},
};

use super::rig::{Rig, until};

/// Perl that waits for the file `NAME.grow`, takes 160 MiB in steps, makes `NAME.full`, and works until `NAME.end`.
const HOG: &str = r#"$name = shift; open(F, ">>pids"); print F "$$\n"; close F;
    select(undef, undef, undef, 0.02) until -e "$name.grow";
    for (1..40) { $data[$_] = "a"; $data[$_] x= 4 << 20; select(undef, undef, undef, 0.05) }
    open(F, ">$name.full");
    until (-e "$name.end") { $until = (times)[0] + 0.02; 1 while (times)[0] < $until; select(undef, undef, undef, 0.05) }"#;

fn touch(rig: &Rig, file: &str) {
    fs::write(rig.path(file), "").unwrap();
}

fn hog(rig: &mut Rig, name: &str, change: impl FnOnce(&mut Launch)) -> AttemptId {
    let mut launch = rig.launch(&["perl", "-e", HOG, name]);
    change(&mut launch);
    rig.begin(launch)
}

fn wait_until_full(rig: &Rig, name: &str) {
    until("it has all of its memory", || rig.path(&format!("{name}.full")).exists().then_some(()));
}

/// A runner with a budget of 220 MiB, of which the attempt `first` holds 160.
fn nearly_full() -> (Rig, AttemptId) {
    let mut rig = Rig::start();
    rig.send(Request::MemoryBudget(Size(220 << 20)));
    touch(&rig, "first.grow");
    let first = hog(&mut rig, "first", |_| {});
    wait_until_full(&rig, "first");
    (rig, first)
}

fn wait_until_crowded(rig: &mut Rig, attempt: AttemptId) {
    rig.report(|report| matches!(report, Report::Load(load) if load.crowded.contains(&attempt)).then_some(()));
}

/// Lets a second or so pass for each of `count` samples in which `attempt` is crowded.
fn stay_crowded(rig: &mut Rig, attempt: AttemptId, count: usize) {
    (0..count).for_each(|_| wait_until_crowded(rig, attempt));
}

#[test]
fn a_growing_attempt_waits_for_room_and_its_cap_waits_too() {
    let (mut rig, first) = nearly_full();
    ["second.grow", "second.end"].into_iter().for_each(|file| touch(&rig, file));
    let second = hog(&mut rig, "second", |launch| launch.cap = Some(Duration::seconds(8)));
    stay_crowded(&mut rig, second, 10);
    assert!(!rig.path("second.full").exists());
    touch(&rig, "first.end");
    assert_eq!([first, second].map(|attempt| rig.end(attempt).outcome), [Outcome::Success; 2]);
}

#[test]
fn the_guard_works_without_a_daemon_and_a_crowded_attempt_can_be_cancelled() {
    let (mut rig, _) = nearly_full();
    let second = hog(&mut rig, "second", |_| {});
    let witness = hog(&mut rig, "witness", |launch| launch.pausable = false);
    rig.pids(3);
    rig.disconnect();
    ["second.grow", "witness.grow"].into_iter().for_each(|file| touch(&rig, file));
    wait_until_full(&rig, "witness");
    rig.connect();
    stay_crowded(&mut rig, second, 2);
    assert!(!rig.path("second.full").exists());
    for attempt in [second, witness] {
        rig.send(Request::Cancel(attempt));
        assert_eq!(rig.end(attempt).outcome, Outcome::Cancelled);
    }
}

#[test]
fn a_crowded_attempt_resumes_when_the_one_that_holds_the_memory_waits_for_it() {
    let mut rig = Rig::start();
    rig.send(Request::MemoryBudget(Size(220 << 20)));
    let script = r#"$data = "a"; $data x= 160 << 20; open(F, ">second.grow"); sleep 1 until -e "second.full""#;
    let launch = rig.launch(&["perl", "-e", script]);
    let first = rig.begin(launch);
    touch(&rig, "second.end");
    let second = hog(&mut rig, "second", |_| {});
    wait_until_crowded(&mut rig, second);
    assert_eq!([first, second].map(|attempt| rig.end(attempt).outcome), [Outcome::Success; 2]);
}
