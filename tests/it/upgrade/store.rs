//! What a released daemon leaves when it is killed in the middle of its work.

use std::collections::BTreeSet;

use duly::protocol::api::Altered;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Api, Daemon, until};

fn released() -> Daemon {
    let (mut daemon, program) = (Daemon::new(""), std::env::var("DULY_RELEASED").expect("DULY_RELEASED is set"));
    daemon.setup = format!("exec '{program}' daemon --config duly.toml --state \"$1\"");
    daemon.resume();
    daemon.setup.clear();
    daemon
}

/// It started brief tasks before it had recorded them.
#[test]
#[ignore = "needs DULY_RELEASED"]
fn brief_tasks_run_exactly_once() {
    for round in 1..=8 {
        let mut daemon = released();
        let task = json!({ "command": "echo $DULY_TASK_ID >> starts", "estimate": "1ms" });
        let job = daemon.submit(json!({ "defaults": task, "tasks": vec![json!({}); 400] }));
        daemon.until_lines("starts", 30 * round);
        daemon.restart(Signal::SIGKILL);
        assert!(daemon.wait(&[job]).tasks.all_succeeded());
        let starts = daemon.read("starts");
        assert_eq!((starts.lines().count(), BTreeSet::from_iter(starts.lines()).len()), (400, 400));
    }
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn a_bulk_order_is_finished() {
    let mut daemon = released();
    let job = daemon.submit(json!({ "defaults": { "command": "true", "at": "1h" }, "tasks": vec![json!({}); 40_000] }));
    let (api, before) = (Api::clone(&daemon), daemon.metric("duly_commit_seconds_count"));
    std::thread::spawn(move || api.try_send(&format!("POST /v1/tasks/{job}/cancel"), "", b""));
    until("some of it is done", || (daemon.metric("duly_commit_seconds_count") > before + 2.0).then_some(()));
    daemon.restart(Signal::SIGKILL);
    assert_eq!(daemon.wait(&[job]).tasks.to_string(), "40000 cancelled");
    assert_eq!(daemon.post(&format!("/v1/tasks/{job}/remove"), json!({})).ok::<Altered>().tasks, 40_000);
}
