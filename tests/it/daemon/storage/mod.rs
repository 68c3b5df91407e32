//! A store that is deleted, damaged or short of room.

mod root;

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Daemon, until};

#[test]
fn a_daemon_whose_store_is_deleted_or_moved_acknowledges_nothing_and_says_why() {
    for is_moved in [false, true] {
        let mut daemon = Daemon::start("");
        let store = daemon.state.join("store");
        if is_moved { fs::rename(store, daemon.folder.join("away")) } else { fs::remove_dir_all(store) }.unwrap();
        let answer = daemon.try_send("POST /v1/tasks", "application/json", br#"{"command": "true"}"#);
        assert!(!answer.is_ok_and(|answer| answer.status == 201));
        until("it has gone", || daemon.try_send("GET /v1/status", "", b"").err());
        assert_eq!(daemon.exit().code(), Some(1));
        assert!(daemon.read("daemon.log").contains("has been deleted or moved"));
    }
}

#[test]
fn a_daemon_that_is_never_stopped_still_keeps_a_backup() {
    let mut daemon = Daemon::start("");
    daemon.add(json!({ "command": "echo precious", "at": "1h" }));
    until("it is backed up", || daemon.read("state/store/export.jsonl").contains("precious").then_some(()));
    daemon.end(Signal::SIGKILL);
    fs::write(daemon.state.join("store/journal"), "").unwrap();
    assert!(daemon.fail_to_start().contains(&format!("`duly restore --state {}`", daemon.state.display())));
}
