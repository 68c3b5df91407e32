//! Tasks that state no memory, and together need more than the budget.

use duly::model::{Cause, Id, State, Topic};
use serde_json::{Value, json};

use crate::harness::{Daemon, until};

/// Takes 160 MiB in steps, writes `NAME.full`, and works until the file `NAME.end` exists.
const HOG: &str = r#"$name = shift;
    for (1..40) { $data[$_] = "a"; $data[$_] x= 4 << 20; select(undef, undef, undef, 0.05) }
    open(F, ">$name.full"); print F "\n"; close F;
    until (-e "$name.end") { $until = (times)[0] + 0.02; 1 while (times)[0] < $until; select(undef, undef, undef, 0.05) }"#;

fn start() -> Daemon {
    let daemon = Daemon::start("cpus = 4\nmemory = '220M'");
    ["a.pl", "b.pl"].into_iter().for_each(|script| daemon.write(script, HOG));
    daemon
}

fn hog(script: &str, name: &str) -> Value {
    json!({ "command": ["perl", script, name] })
}

fn cause(daemon: &Daemon, id: Id) -> Option<Cause> {
    Some(daemon.task(id).reason?.cause)
}

#[test]
fn the_newer_task_is_paused_until_there_is_room_and_its_owner_is_told() {
    let daemon = start();
    let first = daemon.add(hog("a.pl", "first"));
    daemon.until_lines("first.full", 1);
    let second = daemon.add(hog("b.pl", "second"));
    daemon.until_state(second, State::Paused);
    assert!(matches!(cause(&daemon, second), Some(Cause::Crowded)));
    assert_eq!(daemon.task(first).state, State::Running);

    daemon.write("first.end", "");
    daemon.until_lines("second.full", 1);
    daemon.until_state(second, State::Running);
    daemon.write("second.end", "");
    assert!(daemon.wait(&[first, second]).tasks.all_succeeded());
    let events = daemon.events("").into_iter().map(|event| (event.topic, event.task));
    assert_eq!(Vec::from_iter(events), [(Topic::Crowded, Some(second))]);
}

#[test]
fn what_a_script_used_is_expected_of_it_with_other_arguments_unless_the_task_is_due() {
    let daemon = start();
    let first = daemon.add(hog("a.pl", "first"));
    until("its memory is counted", || (daemon.metric("duly_memory_reserved_bytes") > 150e6).then_some(()));
    let second = daemon.add(hog("a.pl", "second"));
    assert!(matches!(cause(&daemon, second), Some(Cause::Memory { .. })));

    daemon.write("due.end", "");
    let due = daemon.add(json!({ "command": ["perl", "a.pl", "due"], "within": "1s", "pausable": false }));
    assert_eq!(daemon.finished(due).state, State::Succeeded);
    assert_eq!(daemon.task(second).state, State::Queued);
    ["first.end", "second.end"].into_iter().for_each(|file| daemon.write(file, ""));
    assert!(daemon.wait(&[first, second]).tasks.all_succeeded());
}
