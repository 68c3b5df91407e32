//! Tasks that state no memory, of which the budget has room for one at a time.

use std::{env, fs, hint::black_box, thread, time::Duration};

use serde_json::json;

use crate::{
    rig::{
        self,
        daemon::Daemon,
        process::{resident_bytes, until},
        samples::{Samples, Unit},
        table::{self, Target},
    },
    sleep,
};

/// With `take BYTES`, this program is such a task: it takes the memory as fast as it can, and keeps it for a while.
pub fn act_as_task_if_asked() {
    if let [_, word, bytes, ..] = &Vec::from_iter(env::args())[..]
        && word == "take"
    {
        let _memory = black_box(vec![1_u8; bytes.parse().unwrap()]);
        sleep(2);
        std::process::exit(0);
    }
}

pub fn unstated() {
    let (budget, each) = (rig::size(2000) << 20, rig::size(1200) << 20);
    let daemon = Daemon::with(&format!("memory = \"{}M\"", budget >> 20));
    let runner = daemon.pids()[1];
    for (round, (measure, most)) in [("the first time", 1.25), ("with other arguments", 1.0)].into_iter().enumerate() {
        let task = |file: usize| {
            let words = [env::current_exe().unwrap().display().to_string(), "take".into(), each.to_string()];
            let command = words.into_iter().chain([format!("{round}-{file}")]).chain(env::args().skip(1));
            json!({ "command": Vec::from_iter(command), "cpus": 0.5 })
        };
        daemon.post("/v1/jobs", &json!({ "tasks": Vec::from_iter((0..4).map(task)) }));
        let mut peak = 0;
        until("the tasks to succeed", || {
            thread::sleep(Duration::from_millis(20));
            let tasks = fs::read_to_string(format!("/proc/{runner}/task/{runner}/children")).unwrap();
            peak = peak.max(tasks.split_whitespace().filter_map(|pid| resident_bytes(pid.parse().unwrap())).sum());
            (daemon.count("succeeded") == 4 * (round + 1)).then_some(())
        });
        let [peak, budget] = [peak as f64, budget as f64].map(Samples::one);
        let measure = format!("peak of unstated memory, {measure}");
        table::versus(&measure, Unit::Bytes, &peak, "the budget", &budget, Target::AtMost(most));
    }
}
