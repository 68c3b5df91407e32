//! Processes that outlive an attempt's first.

use std::fs;

use duly::{
    model::{Duration, Outcome},
    protocol::runner::{Launch, Request},
};

use super::rig::{Rig, frames, numbers, state, until};

fn bash(rig: &mut Rig, script: &str, kill_grace: Duration) -> Launch {
    Launch { kill_grace, ..rig.launch(&["bash", "-c", script]) }
}

#[test]
fn those_that_are_finishing_its_work_get_to_finish() {
    let mut rig = Rig::start();
    let scripts = [
        "seq 10000 > >(sleep 2; cat > out); :",
        "seq 10000 > >(cat > part; sleep 2; mv part out); :",
        "(for ((i = 0; i < 300000; i++)); do :; done; seq 10000 > out) &",
    ];
    for script in scripts {
        fs::write(rig.path("out"), "").unwrap();
        let launch = bash(&mut rig, script, Duration::HOUR);
        let (end, _) = rig.run(launch);
        assert_eq!((end.outcome, end.message), (Outcome::Success, None));
        assert!(fs::read(rig.path("out")).unwrap() == numbers(10_000), "{script}");
    }
}

#[test]
fn one_that_polls_is_idle() {
    let mut rig = Rig::start();
    let launch = bash(&mut rig, "while sleep 2; do :; done &", Duration::HOUR);
    let (end, _) = rig.run(launch);
    assert_eq!((end.outcome, end.message), (Outcome::Success, None));
}

#[test]
fn cutting_one_off_at_work_is_no_success() {
    let mut rig = Rig::start();
    for (script, outcome) in [("", Outcome::Leftovers), ("exit 3", Outcome::Exit)] {
        let launch = bash(&mut rig, &format!("while :; do :; done & {script}"), Duration::SECOND);
        let (end, _) = rig.run(launch);
        assert!(
            end.outcome == outcome && end.message.as_ref().unwrap().contains("(bash) were still at work"),
            "{end:?}"
        );
    }
}

#[test]
fn one_that_works_through_its_input_outlasts_the_grace_but_not_a_cancel() {
    let mut rig = Rig::start();
    let script =
        "echo $$ >>pids; echo > >(SECONDS=0; while ((SECONDS < 3)); do :; done; touch late; while :; do :; done); :";
    let launch = bash(&mut rig, script, Duration::SECOND);
    let (attempt, first) = (rig.begin(launch), rig.pids(1)[0]);
    until("it is past the grace", || (state(first).is_none() && rig.path("late").exists()).then_some(()));
    rig.send(Request::Cancel(attempt));
    assert_eq!(rig.end(attempt).outcome, Outcome::Cancelled);
}

#[test]
fn one_that_waits_for_a_slow_client_is_not_idle() {
    let mut rig = Rig::start();
    let launch = Launch { attached: true, ..bash(&mut rig, "seq 1000000 &", Duration::MINUTE) };
    let attempt = rig.begin(launch);
    let client = rig.attach(attempt.task);
    let meanwhile = rig.launch(&["sleep", "2"]);
    rig.run(meanwhile);
    assert!(frames(&client)[0].1 == numbers(1_000_000));
    assert_eq!(rig.end(attempt).outcome, Outcome::Success);
}
