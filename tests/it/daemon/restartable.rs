//! A restartable task gives up its resources to a due task, and runs again afterwards.

use duly::model::{Id, Outcome, State};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Daemon, gate};

/// Starts a task that saves a checkpoint on SIGTERM, and then the due task that needs its GPU.
fn preempt() -> (Daemon, Id, Id) {
    let daemon = Daemon::start("resources.gpu = 1");
    let save = format!("echo saving >> steps; {}; echo saved >> steps; exit 0", gate("saved"));
    let command = format!("trap '{save}' TERM; echo training >> steps; {}; test -e fixed", gate("end"));
    let train = daemon.add(json!({
        "command": command, "needs": { "gpu": 1 }, "restartable": true, "kill_grace": "10m", "retries": 1, "backoff": "0s",
    }));
    daemon.until_lines("steps", 1);
    let due = daemon.add(json!({ "command": "echo due >> steps", "needs": { "gpu": 1 }, "within": "1m" }));
    daemon.until_lines("steps", 2);
    assert_eq!(daemon.task(due).state, State::Queued);
    (daemon, train, due)
}

/// The task fails twice after it was preempted, which shows that it still had its one retry.
fn check_ending(daemon: &Daemon, train: Id, due: Id) {
    assert_eq!(daemon.finished(due).state, State::Succeeded);
    daemon.write("end", "");
    let outcomes = Vec::from_iter(daemon.finished(train).attempts.iter().map(|attempt| attempt.outcome));
    assert_eq!(outcomes, [Outcome::Preempted, Outcome::Exit, Outcome::Exit].map(Some));
    assert_eq!(daemon.read("steps"), "training\nsaving\nsaved\ndue\ntraining\ntraining\n");
}

#[test]
fn it_saves_its_work_and_is_queued_again_with_all_its_retries() {
    let (daemon, train, due) = preempt();
    daemon.write("saved", "");
    check_ending(&daemon, train, due);
}

#[test]
fn the_daemon_may_restart_while_it_saves() {
    let (mut daemon, train, due) = preempt();
    daemon.restart(Signal::SIGKILL);
    daemon.runner_pid();
    daemon.write("saved", "");
    check_ending(&daemon, train, due);
}

#[test]
fn it_may_stop_while_the_daemon_is_away() {
    let (mut daemon, train, due) = preempt();
    daemon.end(Signal::SIGKILL);
    daemon.write("saved", "");
    daemon.until_lines("steps", 3);
    daemon.resume();
    check_ending(&daemon, train, due);
}

#[test]
fn a_cancel_while_it_saves_is_final() {
    let (daemon, train, due) = preempt();
    daemon.post(&format!("/v1/tasks/{train}/cancel"), json!({})).ok::<serde_json::Value>();
    daemon.write("saved", "");
    assert_eq!((daemon.finished(due).state, daemon.finished(train).state), (State::Succeeded, State::Cancelled));
    assert_eq!(daemon.read("steps"), "training\nsaving\nsaved\ndue\n");
}
