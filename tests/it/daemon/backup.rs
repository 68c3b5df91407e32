//! Export and import.

use duly::{
    model::{Id, Outcome, State},
    protocol::api::{Imported, ScheduleView},
};
use serde_json::{Value, json};

use crate::harness::{Daemon, gate};

/// Job 1 of tasks 2 (succeeded), 3 (failed) and 4 (blocked); task 5, held, after 2; and a paused schedule.
fn populate(daemon: &Daemon) {
    let base_env = json!({ "PATH": "/bin", "LONG": "x".repeat(5_000) });
    let tasks = json!([
        { "name": "a", "command": ["true"], "key": "first" },
        { "name": "b", "command": "test $DULY_ATTEMPT = 2", "after": "a", "within": "1m", "locks": "db" },
        { "name": "c", "command": "cat", "after": "b", "stdin": { "base64": "/w==" } },
    ]);
    let job = json!({ "name": "job", "defaults": { "base_env": base_env, "cwd": "/" }, "tasks": tasks });
    daemon.post("/v1/jobs", job).ok::<Value>();
    daemon.wait(&[]);
    daemon.post("/v1/drain", json!({})).ok::<Value>();
    daemon
        .post("/v1/tasks", json!({ "command": "echo $A", "after": [2], "env": { "A": "a" }, "cwd": "/" }))
        .ok::<Value>();
    daemon.post("/v1/tasks/5/hold", json!({})).ok::<Value>();
    let schedule = json!({ "name": "nightly", "schedule": "@daily", "tasks": [{ "command": "true" }] });
    daemon.post("/v1/jobs", schedule).ok::<Value>();
    daemon.post("/v1/schedules/nightly/pause", json!({})).ok::<Value>();
}

fn import(daemon: &Daemon, export: &str) -> (u64, u64, u64, bool) {
    let Imported { tasks, schedules, skipped, renumbered } = daemon.send("POST /v1/import", export).ok();
    (tasks, schedules, skipped, renumbered)
}

#[test]
fn an_export_comes_back_as_it_was_and_only_once() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    populate(&old);
    let export = old.get("/v1/export").text();
    assert_eq!(export.matches("LONG").count(), 1);
    assert_eq!(import(&old, &export), (0, 0, 4, false));
    assert_eq!(import(&new, &export), (4, 1, 0, false));
    assert_eq!(import(&new, &export), (0, 0, 4, false));
    assert_eq!(new.get("/v1/export").text(), export);
}

#[test]
fn where_ids_are_taken_tasks_get_new_ones_and_go_on_from_where_they_were() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    populate(&old);
    let export = old.get("/v1/export").text();
    new.wait(&[new.sh("true"), new.sh("true")]);
    assert_eq!(import(&new, &export), (4, 1, 0, true));
    assert_eq!(import(&new, &export), (0, 0, 4, false));
    assert_eq!(json!(new.task(Id(7)).spec.after), json!([4]));
    assert!(new.get("/v1/schedules/nightly").ok::<ScheduleView>().paused);

    new.post("/v1/tasks/3/retry", json!({})).ok::<Value>();
    new.post("/v1/tasks/7/release", json!({})).ok::<Value>();
    assert!(new.wait(&[]).tasks.all_succeeded());
    assert_eq!((new.get("/v1/tasks/6/log").body, new.log(Id(7))), (vec![0xff], "a\n".into()));
}

#[test]
fn what_was_running_is_imported_as_lost() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    let id = old.until_state(old.sh(&gate("never")), State::Running).id;
    import(&new, &old.get("/v1/export").text());
    assert_eq!((new.task(id).state, new.task(id).attempts[0].outcome), (State::Failed, Some(Outcome::Lost)));
}

#[test]
fn a_file_with_a_fault_anywhere_imports_nothing() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    populate(&old);
    let export = old.get("/v1/export").text();
    for (faulty, saying) in [
        (export.replace("{\"end\":{}}", ""), "cut short"),
        (export.replace("@daily", "@dayly"), "request:8"),
        (export.replace("echo $A", ""), "request:7: the task has an empty command"),
        (export.replacen("\"after\":[2]", "\"after\":[4]", 1), "cycle"),
        (export.replace("\"id\":5", "\"id\":4"), "out of order"),
        (export.replace("\"attempts\":[{\"number\":1,", "\"attempts\":[{\"number\":4294967295,"), "misnumbered"),
        (export.replace("\"version\":2", "\"version\":3"), "version 3"),
        ("{\"command\":\"true\"}".into(), "not what `duly export` writes"),
    ] {
        new.send("POST /v1/import", faulty).refused(400, saying);
    }
    assert_eq!(new.status().tasks.total(), 0);
    assert_eq!(import(&new, &format!("\u{feff}{}", export.replace('\n', "\r\n\r\n"))), (4, 1, 0, false));
}

#[test]
fn an_export_holds_the_input_and_variables_that_tasks_share_once() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    let (stdin, env) = ("input".repeat(20_000), json!({ "A": "a".repeat(50_000) }));
    let defaults = json!({ "command": "echo ${#A} $(wc -c)", "stdin": stdin, "env": env, "at": "1h" });
    old.submit(json!({ "defaults": defaults, "tasks": vec![json!({}); 50] }));
    let export = old.get("/v1/export").text();
    assert!(export.len() < 300_000, "{} bytes", export.len());

    new.send("POST /v1/import", export.replace("\"stdin_from\":2", "\"stdin_from\":9")).refused(400, "no task 9");
    assert_eq!(import(&new, &export), (50, 0, 0, false));
    new.post("/v1/tasks/51/edit", json!({ "at": "now" })).ok::<Value>();
    assert_eq!(new.log(new.finished(Id(51)).id), "50000 100000\n");
}

#[test]
fn a_job_that_edits_have_taken_past_the_limit_on_memory_is_still_imported() {
    let (old, new) = (Daemon::start(""), Daemon::start(""));
    let locks = Vec::from_iter((0..100).map(|lock| lock.to_string()));
    old.submit(json!({ "tasks": [{ "command": "x", "at": "1h", "locks": locks }] }));
    let export = old.get("/v1/export").text();
    let line = export.lines().find(|line| line.starts_with("{\"task\"")).unwrap();
    let mut task: Value = serde_json::from_str(line).unwrap();
    let with_own_priority = |id: u64| {
        (task["task"]["id"], task["task"]["spec"]["priority"]) = (json!(id), json!(id));
        format!("{task}\n")
    };
    let tasks = String::from_iter((2..3_502).map(with_own_priority));
    assert_eq!(import(&new, &export.replace(line, &tasks)), (3_500, 0, 0, false));
}
