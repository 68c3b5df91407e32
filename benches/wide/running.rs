//! Much that runs.

use serde_json::{Value, json};

use crate::{
    rig::{
        self,
        daemon::{Daemon, job},
        process::until,
    },
    steps::Steps,
};

pub fn shapes(steps: &mut Steps, size: usize) {
    let mut run = |step, fields: &dyn Fn(usize) -> Value| {
        let daemon = Daemon::new();
        let task = |place| {
            let mut task = fields(place);
            (task["name"], task["command"]) = (json!(format!("t{place}")), json!(["true"]));
            task
        };
        daemon.write("job", &job(size, task));
        steps.time(step, || daemon.run("submit job --wait"));
    };
    let after =
        |places: std::ops::Range<usize>| json!({ "after": Vec::from_iter(places.map(|place| format!("t{place}"))) });
    run("run one task, and all others after it", &|place| after(0..place.min(1)));
    run("run one task after all others", &|place| after(0..if place + 1 == size { place } else { 0 }));
    run("run all under one lock", &|_| json!({ "locks": "database" }));
    run("run with no two sizes alike", &|place| json!({ "memory": format!("{}K", 100_000 + place * 7919 % size) }));
}

pub fn failures(steps: &mut Steps, size: usize) {
    let daemon = Daemon::new();
    daemon
        .write("job", &job(size, |number| json!({ "command": ["ls", format!("absent-{number}")], "notify": "true" })));
    let all_fail = |words| {
        daemon.run(words);
        daemon.post("/v1/wait", &json!({}));
        assert_eq!(daemon.count("failed"), size);
    };
    steps.time("run and fail, with output and `notify`", || all_fail("submit job"));
    steps.commands(&daemon, &["events --after 0", "ls", "show 1", "logs 2", "status"]);
    steps.time("`retry`, and fail again", || all_fail("retry 1"));
    steps.export_and_import(&daemon);
    steps.commands(&daemon, &["rm 1"]);
}

pub fn at_once(steps: &mut Steps, size: usize) {
    let mut daemon = Daemon::new();
    let sleeper = json!({ "command": "echo started; exec sleep 1h", "cpus": 0, "memory": "8M" });
    daemon.write("job", &job(size, |_| sleeper.clone()));
    steps.time("start them all", || {
        daemon.run("submit job");
        let log = || daemon.duly(&format!("logs {}", size + 1)).stdout(std::process::Stdio::piped()).output().unwrap();
        until("the last to start", || log().stdout.pop());
    });
    steps.commands(&daemon, &["status", "ls", "show 2", "run -- true"]);
    steps.calls(&daemon, &["/v1/forecast", "/metrics"]);
    steps.restart(&mut daemon);
    steps.time("cancel them all", || (daemon.run("cancel 1"), daemon.post("/v1/wait", &json!({}))));
}

/// Unlike that of `peers`, all of this backlog could start.
pub fn backlog(steps: &mut Steps, size: usize) {
    let (daemon, mut random, first) = (Daemon::new(), fastrand::Rng::with_seed(5), rig::size(3000));
    let task = |_| {
        let memory = format!("{}M", random.u16(16..512));
        json!({ "command": ["true"], "cpus": random.choice([0.5, 1.0, 2.0]), "memory": memory })
    };
    daemon.write("job", &job(size, task));
    ["drain", "submit job", "resume"].into_iter().for_each(|words| daemon.run(words));
    steps.time("run the first 3,000, of mixed sizes", || {
        until("them to run", || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            (daemon.count("succeeded") >= first).then_some(())
        })
    });
    steps.commands(&daemon, &["run --within 1s -- true", "ls", "why 1"]);
}

pub fn bytes(steps: &mut Steps, size: usize) {
    let daemon = Daemon::new();
    daemon.write("text", &"a line of twenty-five...\n".repeat(size / 25));
    steps.commands(&daemon, &["run -- cat < text", "add --wait -- cat text", "logs 2"]);
    steps.commands(&daemon, &["add --wait --stdin-file text -- cat"]);
}
