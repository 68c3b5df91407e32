//! Killing the daemon and the runner at random moments, while clients submit, edit, replace and remove.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use duly::{
    model::{Id, Outcome, State},
    protocol::api::TaskView,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Answer, Api, Daemon, scale, signal, until};

/// The daemon's CPUs, and so how many tasks a runner has at once.
const SLOTS: usize = 2;

/// `DULY_TEST_KILLS=500` is the long form of these two.
#[test]
fn killing_the_daemon_loses_and_repeats_nothing() {
    kill_under_load(&mut Daemon::start(""), scale("DULY_TEST_KILLS", 50), false);
}

#[test]
fn killing_the_runner_too_loses_only_attempts_that_it_had_started() {
    kill_under_load(&mut Daemon::start(""), scale("DULY_TEST_KILLS", 20), true);
}

/// What an acknowledged task must come to: its name, and its exit status unless it must never run.
type Expected = (Id, (String, Option<i32>));

pub fn kill_under_load(daemon: &mut Daemon, rounds: u64, runner_too: bool) {
    let (api, stop, mut killed_runners) = (Api::clone(daemon), AtomicBool::new(false), 0);
    let acknowledged = thread::scope(|threads| {
        let (api, stop) = (&api, &stop);
        let clients = [0, 1].map(|client| threads.spawn(move || work_until(stop, api, client)));
        for _ in 0..rounds {
            let pause = |most| thread::sleep(Duration::from_micros(fastrand::u64(..most)));
            if fastrand::u8(..4) > 0 {
                assert!(daemon.is_listening());
            }
            pause(40_000);
            if runner_too && fastrand::bool() {
                assert!(daemon.is_listening());
                signal(daemon.runner_pid(), Signal::SIGKILL);
                killed_runners += 1;
                pause(10_000);
                if fastrand::bool() {
                    continue;
                }
            }
            daemon.end(Signal::SIGKILL);
            daemon.spawn(daemon.command());
        }
        stop.store(true, Ordering::Relaxed);
        BTreeMap::from_iter(clients.into_iter().flat_map(|client| client.join().unwrap()))
    });
    assert!(daemon.is_listening());
    let all = daemon.wait(&[]).tasks;
    assert_eq!(all.total(), acknowledged.len() as u64);

    let starts = daemon.read("starts");
    let mut started = BTreeSet::from_iter(starts.lines());
    assert_eq!(started.len(), starts.lines().count(), "a task started twice");
    let mut lost = 0;
    for (id, (name, status)) in acknowledged {
        let (TaskView { name: stored, attempts, state, .. }, ran) = (daemon.task(id), started.remove(name.as_str()));
        assert_eq!((stored.as_ref(), attempts.len()), (Some(&name), usize::from(status.is_some())));
        match attempts.first() {
            None => assert!(state == State::Blocked && !ran, "{name} is {state}"),
            Some(attempt) if attempt.outcome == Some(Outcome::Lost) => lost += 1,
            Some(attempt) => assert!(attempt.exit_code == status && ran, "{attempt:?}"),
        }
    }
    assert!(started.is_empty(), "these ran although they were edited, replaced or removed: {started:?}");
    assert!(lost <= killed_runners * SLOTS, "{lost} attempts were lost, with {killed_runners} runners killed");
    let is_left_over =
        |process: &fs::DirEntry| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == daemon.folder);
    until("no process is left over", || {
        (!fs::read_dir("/proc").unwrap().flatten().any(|p| is_left_over(&p))).then_some(())
    });
    println!("{rounds} rounds, {killed_runners} of them of the runner: {all}; {lost} lost");
}

fn work_until(stop: &AtomicBool, api: &Api, client: u32) -> Vec<Expected> {
    let rounds = (0..).take_while(|_| !stop.load(Ordering::Relaxed));
    let pause = |_: &_| thread::sleep(Duration::from_millis(5));
    rounds.map(|round| work(api, &format!("{client}-{round}"), round)).inspect(pause).flatten().collect()
}

/// Does one thing that users do, under a key.
fn work(api: &Api, key: &str, round: i32) -> Vec<Expected> {
    let task = |name: &str, status: i32| {
        let linger = if fastrand::u8(..40) == 0 { "sleep 999 & sleep 0.02;" } else { "" };
        let command = format!("echo {name} >> starts; {linger} exit {status}");
        json!({ "name": name, "command": command, "cwd": api.folder, "cpus": 1 })
    };
    let with = |mut fields: Value, name: &str, value: Value| {
        fields[name] = value;
        fields
    };
    let submit = |path: &str, body: Value| {
        Id(insist(api, path, &with(body, "key", json!(key))).ok::<Value>()["id"].as_u64().unwrap())
    };
    let (wanted, doomed) = (task(key, round % 3), with(task(&format!("{key}-old"), 0), "at", json!("1h")));
    let expect = |id: Id, place: u64, name: &str, status| (Id(id.0 + place), (name.to_owned(), status));
    let names = Vec::from_iter((0..8).map(|place| format!("{key}-{place}")));
    match round % 8 {
        0 => {
            let job = submit("jobs", json!({ "tasks": Vec::from_iter(names.iter().map(|name| task(name, 2))) }));
            (1..).zip(&names).map(|(place, name)| expect(job, place, name, Some(2))).collect()
        }
        1 => {
            let job = submit("jobs", json!({ "tasks": [task(key, 1), with(task(&names[0], 0), "after", json!(key))] }));
            vec![expect(job, 1, key, Some(1)), expect(job, 2, &names[0], None)]
        }
        2 => {
            let id = submit("tasks", doomed);
            let edit = |fields: &Value| insist(api, &format!("tasks/{id}/edit"), fields).status;
            assert_eq!(edit(&wanted), 200);
            // If the first answer was lost, the task may have started before the edit is sent again.
            assert!([200, 409].contains(&edit(&json!({ "at": "now" }))));
            vec![expect(id, 0, key, Some(round % 3))]
        }
        3 => {
            submit("jobs", json!({ "tasks": [doomed] }));
            vec![expect(submit("jobs?replace=true", json!({ "tasks": [wanted] })), 1, key, Some(round % 3))]
        }
        4 => {
            let id = submit("tasks", doomed);
            assert!([200, 404].contains(&insist(api, &format!("tasks/{id}/remove"), &json!({})).status));
            Vec::new()
        }
        _ => vec![expect(submit("tasks", wanted), 0, key, Some(round % 3))],
    }
}

/// Sends a request until a daemon has answered it whole, and had room for it.
fn insist(api: &Api, path: &str, body: &Value) -> Answer {
    let send = || api.try_send(&format!("POST /v1/{path}"), "application/json", body.to_string().as_bytes()).ok();
    until("it is answered", || send().filter(|answer| answer.status != 507 && answer.body.ends_with(b"\n")))
}
