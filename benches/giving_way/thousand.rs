//! What a thousand tasks cost the runner.

use serde_json::json;

use crate::{
    NO_PEAK, cpus_used,
    rig::{
        self,
        daemon::{Daemon, job},
        process::until,
        samples::{Unit, count},
        table::{self, Target},
    },
    sleep,
};

pub fn cost() {
    let (daemon, size) = (Daemon::with(&format!("max_running = 2000\n{NO_PEAK}")), rig::size(1000));
    let task = json!({ "command": "sleep 1h; true", "cpus": 2.0 / size as f64, "memory": "4M", "within": "10h" });
    daemon.write("job", &job(size, |_| task.clone()));
    daemon.run("submit job");
    until("all to start", || (daemon.count("running") == size).then_some(()));
    let measure = |state| {
        sleep(3);
        let measure = format!("the runner's use of a core, {} tasks {state}", count(daemon.count(state)));
        table::alone(&measure, Unit::Share, cpus_used(&daemon.pids()[1..], 10), Target::AtMost(0.05));
    };
    measure("running");
    let spin = "while :; do :; done";
    daemon.post("/v1/tasks", &json!({ "command": format!("{spin} & {spin}"), "cpus": 2, "within": "1s" }));
    measure("paused");
}
