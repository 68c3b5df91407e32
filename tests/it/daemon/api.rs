//! What each call does when all is well.

use std::io::{BufRead, Read};

use duly::{
    model::{Id, Plan, State},
    protocol::api::{
        Altered, Forecast, JobPage, JobPlan, JobView, ScheduleView, Schedules, TaskPage, TaskView, Waited,
    },
};
use serde_json::{Value, json};

use crate::harness::{Daemon, gate, until};

fn drained() -> Daemon {
    let daemon = Daemon::start("");
    daemon.post("/v1/drain", json!({})).ok::<Value>();
    daemon
}

/// The ids on every page.
fn listed(daemon: &Daemon, query: &str) -> Vec<u64> {
    let (mut ids, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page: TaskPage = daemon.get(&format!("/v1/tasks?{query}&cursor={from}")).ok();
        ids.extend(page.tasks.iter().map(|task| task.id.0));
        cursor = page.next;
    }
    ids
}

#[test]
fn a_task_is_answered_with_its_view_and_a_key_adds_nothing_twice() {
    let daemon = drained();
    let task = json!({ "command": "true", "key": "k", "env": { "SECRET": "s" } });
    let (first, second) = (daemon.post("/v1/tasks", task.clone()), daemon.post("/v1/tasks", task));
    assert_eq!([first.status, second.status], [201, 200]);
    assert_eq!([first.ok::<TaskView>().id, second.ok::<TaskView>().id], [Id(1); 2]);
    assert!(![first, second, daemon.get("/v1/tasks/1")].iter().any(|answer| answer.text().contains("SECRET")));
    assert!(daemon.get("/v1/tasks/1?env=true").text().contains("SECRET"));

    let other = json!({ "command": "false", "key": "k" });
    daemon.post("/v1/tasks", other.clone()).refused(409, "another command");
    assert_eq!(daemon.post("/v1/tasks?replace=true", other).ok::<Value>()["command"], "false");
    assert_eq!(daemon.status().tasks.total(), 1);
}

#[test]
fn lists_are_paged_filtered_and_searched() {
    let daemon = drained();
    let task = |n| json!({ "command": ["echo", if n % 10 == 0 { "Needle" } else { "hay" }], "at": if n < 5 { "1h" } else { "0s" } });
    daemon.submit(json!({ "tasks": Vec::from_iter((2..=600).map(task)) }));
    daemon.sh("true");
    assert_eq!(listed(&daemon, "limit=299"), Vec::from_iter(2..=601));
    assert_eq!(listed(&daemon, "job=1&reverse=true"), Vec::from_iter((2..=600).rev()));
    assert_eq!(listed(&daemon, "state=waiting,held&limit=1"), [2, 3, 4]);
    assert_eq!(listed(&daemon, "search=echo%20needle&limit=7"), Vec::from_iter((10..=600).step_by(10)));
    assert_eq!(daemon.get("/v1/jobs").ok::<JobPage>().jobs[0].tasks.total(), 599);
}

#[test]
fn a_page_of_huge_tasks_is_cut_short_and_leads_on() {
    let daemon = drained();
    daemon.submit(json!({ "defaults": { "command": vec!["x".repeat(100_000); 20] }, "tasks": vec![json!({}); 10] }));
    assert!(daemon.get("/v1/tasks").ok::<TaskPage>().tasks.len() < 10);
    assert_eq!(listed(&daemon, ""), Vec::from_iter(2..=11));
}

#[test]
fn orders_and_edits_take_an_id_a_job_or_a_search() {
    let daemon = drained();
    let tasks = Vec::from_iter((0..3000).map(|n| json!({ "command": ["echo", if n < 5 { "few" } else { "many" }] })));
    let job = daemon.submit(json!({ "tasks": tasks }));
    let altered = |path: &str, body| daemon.post(path, body).ok::<Altered>().tasks;
    assert_eq!(altered("/v1/hold", json!({ "search": "few" })), 5);
    assert_eq!(altered("/v1/cancel", json!({ "search": "nowhere" })), 0);
    assert_eq!(altered("/v1/remove", json!({ "search": "many" })), 0);
    assert_eq!(
        altered("/v1/edit", json!({ "select": { "states": ["held"] }, "set": { "command": "echo edited" } })),
        5
    );
    assert_eq!(altered("/v1/tasks/1/edit", json!({ "priority": 3 })), 3000);
    assert_eq!(altered("/v1/cancel", json!({ "select": { "states": ["queued"] } })), 2995);
    assert_eq!(altered("/v1/tasks/2/release", json!({})), 1);
    daemon.post("/v1/resume", json!({})).ok::<Value>();

    assert_eq!(daemon.finished(Id(2)).spec.priority, Some(3));
    assert_eq!(daemon.log(Id(2)), "edited\n");
    daemon.post("/v1/tasks/2/edit", json!({ "priority": 1 })).refused(409, "has succeeded");
    assert_eq!(altered(&format!("/v1/tasks/{job}/remove"), json!({})), 3000);
    daemon.get("/v1/jobs/1").refused(404, "no task or job 1");
}

