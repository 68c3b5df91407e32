//! Events, and the commands that they go to.

use std::io::BufRead;

use duly::{
    model::{State, Topic},
    protocol::api::{Event, Message},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Daemon, gate, signal, until};

fn messages(daemon: &Daemon, count: usize) -> Vec<Message> {
    daemon.until_lines("told", count).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Notify commands run in their user's home.
fn here(daemon: &Daemon, script: &str) -> String {
    format!("cd {}; {script}", daemon.folder.display())
}

#[test]
fn the_configured_command_hears_of_everything_that_needs_attention() {
    let mut daemon = Daemon::new("");
    daemon.configure(&format!("cpus = 1\n[notify]\nwaiting = '100ms'\ncommand = '{}'", here(&daemon, "cat >> told")));
    daemon.resume();
    daemon.wait(&[daemon.sh("true"), daemon.sh("false"), daemon.add(json!({ "command": "sleep 999", "cap": "50ms" }))]);
    daemon.add(json!({ "command": "echo > up; sleep 999", "pausable": false }));
    daemon.until_lines("up", 1);
    let late = daemon.add(json!({ "command": "true", "within": "100ms" }));
    let waiting = daemon.sh("true");
    until("both are told of", || {
        let told = |id| daemon.events("").iter().any(|event| event.task == Some(id) && event.topic != Topic::AtRisk);
        (told(late) && told(waiting)).then_some(())
    });
    signal(daemon.runner_pid(), Signal::SIGKILL);

    let heard = |topic| messages(&daemon, 1).iter().any(|message| message.event.topic == topic);
    until("all are heard", || {
        [Topic::Failed, Topic::Cap, Topic::Late, Topic::Waiting, Topic::Lost].into_iter().all(heard).then_some(())
    });
}

#[test]
fn a_tasks_text_reaches_its_command_only_as_data() {
    let daemon = Daemon::start("");
    let notify = here(&daemon, "printf '%s\\n' \"$DULY_SUMMARY\" > told");
    daemon.add(json!({ "name": "$(touch made)\u{1b}[2J", "command": "exit 2", "notify": notify }));
    assert_eq!(daemon.until_lines("told", 1), ["task 1 ($(touch made)\\u{1b}[2J) failed with exit status 2"]);
    assert!(!daemon.folder.join("made").exists());
}

#[test]
fn a_flood_of_failures_makes_a_few_messages() {
    let daemon = Daemon::start("");
    let defaults = json!({ "command": ["false"], "notify": here(&daemon, "cat >> told") });
    daemon.submit(json!({ "defaults": defaults, "tasks": vec![json!({}); 300] }));
    let counted = |messages: &Vec<Message>| messages.iter().map(|message| message.count).sum::<u64>() == 300;
    assert!(until("all are told of", || Some(messages(&daemon, 1)).filter(counted)).len() <= 4);
}

#[test]
fn a_message_is_delivered_despite_a_crash_and_a_failure_and_then_not_again() {
    let mut daemon = Daemon::start("");
    let tries = "echo >> tries; case $(wc -l < tries) in 1) sleep 999;; 2) exit 1;; *) cat >> told;; esac";
    daemon.add(json!({ "command": "false", "notify": here(&daemon, tries) }));
    daemon.until_lines("tries", 1);
    daemon.restart(Signal::SIGKILL);
    assert_eq!(messages(&daemon, 1)[0].event.number, 1);
    until("it has been counted", || {
        (daemon.metric("duly_notifications_total{result=\"success\"}") == 1.0).then_some(())
    });

    daemon.restart(Signal::SIGTERM);
    daemon.add(json!({ "command": "false", "notify": here(&daemon, "cat >> told") }));
    assert_eq!(Vec::from_iter(messages(&daemon, 2).iter().map(|message| message.event.number)), [1, 2]);
}

#[test]
fn events_are_numbered_durable_and_can_be_followed() {
    let mut daemon = Daemon::start("");
    let numbers = |events: Vec<Event>| Vec::from_iter(events.iter().map(|event| event.number));
    daemon.wait(&[daemon.submit(json!({ "tasks": vec![json!({ "command": "false" }); 3] }))]);
    daemon.post("/v1/remove", json!({})).ok::<Value>();
    daemon.restart(Signal::SIGKILL);
    assert_eq!(numbers(daemon.events("limit=2")), [2, 3]);
    assert_eq!(numbers(daemon.events("after=0&limit=2")), [1, 2]);
    assert_eq!(numbers(daemon.events("after=99")), [0; 0]);

    let (_, stream) = daemon.open("GET /v1/events?after=2&follow=true", "", b"").unwrap();
    daemon.until_state(daemon.sh(&format!("{}; false", gate("go"))), State::Running);
    daemon.write("go", "");
    assert_eq!(
        numbers(stream.lines().take(2).map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()),
        [3, 4]
    );
}

#[test]
fn old_events_go_and_their_numbers_are_not_used_again() {
    let mut daemon = Daemon::start("keep = '100ms'");
    daemon.sh("false");
    daemon.wait(&[]);
    until("the event has gone", || daemon.events("after=0").is_empty().then_some(()));
    // A removal can be seen a moment before it is durable, and any further answer comes after that.
    assert!(daemon.events("").is_empty());
    daemon.configure("");
    daemon.restart(Signal::SIGKILL);
    daemon.wait(&[daemon.sh("false")]);
    assert_eq!(Vec::from_iter(daemon.events("").iter().map(|event| event.number)), [2]);
}
