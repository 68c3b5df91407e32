use std::fs;

use duly::{
    model::{Duration, Leftovers, Outcome, Size},
    protocol::runner::{Report, Request},
};

use super::rig::{Rig, state, until};

/// Three sleepers: a plain child, one in a session of its own, and an orphan with no trace of where it came from.
pub const FAMILY: &str = "sleep 999 & echo $! >>pids
    setsid sh -c 'echo $$ >>pids; exec sleep 999' &
    (setsid env -i sh -c 'echo $$ >>pids; exec sleep 999' &)
    until [ $(wc -l <pids) = 3 ]; do sleep 0.01; done";

#[test]
fn cancelling_ends_the_whole_tree() {
    let mut rig = Rig::start();
    let attempt = rig.begin_shell(&format!("{FAMILY}; sleep 999"), |_| {});
    let pids = rig.pids(3);
    rig.send(Request::Cancel(attempt));
    assert_eq!(rig.end(attempt).outcome, Outcome::Cancelled);
    assert!(pids.into_iter().all(|pid| state(pid).is_none()));
}

#[test]
fn leftovers_are_ended_and_counted_and_a_neighbour_is_left_alone() {
    let mut rig = Rig::start();
    let neighbour = rig.begin_shell("until [ -e go ]; do sleep 0.01; done", |_| {});
    let attempt = rig.begin_shell(FAMILY, |_| {});
    let end = rig.end(attempt);
    assert_eq!((end.outcome, end.leftovers), (Outcome::Success, 3));
    assert!(rig.pids(3).into_iter().all(|pid| state(pid).is_none()));
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.end(neighbour).outcome, Outcome::Success);
}

#[test]
fn kept_leftovers_survive_their_output_and_later_tasks() {
    let mut rig = Rig::start();
    let wait_for = |file| format!("for i in $(seq 6000); do [ -e {file} ] && break; sleep 0.01; done");
    let script =
        format!("({}; seq 100000 && (({}; touch survived) &); touch forked) &", wait_for("go"), wait_for("again"));
    let attempt = rig.begin_shell(&script, |launch| launch.leftovers = Leftovers::Keep);
    assert!(rig.end(attempt).leftovers > 0);
    let later = rig.shell(&format!("touch go; {}", wait_for("forked")));
    assert_eq!(rig.run(later).0.leftovers, 0);
    fs::write(rig.path("again"), "").unwrap();
    until("the kept process finishes its work", || rig.path("survived").exists().then_some(()));
}

#[test]
fn a_cap_warns_and_then_kills_what_ignores_it() {
    let mut rig = Rig::start();
    let attempt = rig.begin_shell("trap '' TERM; sleep 999 & echo $! >>pids; wait", |launch| {
        (launch.cap, launch.kill_grace) = (Some(Duration::seconds(3)), Duration::SECOND.scaled(0.2));
    });
    let end = rig.end(attempt);
    assert_eq!((end.outcome, end.signal), (Outcome::Cap, Some(libc::SIGKILL)));
    assert!(end.ran >= Duration::SECOND.scaled(3.2), "{end:?}");
    assert_eq!(state(rig.pids(1)[0]), None);
}

#[test]
fn stated_memory_limits_the_sum_of_the_tree() {
    let mut rig = Rig::start();
    // `tail` holds the line that it has read for as long as its input is open.
    let hog = "(head -c 30000000 /dev/zero; sleep 999) | sh -c 'echo $$ >>pids; exec tail -n 1' &";
    let attempt = rig.begin_shell(&format!("{hog} {hog} wait"), |launch| launch.memory_limit = Some(Size(48 << 20)));
    let end = rig.end(attempt);
    assert_eq!(end.outcome, Outcome::Memory);
    assert!(end.peak_memory > Size(40 << 20), "{end:?}");
    assert!(rig.pids(2).into_iter().all(|pid| state(pid).is_none()));
}

#[test]
fn use_is_sampled_while_it_runs_and_totalled_at_its_end() {
    let mut rig = Rig::start();
    let attempt = rig.begin_shell("(while :; do :; done) & wait", |_| {});
    let load = rig.report(|report| match report {
        Report::Load(load) if load.attempts.iter().any(|(id, used)| *id == attempt && used.cpus.0 > 0) => {
            Some(load.clone())
        }
        _ => None,
    });
    assert!(load.used.cpus.0 > 0 && load.used.cpus <= load.total.cpus && load.used.memory < load.total.memory);
    rig.send(Request::Cancel(attempt));
    let end = rig.end(attempt);
    assert!(end.cpu > Duration::ZERO && end.peak_memory > Size::ZERO, "{end:?}");
}
