//! Limits count what a request becomes.

use duly::model::{Size, Submission};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Daemon, until};

fn peak_memory(pid: u32) -> Size {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    Size::KIB.scaled(kib.unwrap())
}

fn job(defaults: Value, count: usize, task: impl Fn(usize) -> Value) -> Value {
    json!({ "defaults": defaults, "tasks": Vec::from_iter((0..count).map(task)) })
}

#[test]
fn a_small_request_that_would_become_too_large_is_refused_before_it_does() {
    let daemon = Daemon::start("");
    let (words, long) = (vec!["a"; 1_000], "x".repeat(100_000));
    let many_words = job(json!({ "command": words, "at": "1h" }), 20_000, |_| json!({}));
    let mut schedule = many_words.clone();
    (schedule["name"], schedule["schedule"]) = (json!("big"), json!("@yearly"));
    let own_env =
        job(json!({ "command": "x", "env": { "A": long } }), 5_000, |n| json!({ "env": { "N": n.to_string() } }));
    let locks = Vec::from_iter((0..100).map(|lock| lock.to_string()));
    let own_requirements =
        job(json!({ "command": "x", "at": "1h", "locks": locks }), 5_000, |n| json!({ "priority": n }));
    for (path, body) in [
        ("/v1/jobs", &many_words),
        ("/v1/plan", &many_words),
        ("/v1/schedules", &schedule),
        ("/v1/jobs", &own_env),
        ("/v1/jobs", &own_requirements),
    ] {
        daemon.post(path, body.clone()).refused(413, "limit of 850M");
    }

    let export = [
        json!({ "duly_export": { "version": 1 } }),
        json!({ "schedule": { "owner": "a", "paused": false, "job": schedule } }),
        json!({ "end": {} }),
    ];
    let refusal = daemon.send("POST /v1/import", export.map(|line| format!("{line}\n")).concat());
    assert!(refusal.status >= 400 && refusal.text().contains("limit of 850M"), "{}", refusal.text());

    let tables: String = (0..10_000).map(|number| format!("k{number}{}=1\n", ".a".repeat(60))).collect();
    daemon.try_send("POST /v1/jobs", "application/toml", tables.as_bytes()).unwrap().refused(413, "850M");
    let list = format!(r#"{{"command":"x","after":[{}[]]}}"#, "[],".repeat(2_000_000));
    daemon.send("POST /v1/tasks", list).refused(413, "limit of 850M");

    let waiting = daemon.submit(job(json!({ "command": "x", "at": "1h" }), 5_000, |_| json!({})));
    let edit = format!("/v1/tasks/{waiting}/edit");
    daemon.post(&edit, json!({ "command": vec!["a"; 5_000] })).refused(413, "edit of 5000 tasks");
    daemon.post(&edit, json!({ "after": vec![1; 5_000] })).refused(413, "edit of 5000 tasks");
    assert!(peak_memory(daemon.pid()) < Size(200 << 20), "{}", peak_memory(daemon.pid()));
}

#[test]
fn an_edit_of_large_tasks_reaches_them_all() {
    let daemon = Daemon::start("");
    let id = daemon.submit(job(json!({ "command": vec!["a"; 10_000], "at": "1h" }), 100, |_| json!({})));
    assert_eq!(daemon.post(&format!("/v1/tasks/{id}/edit"), json!({ "priority": 1 })).ok::<Value>()["tasks"], 100);
}

#[test]
fn a_job_takes_no_more_memory_than_its_footprint_says() {
    /// sled's cache and its buffers, which any work fills.
    const FIXED: Size = Size(48 << 20);
    let name = |number: usize| format!("t{number}");
    let defaults = || json!({ "command": "true" });
    for job in [
        job(defaults(), 50_000, |n| json!({ "command": ["gzip", name(n)] })),
        job(defaults(), 15_000, |n| json!({ "locks": [name(n), name(2 * n)], "priority": n, "key": name(n) })),
        job(
            defaults(),
            15_000,
            |n| json!({ "name": name(n), "after": Vec::from_iter((n.saturating_sub(30)..n).map(name)) }),
        ),
        job(json!({ "command": "x".repeat(100_000) }), 200, |_| json!({})),
        job(json!({ "command": "cat", "stdin": "x".repeat(20 << 20) }), 1_000, |_| json!({})),
    ] {
        let (daemon, body) = (Daemon::start(""), job.to_string());
        daemon.post("/v1/drain", json!({})).ok::<Value>();
        let before = peak_memory(daemon.pid());
        daemon.send("POST /v1/jobs", &body).ok::<Value>();
        let expected =
            Submission::job("a".into(), serde_json::from_value(job).unwrap(), false).unwrap().footprint.peak();
        let taken = peak_memory(daemon.pid()) - before - Size(body.len() as u64);
        println!("{body:.60}: took {taken}, and {expected} was expected");
        assert!(taken <= expected + FIXED);
    }
}

#[test]
fn running_tasks_hold_the_input_and_variables_that_they_share_once() {
    const TASKS: usize = 60;
    let mut daemon = Daemon::start("");
    let env = serde_json::Map::from_iter((0..10).map(|n| (format!("V{n}"), json!("v".repeat(100_000)))));
    let script = "echo $(stat -Lc %i /dev/stdin) $(head -c 3) ${#V9} >> seen; flock -s gate true; wc -c >> rest";
    let defaults = json!({ "command": script, "cpus": 0, "env": env, "stdin": format!("abc{}", "x".repeat(4 << 20)) });
    let gate = std::fs::File::create(daemon.folder.join("gate")).unwrap();
    gate.lock().unwrap();
    let id = daemon.submit(job(defaults, TASKS, |_| json!({})));

    let seen = std::collections::BTreeSet::from_iter(daemon.until_lines("seen", TASKS));
    assert!(seen.len() == 1 && seen.iter().all(|line| line.ends_with(" abc 100000")), "{seen:?}");
    let runner = daemon.runner_pid();
    assert!(peak_memory(runner) < Size(70 << 20), "{}", peak_memory(runner));

    // The next daemon does not know what the runner has.
    daemon.restart(Signal::SIGKILL);
    let long = "y".repeat(100_000);
    for _ in 0..2 {
        let again = daemon.add(json!({ "command": "wc -c", "cpus": 0, "stdin": long }));
        daemon.finished(again);
        assert_eq!(daemon.log(again), "100000\n");
    }
    gate.unlock().unwrap();
    daemon.wait(&[id]);
    assert_eq!(daemon.until_lines("rest", TASKS), vec![(4 << 20).to_string(); TASKS]);
    until("the runner has let go of the input", || {
        let mut open = std::fs::read_dir(format!("/proc/{runner}/fd")).unwrap().flat_map(|fd| fd?.path().read_link());
        (!open.any(|target| target.to_string_lossy().contains("memfd:stdin"))).then_some(())
    });
}

#[test]
fn an_import_that_would_become_too_large_is_refused_before_it_adds_anything() {
    let daemon = Daemon::start("");
    let import = |lines: String| {
        daemon.send("POST /v1/import", format!("{{\"duly_export\":{{\"version\":2}}}}\n{lines}\n{{\"end\":{{}}}}"))
    };
    let schedule = |job: Value| format!("{}\n", json!({ "schedule": { "owner": "a", "paused": false, "job": job } }));
    let tiny_tasks = schedule(json!({ "tasks": [] })).replace("[]", &format!("[{}{{}}]", "{},".repeat(2_000_000)));
    import(tiny_tasks).refused(400, "request:2: the line would take more than the limit of 850M");

    // Each of these counts as half of the limit.
    let locks = Vec::from_iter((0..100).map(|lock| lock.to_string()));
    let mut large = job(json!({ "command": "x", "locks": locks }), 900, |n| json!({ "priority": n }));
    let named = |name| {
        (large["name"], large["schedule"]) = (json!(name), json!("@yearly"));
        schedule(large.clone())
    };
    import(["a", "b", "c"].map(named).concat()).refused(400, "request:3: one owner's schedules");
    assert_eq!(daemon.get("/v1/schedules").ok::<Value>()["schedules"], json!([]));
}
