//! A log, a result and a process belong to one attempt, whatever happens to ids.

use std::{
    fs,
    io::{Read, Write},
    path::PathBuf,
};

use duly::{
    model::{Id, Outcome, State},
    protocol::api::{Altered, Imported},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Daemon, gate, until};

fn log_files(daemon: &Daemon, task: u64) -> Vec<PathBuf> {
    let files = fs::read_dir(daemon.state.join("runner/logs")).unwrap().flatten();
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with(&format!("{task}.")))
        .map(|file| file.path())
        .collect()
}

fn start_afresh(daemon: &mut Daemon) {
    daemon.end(Signal::SIGTERM);
    for entry in fs::read_dir(&daemon.state).unwrap().flatten().filter(|entry| entry.file_name() != "runner") {
        _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
    }
    daemon.resume();
}

/// Removes a task and puts its log back, as if the runner had not been told. Then waits for a sweep to remove the log.
fn sweep(daemon: &mut Daemon) {
    let id = daemon.finished(daemon.sh("echo out")).id;
    let log = log_files(daemon, id.0).into_iter().max().unwrap();
    daemon.post(&format!("/v1/tasks/{id}/remove"), json!({})).ok::<Altered>();
    until("its log has gone", || (!log.exists()).then_some(()));
    daemon.end(Signal::SIGKILL);
    fs::write(&log, "").unwrap();
    daemon.resume();
    until("it has gone again", || (!log.exists()).then_some(()));
}

#[test]
fn a_log_that_outlived_its_task_in_a_crash_goes_and_no_other_does() {
    let mut daemon = Daemon::start("");
    daemon.finished(daemon.sh("echo out"));
    // Of an id that this store has not given out.
    fs::write(daemon.state.join("runner/logs/4.1"), "").unwrap();
    sweep(&mut daemon);
    assert_eq!([1, 4].map(|task| log_files(&daemon, task).len()), [1, 1]);
}

#[test]
fn a_new_store_neither_shows_nor_removes_the_logs_that_a_restore_then_finds() {
    let mut daemon = Daemon::start("");
    daemon.wait(&["one", "two", "three"].map(|word| daemon.sh(&format!("echo {word}"))));
    let export = daemon.get("/v1/export").text();
    start_afresh(&mut daemon);
    assert_eq!(daemon.log(daemon.finished(daemon.sh("true")).id), "");
    sweep(&mut daemon);

    assert!(daemon.send("POST /v1/import", export).ok::<Imported>().renumbered);
    assert_eq!([1, 3, 4, 5].map(|id| daemon.log(Id(id))), ["", "one\n", "two\n", "three\n"]);
    daemon.post("/v1/tasks/3/remove", json!({})).ok::<Altered>();
    until("the log has gone with its task", || log_files(&daemon, 1).is_empty().then_some(()));
    assert_eq!(daemon.log(Id(5)), "three\n");
}

#[test]
fn an_attempt_of_an_old_store_is_not_taken_for_a_new_one() {
    let mut daemon = Daemon::start("");
    daemon.add(json!({ "command": format!("trap '' TERM; echo old; echo > started; {}; exit 7", gate("go")), "kill_grace": "1h" }));
    daemon.until_lines("started", 1);
    start_afresh(&mut daemon);
    let new = daemon.sh(&format!("echo new; touch go; {}", gate("end")));
    daemon.write("go", "");
    daemon.write("end", "");
    assert_eq!((daemon.finished(new).state, daemon.log(new).as_str()), (State::Succeeded, "new\n"));
}

#[test]
fn an_attempt_that_a_restore_forgot_is_not_taken_for_its_repetition() {
    let mut daemon = Daemon::start("");
    daemon.post("/v1/drain", json!({})).ok::<Value>();
    let id = daemon.sh("test -e ran || { touch ran; echo first; }");
    let export = daemon.get("/v1/export").text();
    daemon.post("/v1/resume", json!({})).ok::<Value>();
    daemon.finished(id);
    start_afresh(&mut daemon);
    daemon.send("POST /v1/import", export).ok::<Imported>();
    assert_eq!((daemon.finished(id).attempts[0].outcome, daemon.log(id).as_str()), (Some(Outcome::Success), ""));
}

#[test]
fn a_task_that_is_imported_on_another_machine_shows_that_its_log_is_not_there() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    old.finished(old.sh("echo mine"));
    new.send("POST /v1/import", old.get("/v1/export").text()).ok::<Imported>();
    new.runner_pid();
    assert_eq!(new.log(Id(1)), "\n[duly: 5 bytes are missing here]\n");

    // One stream alone cannot show a gap, so its body is broken off.
    let (mut socket, mut answer) = (new.connect().unwrap(), String::new());
    socket.write_all(b"GET /v1/tasks/1/log?format=stdout HTTP/1.1\r\nHost: duly\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(!answer.ends_with("\r\n0\r\n\r\n"), "{answer}");
}

#[test]
fn a_task_that_is_retried_without_end_keeps_only_its_latest_attempts_and_their_logs() {
    let daemon = Daemon::start("");
    let command = "echo $DULY_ATTEMPT; test $DULY_ATTEMPT = 104";
    let id = daemon.add(json!({ "command": command, "retries": 4_000_000_000u32, "backoff": "0s" }));
    let numbers = |daemon: &Daemon| Vec::from_iter(daemon.finished(id).attempts.iter().map(|attempt| attempt.number));
    assert_eq!(numbers(&daemon), Vec::from_iter(5..=104));
    until("the oldest logs are gone", || (log_files(&daemon, id.0).len() == 100).then_some(()));
    daemon.get(&format!("/v1/tasks/{id}/log?attempt=4")).refused(404, "no longer kept");
    assert_eq!(daemon.get(&format!("/v1/tasks/{id}/log?attempt=5")).text(), "5\n");

    let other = Daemon::start("");
    other.send("POST /v1/import", daemon.get("/v1/export").body).ok::<Imported>();
    assert_eq!(numbers(&other), numbers(&daemon));
}
