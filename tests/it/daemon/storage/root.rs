//! Disks that fill, which take root to mount.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use duly::{
    model::{Cause, Id, State, Topic},
    protocol::api::Altered,
};
use nix::{
    sched::{CloneFlags, unshare},
    sys::signal::Signal,
};
use serde_json::{Value, json};

use crate::{
    daemon::{formats, kills::kill_under_load},
    harness::{Daemon, gate, until},
};

/// Runs a test with a daemon, not yet started, whose state is on a file system of its own.
fn on_disk(mount: &str, test: impl FnOnce(&mut Daemon)) {
    // The mount is seen by this thread and its children alone, and goes with them.
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    let run = |script: String| assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    let (disk, mut daemon) = (tempfile::tempdir().unwrap(), Daemon::new(""));
    run(format!("mount --make-rprivate / && mount -t {mount} none {}", disk.path().display()));
    daemon.move_state(disk.path());
    test(&mut daemon);
    drop(daemon);
    run(format!("umount --lazy {}", disk.path().display()));
}

/// Takes every byte that is free, as a runaway task would.
fn fill(state: &Path) {
    let mut filler = File::options().create(true).append(true).open(state.join("filler")).unwrap();
    while filler.write(&[0; 1 << 16]).is_ok() {}
}

fn empty(state: &Path) {
    fs::remove_file(state.join("filler")).unwrap();
}

fn later(command: &str, count: usize) -> Value {
    json!({ "defaults": { "command": command, "at": "1h" }, "tasks": vec![json!({}); count] })
}

