//! Nothing acknowledged is lost, and nothing starts twice, whenever the daemon or the runner dies.

use std::{collections::BTreeSet, thread};

use duly::{
    model::{Duration, State, WallTime},
    protocol::api::{Altered, JobPage},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Daemon, gate, signal, until};

#[test]
fn a_running_task_outlives_the_daemon_and_its_result_waits_for_the_next() {
    let mut daemon = Daemon::start("");
    let id = daemon.sh(&format!("echo $$ >> starts; {}; echo out; exit 7", gate("go")));
    let pid = daemon.until_lines("starts", 1)[0].parse().unwrap();
    assert!(daemon.end(Signal::SIGTERM).success() && !daemon.socket.exists());
    daemon.resume();
    assert_eq!(daemon.task(id).state, State::Running);

    let runner = daemon.runner_pid();
    daemon.end(Signal::SIGKILL);
    daemon.write("go", "");
    until("the task and then its runner have gone", || {
        [pid, runner].iter().all(|pid| !crate::harness::is_alive(*pid)).then_some(())
    });
    daemon.resume();
    assert_eq!(daemon.finished(id).attempts[0].exit_code, Some(7));
    assert_eq!((daemon.log(id).as_str(), daemon.read("starts").lines().count()), ("out\n", 1));
}

#[test]
fn a_half_run_graph_resumes_after_a_crash_and_a_retry_repeats_nothing_that_succeeded() {
    let mut daemon = Daemon::start("");
    let task = |name: &str, after: &[&str], then: &str| json!({ "name": name, "after": after, "command": format!("echo {name} >> ran; {then}") });
    let tasks =
        [task("a", &[], ""), task("b", &["a"], &gate("go")), task("c", &["b"], "test -e fixed"), task("d", &["c"], "")];
    let job = daemon.submit(json!({ "tasks": tasks }));
    daemon.until_lines("ran", 2);
    daemon.restart(Signal::SIGKILL);
    daemon.write("go", "");
    assert_eq!(daemon.wait(&[job]).tasks.to_string(), "1 blocked, 2 succeeded, 1 failed");
    daemon.restart(Signal::SIGKILL);
    daemon.write("fixed", "");
    daemon.post(&format!("/v1/tasks/{job}/retry"), json!({})).ok::<Altered>();
    assert!(daemon.wait(&[job]).tasks.all_succeeded());
    assert_eq!(daemon.read("ran"), "a\nb\nc\nc\nd\n");
}

#[test]
fn a_large_job_is_there_whole_or_not_at_all() {
    let mut daemon = Daemon::start("");
    let job = json!({ "defaults": { "command": "true", "at": "1h" }, "tasks": vec![json!({}); 20_000] }).to_string();
    let (api, before) = (Api::clone(&daemon), daemon.metric("duly_commit_seconds_count"));
    let submitting = thread::spawn(move || api.try_send("POST /v1/jobs", "application/json", job.as_bytes()));
    until("some of it is stored", || (daemon.metric("duly_commit_seconds_count") > before + 2.0).then_some(()));
    daemon.restart(Signal::SIGKILL);
    let acknowledged = submitting.join().unwrap().is_ok();
    let total = daemon.status().tasks.total();
    assert!(total == 20_000 || total == 0 && !acknowledged, "{total} tasks");
}

#[test]
fn a_schedule_fires_once_for_each_time_across_crashes() {
    let mut daemon = Daemon::start("");
    let tasks = [json!({ "command": "echo $DULY_TASK_ID >> fired" })];
    daemon.submit(json!({ "name": "tick", "schedule": "* * * * * *", "overlap": "allow", "tasks": tasks }));
    let second = |wall: WallTime| wall.0 / Duration::SECOND.0 as i64;
    for round in 0..4 {
        // Each kill comes a little longer after a firing is due.
        let due = WallTime((second(WallTime::now()) + 1) * Duration::SECOND.0 as i64);
        thread::sleep((due + Duration(round * round * 400) - WallTime::now()).into());
        daemon.restart(Signal::SIGKILL);
        let latest = daemon.get("/v1/jobs").ok::<JobPage>().jobs.remove(0);
        assert!(latest.submitted_at >= due, "the firing at {due} was lost");
    }
    daemon.post("/v1/schedules/tick/pause", json!({})).ok::<Value>();
    daemon.wait(&[]);
    let jobs = daemon.get("/v1/jobs").ok::<JobPage>().jobs;
    assert_eq!(BTreeSet::from_iter(jobs.iter().map(|job| second(job.submitted_at))).len(), jobs.len());
    assert_eq!(daemon.read("fired").lines().count(), jobs.len());
}

#[test]
fn killing_daemon_and_runner_among_brief_tasks_loses_only_the_one_that_was_running() {
    let mut daemon = Daemon::start("cpus = 1");
    let task = |n| json!({ "command": if n == 100 { json!(format!("echo > up; {}", gate("never"))) } else { json!(["true"]) }, "estimate": "1ms" });
    let job = daemon.submit(json!({ "tasks": Vec::from_iter((1..=150).map(task)) }));
    daemon.until_lines("up", 1);
    let runner = daemon.runner_pid();
    daemon.end(Signal::SIGKILL);
    signal(runner, Signal::SIGKILL);
    daemon.resume();
    assert_eq!(daemon.wait(&[job]).tasks.to_string(), "149 succeeded, 1 failed");
}

#[test]
fn attempts_that_a_killed_runner_had_yet_to_start_are_not_lost() {
    let mut daemon = Daemon::start("");
    let runner = daemon.runner_pid();
    signal(runner, Signal::SIGSTOP);
    let ids = [(); 5].map(|()| daemon.sh("echo $DULY_ATTEMPT >> starts"));
    daemon.until_state(ids[0], State::Running);
    daemon.end(Signal::SIGKILL);
    signal(runner, Signal::SIGKILL);
    daemon.resume();
    assert!(daemon.wait(&ids).tasks.all_succeeded());
    assert_eq!(daemon.read("starts"), "1\n".repeat(5));
}
