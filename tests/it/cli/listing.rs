//! `ls`, over several pages and while tasks change state.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixListener,
    process::Command,
    thread,
};

use duly::model::State;
use serde_json::{Value, json};

use crate::harness::{Daemon, binary, gate};

fn ls(socket: &std::path::Path, arguments: &str) -> (String, String) {
    let mut command = Command::new(binary());
    let output = command.arg("--socket").arg(socket).arg("ls").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).into()
}

/// Runs `ls` through a relay, which calls `interfere` just before the daemon is asked for the tasks in `state`.
fn ls_with_interference(daemon: &Daemon, state: &str, interfere: impl Fn() + Sync) -> (String, String) {
    let relay = daemon.folder.join(format!("relay-{state}"));
    let listener = UnixListener::bind(&relay).unwrap();
    let done = std::sync::atomic::AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for client in listener.incoming().take_while(|_| !done.load(std::sync::atomic::Ordering::SeqCst)) {
                let (mut client, mut server) = (client.unwrap(), daemon.connect().unwrap());
                let (mut answers, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                scope.spawn(move || io::copy(&mut answers, &mut back).ok());
                let mut request = [0; 4096];
                while let Ok(length @ 1..) = client.read(&mut request) {
                    if String::from_utf8_lossy(&request[..length]).contains(&format!("state={state}")) {
                        interfere();
                    }
                    server.write_all(&request[..length]).unwrap();
                }
                server.shutdown(Shutdown::Both).ok();
            }
        });
        let listed = std::panic::catch_unwind(|| ls(&relay, "-n 12"));
        done.store(true, std::sync::atomic::Ordering::SeqCst);
        std::os::unix::net::UnixStream::connect(&relay).unwrap();
        listed.unwrap()
    })
}

#[test]
fn a_task_that_moves_on_during_a_listing_is_listed_once() {
    let daemon = Daemon::start("");
    daemon.post("/v1/drain", json!({})).ok::<Value>();
    let task = daemon.sh(&gate("go"));
    let start = || {
        daemon.post("/v1/resume", json!({})).ok::<Value>();
        daemon.until_state(task, State::Running);
    };
    let (table, _) = ls_with_interference(&daemon, "queued", start);
    assert!(table.lines().count() == 2 && table.contains("running"), "{table}");

    let end = || {
        daemon.write("go", "");
        daemon.finished(task);
    };
    let (table, notes) = ls_with_interference(&daemon, "succeeded", end);
    assert!(table.lines().count() == 2 && table.contains("succeeded"), "{table}");
    assert!(!notes.contains("shown"), "{notes}");
}

#[test]
fn a_listing_of_many_pages_is_one_document_or_one_table() {
    let daemon = Daemon::start("");
    daemon.submit(json!({ "defaults": { "command": "true", "at": "1h" }, "tasks": vec![json!({}); 10_001] }));
    let last = daemon.add(json!({ "command": "needle", "at": "1h" }));
    let document = |arguments| serde_json::from_str::<Value>(&ls(&daemon.socket, arguments).0).unwrap();

    let all = document("--all --json");
    assert_eq!(all["tasks"].as_array().unwrap().len(), 10_002);
    assert_eq!(json!([all["next"], all["counts"]["waiting"]]), json!([null, 10_002]));
    let some = document("-n 1500 --json");
    assert_eq!((some["tasks"].as_array().unwrap().len(), &some["next"]), (1500, &json!("1501")));
    assert_eq!(document("--search needle --json")["tasks"][0]["id"], json!(last));
    assert_eq!(document("--state failed --all --json")["tasks"], json!([]));
    assert_eq!(ls(&daemon.socket, "--all").0.lines().count(), 1 + 10_002);
}