fn remove(daemon: &Daemon, id: Id) -> u64 {
    daemon.post(&format!("/v1/tasks/{id}/remove"), json!({})).ok::<Altered>().tasks
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_submissions_are_refused_and_all_else_goes_on() {
    on_disk("tmpfs -o size=80m", |daemon| {
        daemon.resume();
        let running = daemon.until_state(daemon.sh(&format!("{}; echo done", gate("go"))), State::Running).id;
        let waiting = daemon.submit(later("true", 5_000));
        let kept = daemon.add(json!({ "command": "true", "at": "1h" }));

        fill(&daemon.state);
        daemon.post("/v1/tasks", json!({ "command": "true" })).refused(507, "too full");
        assert!(daemon.status().disk_low && daemon.metric("duly_disk_low") == 1.0);
        daemon.write("go", "");
        assert_eq!(daemon.finished(running).state, State::Succeeded);
        for _ in 0..3 {
            daemon.end(Signal::SIGKILL);
            fill(&daemon.state);
            daemon.resume();
        }
        fill(&daemon.state);
        assert_eq!(remove(daemon, waiting), 5_000);

        empty(&daemon.state);
        assert_eq!(daemon.finished(daemon.sh("true")).state, State::Succeeded);
        assert_eq!((daemon.task(kept).state, daemon.status().tasks.total()), (State::Waiting, 3));
    });
}

#[test]
#[ignore = "needs root"]
fn a_small_request_that_is_large_once_stored_is_refused_wherever_it_comes_from() {
    on_disk("tmpfs -o size=150m", |daemon| {
        daemon.resume();
        let long = "x".repeat(100_000);
        daemon.post("/v1/jobs", later(&long, 500)).refused(507, "too full");

        let job = daemon.submit(later("true", 2_000));
        daemon.post(&format!("/v1/tasks/{job}/edit"), json!({ "command": long })).refused(507, "too full");
        assert_eq!(remove(daemon, job), 2_000);

        let mut schedule = later(&long, 100);
        (schedule["name"], schedule["schedule"], schedule["overlap"]) =
            (json!("s"), json!("@every 1s"), json!("allow"));
        daemon.submit(schedule);
        let refused = until("a firing is refused", || daemon.events("").pop());
        assert!(refused.topic == Topic::Refused && refused.summary.contains("too full"), "{refused:?}");
        daemon.post("/v1/schedules/s/run", json!({})).refused(507, "too full");
    });
}

#[test]
#[ignore = "needs root"]
fn a_store_that_has_filled_its_disk_takes_work_again_once_tasks_are_removed() {
    on_disk("tmpfs -o size=100m", |daemon| {
        daemon.resume();
        let job = later(&"x".repeat(3_000), 30);
        let count_accepted = || (0..).take_while(|_| daemon.post("/v1/jobs", job.clone()).status == 201).count();
        let first = count_accepted();
        daemon.post("/v1/remove", json!({ "select": { "states": ["waiting"] } })).ok::<Altered>();
        let second = count_accepted();
        assert!(first > 100 && second > first / 4, "{first} jobs, then {second}");
    });
}

#[test]
#[ignore = "needs root"]
fn tasks_stop_starting_before_their_records_use_up_the_last_room() {
    on_disk("tmpfs -o size=80m", |daemon| {
        daemon.resume();
        daemon.post("/v1/drain", json!({})).ok::<Value>();
        // Each cannot start, and its attempt keeps a long message that says why.
        let task = json!({ "command": [format!("/{}", "missing/".repeat(450))], "retries": 9, "backoff": "0s" });
        let job = daemon.submit(json!({ "defaults": task, "tasks": vec![json!({}); 300] }));
        fill(&daemon.state);
        daemon.post("/v1/resume", json!({})).ok::<Value>();
        let last = Id(job.0 + 300);
        until("nothing starts", || daemon.task(last).reason.filter(|reason| reason.cause == Cause::DiskFull));
        empty(&daemon.state);
        daemon.until_state(last, State::Failed);
    });
}

#[test]
#[ignore = "needs root"]
fn without_inodes_the_daemon_warns_starts_and_runs_tasks() {
    on_disk("tmpfs -o size=200m,nr_inodes=100", |daemon| {
        daemon.resume();
        for round in 0..3 {
            daemon.end(Signal::SIGTERM);
            (0..).map_while(|file| File::create(daemon.state.join(format!("{round}.{file}"))).ok()).for_each(drop);
            daemon.resume();
            assert!(daemon.status().disk_low);
            until("it has spare inodes again", || {
                daemon.status().disk_low.then(|| fs::metadata(daemon.state.join("store/reserve.1")).ok())?
            });
            assert_eq!(daemon.finished(daemon.sh("true")).state, State::Succeeded);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_system_that_reports_no_size_works() {
    on_disk("ramfs", |daemon| {
        daemon.resume();
        assert_eq!(daemon.log(daemon.finished(daemon.sh("echo kept")).id), "kept\n");
        assert!(!daemon.status().disk_low);
    });
}

#[test]
#[ignore = "needs root"]
fn a_format_1_store_on_a_full_disk_says_so_and_loses_nothing() {
    on_disk("tmpfs -o size=80m", |daemon| {
        formats::install("format-1", daemon);
        fill(&daemon.state);
        let complaint = daemon.fail_to_start();
        assert!(complaint.contains("disk is full") && !complaint.contains("damaged"), "{complaint}");
        let filler = File::options().write(true).open(daemon.state.join("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - (2 << 20)).unwrap();
        daemon.resume();
        formats::assert_holds(daemon, "/v1/export", "format-1", "export.jsonl");
    });
}

#[test]
#[ignore = "needs root"]
fn kills_on_a_disk_that_keeps_filling_lose_and_repeat_nothing() {
    on_disk("tmpfs -o size=80m", |daemon| {
        daemon.resume();
        let state = daemon.state.clone();
        thread::scope(|threads| {
            let killing = threads.spawn(|| kill_under_load(daemon, 40, true));
            while !killing.is_finished() {
                for change in [fill, empty] {
                    change(&state);
                    thread::sleep(Duration::from_millis(fastrand::u64(..150)));
                }
            }
        });
    });
}
