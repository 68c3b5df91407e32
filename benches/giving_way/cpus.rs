//! Who gets the CPUs. A program's speed is the CPU time that it gets, since all that it does is spin.

use std::{
    fs,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::{Value, json};

use crate::{
    NO_PEAK, cpus_used, own_cpus,
    rig::{
        self,
        daemon::Daemon,
        process::{self, Server, until},
        samples::{Samples, Unit},
        table::{self, Target},
    },
    sleep,
};

const SPIN: &str = "while :; do :; done";
const ROUNDS: usize = 5;

/// A daemon whose two CPUs are taken by tasks with these fields, and the processes that spin on them.
fn full_machine(mut task: Value) -> (Daemon, Vec<u32>) {
    let (daemon, cpus) = (Daemon::with(NO_PEAK), task["cpus"].as_u64().unwrap() as usize);
    task["command"] = json!(format!("{SPIN} & echo $! >>pids; ").repeat(cpus) + "wait");
    task["cwd"] = json!(daemon.path(""));
    (0..2 / cpus).for_each(|_| _ = daemon.post("/v1/tasks", &task));
    let pids = until("the machine to fill", || {
        let text = fs::read_to_string(daemon.path("pids")).ok()?;
        Some(Vec::from_iter(text.lines().flat_map(str::parse))).filter(|pids| pids.len() == 2)
    });
    sleep(2);
    (daemon, pids)
}

fn deferrable(cpus: u32) -> Value {
    json!({ "cpus": cpus, "within": "10h" })
}

/// Returns its pid, and the seconds from its submission until it ran.
fn start_due(daemon: &Daemon, script: &str) -> (u32, f64) {
    mkfifo(&daemon.path("started"), Mode::S_IRWXU).unwrap();
    let task = json!({ "command": format!("echo $$ >started; {script}"), "within": "1s", "cwd": daemon.path("") });
    let (pipe, (sender, started)) = (daemon.path("started"), mpsc::channel());
    thread::spawn(move || sender.send(fs::read_to_string(pipe).unwrap()));
    let began = Instant::now();
    daemon.post("/v1/tasks", &task);
    let pid = started.recv_timeout(Duration::from_secs(10)).expect("the due task starts");
    (pid.trim().parse().unwrap(), began.elapsed().as_secs_f64())
}

/// Seconds of idleness so far, averaged over the CPUs of the benchmark.
fn idle_seconds() -> f64 {
    let (text, cpus) = (fs::read_to_string("/proc/stat").unwrap(), own_cpus());
    let idle = |cpu| {
        let row = text.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} "))).unwrap();
        row.split(' ').skip(3).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum::<f64>()
    };
    cpus.iter().map(idle).sum::<f64>() / cpus.len() as f64
}

fn repeat<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [Samples; N] {
    let rounds = Vec::from_iter((0..rig::rounds(ROUNDS)).map(|_| round()));
    std::array::from_fn(|figure| Samples(rounds.iter().map(|round| round[figure]).collect()))
}

fn spin_outside() -> Server {
    Server(process::shell(SPIN).spawn().unwrap())
}

fn speed_alone() -> Samples {
    let [speed] = repeat(|| {
        let program = spin_outside();
        [cpus_used(&[program.0.id()], 1)]
    });
    speed
}

pub fn due() {
    let alone = speed_alone();
    let machines = [
        ("two deferrable tasks", deferrable(1), 0.85),
        ("one of two CPUs", deferrable(2), 0.85),
        ("two tasks with no `within`", json!({ "cpus": 1 }), 0.5),
    ];
    for (behind, task, least) in machines {
        let [start, speed, busy] = repeat(|| {
            let (daemon, _) = full_machine(task.clone());
            let (pid, start) = start_due(&daemon, SPIN);
            let (began, idle) = (Instant::now(), idle_seconds());
            let speed = cpus_used(&[pid], 4);
            [start, speed, 1.0 - (idle_seconds() - idle) / began.elapsed().as_secs_f64()]
        });
        table::median(&format!("due start, behind {behind}"), Unit::Seconds, &start, Target::AtMost(0.05));
        table::versus("its speed", Unit::Share, &speed, "an empty machine", &alone, Target::AtLeast(least));
        table::median("CPUs busy meanwhile", Unit::Share, &busy, Target::AtLeast(0.9));
    }
}

pub fn idle() {
    let [speed] = repeat(|| {
        let (daemon, pids) = full_machine(deferrable(1));
        start_due(&daemon, "exec sleep 1h");
        [cpus_used(&pids, 4) / 2.0]
    });
    table::median("speed of the others while a due task sleeps", Unit::Share, &speed, Target::AtLeast(0.9));
}

pub fn outside() {
    let alone = speed_alone();
    let [speed] = repeat(|| {
        let (_daemon, program) = (full_machine(deferrable(1)), spin_outside());
        sleep(5);
        [cpus_used(&[program.0.id()], 5)]
    });
    let measure = "speed of a program outside duly, from 5 s on";
    table::versus(measure, Unit::Share, &speed, "an empty machine", &alone, Target::AtLeast(0.85));
}
