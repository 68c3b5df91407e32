//! Three nodes on three members of etcd beside one machine, all on this one:
//! `cargo bench --features cluster --bench cluster [-- GROUP…]`.

#![allow(dead_code, reason = "the tests' harness does more than this needs")]

#[path = "../../tests/it/cluster/rig.rs"]
mod cluster;
#[path = "../../tests/it/harness.rs"]
mod harness;
#[path = "../rig/mod.rs"]
mod rig;

use serde_json::json;

use self::{
    cluster::Cluster,
    harness::{Api, Daemon},
    rig::{
        load,
        samples::{Unit, alternate, seconds},
        table::{self, Target},
    },
};

const SETTINGS: &str = "cpus = 2";

type Measure = (&'static str, fn(&Api) -> f64);

const GROUPS: &[(&str, Measure)] = &[
    ("tasks", ("no-op tasks", tasks)),
    ("single", ("submissions, 1 connection", |api| submissions(api, 1, 1, 1000))),
    ("submissions", ("submissions, 64 connections", |api| submissions(api, 64, 1, 10_000))),
    ("jobs", ("submissions, jobs of 1,000", |api| submissions(api, 4, 1000, 100_000))),
];

fn tasks(api: &Api) -> f64 {
    let count = rig::size(3000);
    let tasks = json!({ "tasks": vec![json!({ "command": ["true"] }); count] });
    let time = seconds(|| api.wait(&[api.submit(tasks)]));
    assert_eq!(api.status().tasks.0[duly::model::State::Succeeded as usize], count as u64);
    count as f64 / time
}

fn submissions(api: &Api, connections: usize, batch: usize, tasks: usize) -> f64 {
    api.post("/v1/drain", json!({})).ok::<serde_json::Value>();
    load::submissions(&api.socket, connections, rig::size(tasks / batch), batch)
}

fn main() {
    // SAFETY: there is one thread so far.
    unsafe {
        // The harness makes its folders there, and passes its environment on.
        std::env::set_var("TMPDIR", env!("CARGO_TARGET_TMPDIR"));
        std::env::remove_var("LD_LIBRARY_PATH");
    }
    let groups = rig::chosen(GROUPS);
    rig::describe_machine();
    table::heading();
    for (_, (name, measure)) in groups {
        let through = |past_leader: usize| {
            let cluster = Cluster::start(SETTINGS);
            Some(measure(&cluster.api((cluster.leader(0) + past_leader) % 3)))
        };
        let alone = &mut || Some(measure(&Daemon::start(SETTINGS)));
        let [leader, follower, alone] = alternate(3, [&mut || through(0), &mut || through(1), alone]);
        for (name, ours) in [(format!("{name}, at the leader"), leader), ("… at another node".into(), follower)] {
            table::versus(&name, Unit::PerSecond, &ours, "one machine", &alone, Target::None);
        }
    }
}