#[test]
fn edits_at_the_same_time_do_not_undo_each_other() {
    let daemon = Daemon::start("");
    let id = daemon.add(json!({ "command": "true", "at": "1h" }));
    let (api, path) = (&*daemon, &format!("/v1/tasks/{id}/edit"));
    std::thread::scope(|scope| {
        for number in 0..32 {
            scope.spawn(move || api.post(path, json!({ "env": { format!("V{number}"): "set" } })).ok::<Altered>());
        }
    });
    let task: Value = daemon.get(&format!("/v1/tasks/{id}?env=true")).ok();
    assert_eq!(task["spec"]["env"].as_object().unwrap().len(), 32);
}

#[test]
fn a_task_can_be_edited_after_its_dependency_was_removed() {
    let daemon = Daemon::start("");
    let first = daemon.sh("true");
    let second = daemon.add(json!({ "command": "false", "after": [first] }));
    daemon.wait(&[]);
    daemon.post(&format!("/v1/tasks/{first}/remove"), json!({})).ok::<Altered>();
    daemon.post(&format!("/v1/tasks/{second}/edit"), json!({ "command": "true" })).ok::<Altered>();
    daemon.post(&format!("/v1/tasks/{second}/retry"), json!({})).ok::<Altered>();
    assert_eq!(daemon.finished(second).state, State::Succeeded);
}

#[test]
fn waiting_ends_with_the_tasks_or_the_timeout() {
    let daemon = Daemon::start("");
    let (failed, slow) = (daemon.sh("exit 3"), daemon.sh(&gate("go")));
    assert_eq!(daemon.finished(failed).attempts[0].exit_code, Some(3));
    assert_eq!(daemon.wait(&[failed]).tasks[State::Failed], 1);
    assert!(!daemon.post("/v1/wait", json!({ "ids": [failed, slow], "timeout": "20ms" })).ok::<Waited>().finished);
    daemon.write("go", "");
    assert_eq!(daemon.wait(&[]).tasks.to_string(), "1 succeeded, 1 failed");
}

#[test]
fn a_followed_log_waits_for_the_start_and_keeps_every_byte() {
    let daemon = drained();
    let id = daemon.sh(&format!("echo first; {}; printf 'a\\200b' >&2", gate("go")));
    assert_eq!(daemon.log(id), "");
    let (_, mut log) = std::thread::scope(|threads| {
        let following = threads.spawn(|| daemon.open("GET /v1/tasks/1/log?follow=true", "", b"").unwrap());
        daemon.post("/v1/resume", json!({})).ok::<Value>();
        following.join().unwrap()
    });
    let (mut first, mut rest) = (String::new(), Vec::new());
    log.read_line(&mut first).unwrap();
    daemon.write("go", "");
    log.read_to_end(&mut rest).unwrap();
    assert_eq!((first.as_str(), rest.as_slice()), ("first\n", b"a\x80b".as_slice()));
    assert_eq!(daemon.get("/v1/tasks/1/log?format=stdout").text(), "first\n");
    daemon.wait(&[id]);
    daemon.get("/v1/tasks/1/log?attempt=2").refused(404, "has no attempt 2");
}

