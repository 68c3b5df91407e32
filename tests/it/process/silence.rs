//! A runner that hangs, and resumes.

use std::process::Command;

use duly::model::State;
use nix::sys::signal::Signal;

use crate::harness::{Daemon, binary, gate, signal, until};

/// A stopped runner, which resumes even if the test fails.
struct Stopped(u32);

impl Stopped {
    fn new(runner: u32) -> Self {
        signal(runner, Signal::SIGSTOP);
        let is_stopped = || std::fs::read_to_string(format!("/proc/{runner}/stat")).unwrap().contains(") T ");
        until("the runner has stopped", || is_stopped().then_some(()));
        Self(runner)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        signal(self.0, Signal::SIGCONT);
    }
}

fn says(daemon: &Daemon, words: &str) -> String {
    let output = Command::new(binary()).arg("--socket").arg(&daemon.socket).args(words.split(' ')).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_runner_that_hangs_is_reported_and_loses_nothing_when_it_resumes() {
    let daemon = Daemon::start("");
    let running = daemon.sh(&format!("echo >> first; {}; echo out", gate("go")));
    daemon.until_lines("first", 1);
    let runner = daemon.runner_pid();
    let stopped = Stopped::new(runner);
    let handed_over = daemon.sh("echo >> second");
    daemon.write("go", "");

    daemon.until_state(handed_over, State::Queued);
    let queued = daemon.sh("echo >> third");
    assert!(says(&daemon, &format!("why {running}")).starts_with("It has started, but the runner does not answer"));
    for task in [handed_over, queued] {
        assert!(says(&daemon, &format!("why {task}")).starts_with("Queued: the runner does not answer."));
    }
    assert!(says(&daemon, "status").contains("the runner does not answer"));
    assert_eq!(daemon.metric("duly_runners_connected"), 0.0);
    daemon.get(&format!("/v1/tasks/{running}/log")).refused(503, "does not answer");

    drop(stopped);
    for (task, file) in [(running, "first"), (handed_over, "second"), (queued, "third")] {
        let task = daemon.finished(task);
        assert_eq!((task.state, task.attempts.len(), daemon.read(file).as_str()), (State::Succeeded, 1, "\n"));
    }
    assert_eq!((daemon.log(running).as_str(), daemon.runner_pid()), ("out\n", runner));
    assert!(!says(&daemon, "status").contains("does not answer"));
}

#[test]
fn scrapes_find_out_that_an_idle_runner_hangs() {
    let daemon = Daemon::start("");
    let _stopped = Stopped::new(daemon.runner_pid());
    until("the metric shows it", || (daemon.metric("duly_runners_connected") == 0.0).then_some(()));
}

#[test]
fn a_daemon_that_starts_beside_a_hung_runner_says_so() {
    let mut daemon = Daemon::start("");
    let _stopped = Stopped::new(daemon.runner_pid());
    daemon.restart(Signal::SIGKILL);
    until("the status shows it", || says(&daemon, "status").contains("the runner does not answer").then_some(()));
}
