use std::fs;

use duly::{model::Outcome, protocol::runner::Request};
use nix::sys::signal::Signal;

use super::{
    rig::{Rig, state, until},
    trees::FAMILY,
};

#[test]
fn an_attempt_starts_once_and_its_result_is_kept_until_it_is_forgotten() {
    let mut rig = Rig::start();
    let launch = rig.shell("echo >>starts; until [ -e go ]; do sleep 0.01; done; exit 7");
    let attempt = rig.begin(launch.clone());
    until("it starts", || rig.path("starts").exists().then_some(()));
    assert_eq!(rig.connect().running, [attempt]);
    rig.begin(launch.clone());
    fs::write(rig.path("go"), "").unwrap();
    rig.end(attempt);
    assert_eq!(rig.connect().finished[0].end.exit_code, Some(7));
    rig.begin(launch);
    rig.send(Request::Forget(vec![attempt]));
    let count = rig.shell("sleep 0.1; wc -l <starts");
    assert_eq!(rig.run(count).1.trim(), "1");
    assert!(rig.connect().finished.iter().all(|finished| finished.attempt != attempt));
}

#[test]
fn a_result_that_no_daemon_took_survives_the_runners_crash() {
    let mut rig = Rig::start();
    let crashed = rig.connect().incarnation;
    let attempt = rig.begin_shell("echo $$ >>pids; until [ -e go ]; do sleep 0.01; done; exit 7", |_| {});
    rig.pids(1);
    rig.disconnect();
    fs::write(rig.path("go"), "").unwrap();
    until("the result is saved", || rig.path("state/v2/results").exists().then_some(()));
    let hello = rig.restart(Signal::SIGKILL);
    assert_eq!((hello.finished[0].attempt, hello.finished[0].end.exit_code), (attempt, Some(7)));
    assert!(!hello.clean.contains(&crashed));
}

#[test]
fn a_new_runner_first_kills_what_the_last_one_left() {
    let mut rig = Rig::start();
    rig.begin_shell(&format!("{FAMILY}; echo $$ >>pids; exec env -i sleep 999"), |_| {});
    rig.pids(4);
    // This one's first process dies with the runner, so its child goes to init.
    rig.begin_shell("setsid sleep 999 & echo $! >>pids; while echo; do sleep 0.01; done", |_| {});
    let pids = rig.pids(5);
    let hello = rig.restart(Signal::SIGKILL);
    assert!(hello.running.is_empty() && hello.finished.is_empty());
    assert!(pids.into_iter().all(|pid| matches!(state(pid), None | Some('Z'))));
}

#[test]
fn a_runner_that_is_stopped_ends_its_tasks_and_leaves_a_clean_mark() {
    let mut rig = Rig::start();
    let stopped = rig.connect().incarnation;
    rig.begin_shell("echo $$ >>pids; exec sleep 999", |_| {});
    let pid = rig.pids(1)[0];
    let hello = rig.restart(Signal::SIGTERM);
    assert_eq!((hello.clean, hello.finished[0].end.outcome, state(pid)), (vec![stopped], Outcome::Lost, None));
}