#[test]
fn a_job_is_planned_the_same_before_and_after_it_is_submitted() {
    let daemon = drained();
    let file = "[defaults]\ncommand = 'true'\nestimate = '10s'\n\
                [[tasks]]\nname = 'a'\n[[tasks]]\nname = 'b'\n[[tasks]]\nname = 'c'\nafter = ['a', 'b']\n";
    let send = |path: &str| daemon.try_send(&format!("POST {path}"), "application/toml", file.as_bytes()).unwrap();
    let plan: Plan = send("/v1/plan?cpus=1").ok();
    assert_eq!((plan.waves.len(), plan.makespan_seconds), (2, 30.0));
    assert_eq!(send("/v1/jobs").ok::<Value>(), json!({ "id": 1, "tasks": [2, 3, 4] }));
    let stored: JobPlan = daemon.get("/v1/jobs/1/plan?cpus=1").ok();
    assert_eq!((stored.plan, stored.states), (plan, vec![State::Queued, State::Queued, State::Waiting]));
    assert_eq!(daemon.get("/v1/jobs/1").ok::<JobView>().state, State::Queued);

    let document: Value = send("/v1/job-files/read").ok();
    let written = daemon.post("/v1/job-files/write", document.clone());
    assert_eq!(daemon.send("POST /v1/job-files/read", written.body).ok::<Value>(), document);
}

#[test]
fn the_forecast_has_the_running_task_the_next_and_the_peak_hours() {
    let daemon = Daemon::start("cpus = 1\n[peak]\nhours = ['09:00-18:00']");
    let ids = [(); 2].map(|()| daemon.add(json!({ "command": gate("go"), "estimate": "1h" })));
    let Forecast { tasks, peak_hours } = daemon.get("/v1/forecast").ok();
    assert_eq!(Vec::from_iter(tasks.iter().map(|expected| expected.task.id)), ids);
    assert!(tasks[1].start > tasks[0].start && (8..=9).contains(&peak_hours.len()));
}

#[test]
fn a_schedule_fires_and_can_be_paused_run_and_removed() {
    let daemon = Daemon::start("");
    let job = json!({ "name": "a/b c", "schedule": "* * * * * *", "tasks": [{ "command": "true" }] });
    assert_eq!([daemon.post("/v1/jobs", job.clone()).status, daemon.post("/v1/schedules", job).status], [201, 200]);
    let path = "/v1/schedules/a%2Fb%20c";
    until("it has fired", || daemon.get(path).ok::<ScheduleView>().runs.pop());
    assert_eq!(daemon.post(&format!("{path}/pause"), json!({})).ok::<ScheduleView>().next, None);
    let fired = daemon.wait(&[]).tasks.total();
    assert_eq!(daemon.post(&format!("{path}/run"), json!({})).status, 201);
    assert_eq!(daemon.metric("duly_tasks_submitted_total{queue=\"periodic\"}"), fired as f64 + 1.0);
    daemon.send(&format!("DELETE {path}"), "").ok::<Value>();
    assert!(daemon.get("/v1/schedules").ok::<Schedules>().schedules.is_empty());
}

#[test]
fn every_series_is_there_from_the_start_and_then_counts() {
    let daemon = Daemon::start("");
    let series = || {
        let text = daemon.get("/metrics").text();
        let names =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| Some(line.rsplit_once(' ')?.0));
        std::collections::BTreeSet::from_iter(names.map(String::from))
    };
    let at_first = series();
    daemon.wait(&[daemon.sh("true"), daemon.sh("false")]);
    assert_eq!(series(), at_first);
    for (series, value) in [
        ("duly_tasks{queue=\"urgent\",state=\"failed\"}", 1.0),
        ("duly_tasks_submitted_total{queue=\"urgent\"}", 2.0),
        ("duly_attempts_total{outcome=\"exit\"}", 1.0),
        ("duly_wait_seconds_count{queue=\"urgent\"}", 2.0),
        ("duly_run_seconds_bucket{le=\"+Inf\"}", 2.0),
        ("duly_cpus_budget", 2.0),
        ("duly_cpus_reserved", 0.0),
    ] {
        assert_eq!(daemon.metric(series), value, "{series}");
    }
    assert!(daemon.metric("duly_commit_seconds_sum") > 0.0 && daemon.metric("process_resident_memory_bytes") > 1e6);
}

#[test]
fn a_blank_filter_is_no_filter() {
    let daemon = Daemon::start("");
    daemon.add(json!({ "command": "true" }));
    assert_eq!(listed(&daemon, "state=&queue=&job=&limit="), [1]);
}

#[test]
fn an_id_that_is_repeated_counts_once() {
    let daemon = Daemon::start("");
    let id = daemon.finished(daemon.sh("true")).id;
    daemon.post("/v1/retry", json!({ "select": { "ids": vec![id; 10_000] } })).refused(409, "task 1 ");
    assert_eq!(serde_json::from_value::<duly::protocol::api::Wait>(json!({ "ids": [id, id] })).unwrap().ids, [id]);
}
