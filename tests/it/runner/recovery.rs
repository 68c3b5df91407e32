use std::fs;

use duly::{
    model::{AttemptId, Leftovers, Outcome},
    protocol::{
        paths,
        runner::{Hello, Request, VERSION},
    },
};
use nix::sys::signal::{Signal, kill};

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
    let attempt = rig.begin_shell("echo $$ >>pids; until [ -e go ]; do sleep 0.01; done; exit 7", |_| {});
    rig.pids(1);
    rig.disconnect();
    fs::write(rig.path("go"), "").unwrap();
    until("the result is saved", || {
        paths::runner_folder(&rig.path("state"), VERSION).join("results").exists().then_some(())
    });
    let hello = rig.restart(Signal::SIGKILL);
    assert_eq!((hello.finished[0].attempt, hello.finished[0].end.exit_code), (attempt, Some(7)));
}

fn outcomes(hello: &Hello) -> Vec<(AttemptId, Outcome)> {
    hello.finished.iter().map(|finished| (finished.attempt, finished.end.outcome)).collect()
}

/// Kills the runner twice over, with an attempt in every state.
pub fn check_that_a_crash_is_accounted_for(rig: &mut Rig) {
    let crashed = rig.connect().incarnation;
    let committed = rig.begin_shell("true", |_| {});
    rig.end(committed);
    rig.send(Request::Forget(vec![committed]));
    let running = rig.begin_shell("echo $$ >>pids; exec sleep 999", |_| {});
    rig.pids(1);
    // It waits for a client.
    rig.begin_shell("true", |launch| launch.attached = true);
    let reported = rig.begin_shell("sleep 999 & echo $! >>pids; exit 7", |launch| launch.leftovers = Leftovers::Keep);
    rig.end(reported);
    let pids = rig.pids(2);
    for _ in 0..2 {
        let hello = rig.restart(Signal::SIGKILL);
        assert_eq!(outcomes(&hello), [(running, Outcome::Lost), (reported, Outcome::Exit)]);
        assert!(hello.clean.contains(&crashed));
    }
    assert!(matches!(state(pids[0]), None | Some('Z')));
    assert!(matches!(state(pids[1]), Some('S' | 'R' | 'D')), "what a finished task left on purpose was killed");
    kill(pids[1], Signal::SIGKILL).unwrap();
}

#[test]
fn after_a_crash_the_next_runner_knows_which_attempts_had_started() {
    check_that_a_crash_is_accounted_for(&mut Rig::start());
}

#[test]
fn a_ledger_of_another_boot_vouches_for_nothing() {
    let mut rig = Rig::start();
    // The ledger starts with a length, two bytes of framing and then the boot's digest.
    let path = paths::runner_folder(&rig.path("state"), VERSION).join("started");
    let mut ledger = fs::read(&path).unwrap();
    ledger[8] ^= 1;
    fs::write(path, ledger).unwrap();
    assert_eq!(rig.restart(Signal::SIGKILL).clean, []);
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
    assert!(hello.running.is_empty() && hello.finished.iter().map(|it| it.end.outcome).eq([Outcome::Lost; 2]));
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

#[test]
fn a_runner_on_demand_exits_when_the_folder_for_its_results_is_gone() {
    crate::cli::shell::check(
        "$ duly add -c 'echo $PPID > runner.pid; gate go'; await test -s runner.pid; duly stop 2> /dev/null
         1
         $ rm -r .local/state/duly; touch go; await gone $(cat runner.pid)",
    );
}
