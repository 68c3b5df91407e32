//! Much that is queued, and does not run. Task 1 keeps it so.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    rig::daemon::{Daemon, job},
    steps::Steps,
};

fn occupied() -> Daemon {
    let daemon = Daemon::new();
    daemon.occupy();
    daemon
}

fn lines(count: usize, line: impl FnMut(usize) -> String) -> String {
    Vec::from_iter((0..count).map(line)).join("\n") + "\n"
}

/// A task that comes after up to three of the hundred before it.
fn node(place: usize, random: &mut Rng) -> Value {
    let parents =
        (0..random.usize(..4).min(place)).map(|_| format!("t{}", random.usize(place.saturating_sub(100)..place)));
    let after = Vec::from_iter(parents);
    let estimate = format!("{}s", random.u32(1..600));
    json!({ "name": format!("t{place}"), "command": format!("./step {place}"), "after": after, "estimate": estimate })
}

pub fn graph(steps: &mut Steps, size: usize) {
    let (mut daemon, random) = (occupied(), &mut Rng::with_seed(1));
    daemon.write("job", &job(size, |place| node(place, random)));
    steps.commands(&daemon, &["plan job --cpus 16", "submit job", "plan 2", "show 2", "ls", "ls --search absent"]);
    steps.time("`why` the last task", || daemon.run(&format!("why {}", size + 2)));
    steps.calls(&daemon, &["/v1/forecast", "/v1/jobs"]);
    steps.commands(&daemon, &["add --within 1m --after 2 -- true", "hold 2", "release 2", "edit 2 --priority 1"]);
    steps.restart(&mut daemon);
    steps.export_and_import(&daemon);
    steps.commands(&daemon, &["cancel 2", "retry 2", "rm 2"]);
}

pub fn each(steps: &mut Steps, size: usize) {
    let daemon = occupied();
    daemon.write("files", &lines(size, |number| format!("music/{number}.wav")));
    steps.commands(&daemon, &["add --each -- flac {} < files", "why 3", "ls", "cancel 2", "retry 2", "rm 2"]);
}

/// Many tasks after one.
pub fn fan(steps: &mut Steps, size: usize) {
    let daemon = occupied();
    daemon.run("add -- true");
    daemon.write("files", &lines(size, |number| number.to_string()));
    steps.commands(&daemon, &["add --each --after 1 -- true < files", "edit 3 --after 2", "cancel 2", "retry 2"]);
}

/// No two ask for the same.
pub fn singles(steps: &mut Steps, size: usize) {
    let (mut daemon, mut random) = (occupied(), Rng::with_seed(2));
    let task = |number: usize| {
        json!({
            "command": ["./report", number.to_string()], "key": format!("report-{number}"),
            "env": { "CUSTOMER": number.to_string() }, "stdin": "x".repeat(random.usize(..500)),
            "memory": format!("{}K", 10_000 + number), "priority": random.i32(-50..50),
            "within": format!("{}s", 100_000_000 + number), "locks": format!("account-{}", random.usize(..size / 2)),
        })
    };
    let tasks = Vec::from_iter((0..size).map(task));
    let submit = || {
        std::thread::scope(|scope| {
            for part in tasks.chunks(size.div_ceil(16)) {
                scope.spawn(|| part.iter().for_each(|task| drop(daemon.post("/v1/tasks", task))));
            }
        })
    };
    steps.time("`POST /v1/tasks`, with keys and locks", submit);
    steps.time("the same again", submit);
    steps.commands(&daemon, &["status", "ls", "why 3"]);
    steps.calls(&daemon, &["/v1/forecast", "/metrics"]);
    steps.restart(&mut daemon);
    steps.export_and_import(&daemon);
    steps.commands(&daemon, &["cancel --search report", "rm --state cancelled"]);
}

pub fn schedules(steps: &mut Steps, size: usize) {
    let (mut daemon, mut random) = (occupied(), Rng::with_seed(3));
    let entry = |number| format!("{} {} {} * * ./job {number}", random.u8(..60), random.u8(..24), random.u8(1..29));
    daemon.write("crontab", &lines(size, entry));
    steps.commands(&daemon, &["schedule import crontab", "schedule ls", "schedule add last @daily -- true"]);
    steps.commands(&daemon, &["schedule run last", "schedule pause last", "schedule rm last", "add -- true", "status"]);
    steps.restart(&mut daemon);
    steps.export_and_import(&daemon);
}

pub fn simulate(steps: &mut Steps, size: usize) {
    let (daemon, mut random) = (Daemon::new(), Rng::with_seed(4));
    let arrival = |number: usize| {
        let task = json!({
            "arrival": number * 10, "runtime": random.u32(1..200), "owner": format!("user{}", random.u8(..10)),
            "command": format!("./kind {}", random.u8(..)), "cpus": random.u8(1..5),
            "within": random.choice([None, Some("1m"), Some("1h"), Some("8h")]).unwrap(),
        });
        task.to_string()
    };
    daemon.write("workload", &lines(size, arrival));
    steps.commands(&daemon, &["simulate workload --cpus 32 --memory 64G", "simulate workload --cpus 16 --memory 64G"]);
}
