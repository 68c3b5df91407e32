//! Dependencies through removals, replacements, edits and exports.

use duly::{
    model::{Id, State},
    protocol::api::Imported,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::Daemon;

fn order(daemon: &Daemon, operation: &str, id: Id) {
    daemon.post(&format!("/v1/tasks/{id}/{operation}"), json!({})).ok::<Value>();
}

fn after(daemon: &Daemon, id: Id) -> Value {
    json!(daemon.task(id).spec.after)
}

fn imported(export: &str) -> Daemon {
    let daemon = Daemon::start("");
    assert!(!daemon.send("POST /v1/import", export).ok::<Imported>().renumbered);
    daemon
}

fn later(tasks: usize) -> Value {
    json!({ "defaults": { "command": "true", "at": "1h" }, "tasks": vec![json!({}); tasks] })
}

#[test]
fn a_removed_failure_is_not_forgotten_by_a_restart_or_an_export() {
    let mut daemon = Daemon::start("");
    let job = daemon.submit(json!({ "tasks": [{ "command": "true" }, { "command": "false" }] }));
    let (good, bad) = (Id(job.0 + 1), Id(job.0 + 2));
    let [after_good, after_bad, after_job] =
        [good, bad, job].map(|parent| daemon.add(json!({ "command": "true", "after": parent, "at": "1h" })));
    daemon.wait(&[job]);
    order(&daemon, "remove", bad);
    let partly_removed = daemon.get("/v1/export").text();
    assert!(imported(&partly_removed).task(after_job).state.has_ended());

    order(&daemon, "remove", good);
    daemon.restart(Signal::SIGKILL);
    for daemon in [&daemon, &imported(&daemon.get("/v1/export").text())] {
        assert_eq!(daemon.task(after_good).state, State::Waiting);
        for id in [after_bad, after_job] {
            daemon.post(&format!("/v1/tasks/{id}/retry"), json!({})).refused(409, "removed without having succeeded");
        }
        daemon.post(&format!("/v1/tasks/{after_bad}/edit"), json!({ "after": [], "at": "0s" })).ok::<Value>();
        order(daemon, "retry", after_bad);
        assert_eq!(daemon.finished(after_bad).state, State::Succeeded);
    }
}

#[test]
fn in_an_export_of_version_1_a_cancelled_task_has_lost_its_missing_dependency() {
    let daemon = Daemon::start("");
    let parent = daemon.add(json!({ "command": "true", "at": "1h" }));
    let [waiting, cancelled] = [(); 2].map(|()| daemon.add(json!({ "command": "true", "after": parent, "at": "1h" })));
    order(&daemon, "cancel", cancelled);
    let export = daemon.get("/v1/export").text();
    let mut lines = Vec::from_iter(export.lines().filter(|line| !line.contains(&format!("\"id\":{parent},"))));
    lines[0] = r#"{"duly_export":{"version":1}}"#;

    let new = imported(&lines.join("\n"));
    assert_eq!(new.task(waiting).state, State::Waiting);
    new.post(&format!("/v1/tasks/{cancelled}/retry"), json!({})).refused(409, "removed without having succeeded");
}

#[test]
fn depending_on_a_job_is_one_dependency_in_views_edits_and_exports() {
    let daemon = Daemon::start("");
    let job = daemon.submit(later(3));
    let (added, edited) = (daemon.add(json!({ "command": "true", "after": job })), daemon.submit(later(2)));
    daemon.post(&format!("/v1/tasks/{edited}/edit"), json!({ "after": job })).ok::<Value>();
    for daemon in [&daemon, &imported(&daemon.get("/v1/export").text())] {
        assert_eq!([added, Id(edited.0 + 2)].map(|id| after(daemon, id)), [json!([job]), json!([job])]);
        daemon.post(&format!("/v1/tasks/{job}/edit"), json!({ "at": "0s" })).ok::<Value>();
        assert_eq!(daemon.finished(added).state, State::Succeeded);
    }
}

#[test]
fn a_task_waits_for_the_job_that_replaces_its_dependency_even_after_an_export() {
    let mut daemon = Daemon::start("");
    let mut job = later(1_500);
    job["key"] = json!("k");
    let task = daemon.add(json!({ "command": "true", "after": daemon.submit(job) }));
    let between = daemon.add(json!({ "command": "true", "at": "1h" }));
    let job = json!({ "key": "k", "tasks": [{ "command": "true", "cwd": "/", "after": between }] });
    let new = daemon.post("/v1/jobs?replace=true", job).ok::<Value>()["id"].take();
    daemon.restart(Signal::SIGKILL);
    for daemon in [&daemon, &imported(&daemon.get("/v1/export").text())] {
        assert_eq!((after(daemon, task), daemon.status().tasks.to_string()), (json!([new]), "3 waiting".into()));
        daemon.post(&format!("/v1/tasks/{between}/edit"), json!({ "at": "0s" })).ok::<Value>();
        assert_eq!(daemon.finished(task).state, State::Succeeded);
    }
}
