use std::{fs, thread};

use duly::model::{Id, State};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};

use super::rig::Cluster;
use crate::harness::{scale, until};

/// A job of about this many kilobytes that does not start.
fn bulky(kilobytes: usize) -> Value {
    let task = |index| json!({"command": format!("true {index} {}", "x".repeat(1000)), "at": "1d"});
    json!({"tasks": Vec::from_iter((0..kilobytes).map(task))})
}

#[test]
#[ignore = "needs etcd"]
fn a_job_larger_than_a_transaction_is_accepted_whole_or_not_at_all() {
    const SIZE: usize = 20_000;
    let mut cluster = Cluster::start("");
    let leader = cluster.leader(0);
    let (api, mut job) = (cluster.api((leader + 1) % 3), bulky(SIZE));
    job["key"] = json!("big");
    let store = cluster.nodes[leader].state.join("replica/db");
    thread::scope(|scope| {
        scope.spawn(|| api.post("/v1/jobs", job.clone()));
        until("part of it is stored", || (fs::metadata(&store).unwrap().len() > 4 << 20).then_some(()));
        cluster.nodes[leader].end(SIGKILL);
    });
    let kept = cluster.until_status((leader + 1) % 3, "another leads", |_| true).tasks.total();
    assert!(kept == 0 || kept == SIZE as u64, "{kept} tasks");
    assert_eq!(api.post("/v1/jobs", job).status, if kept == 0 { 201 } else { 200 });
    assert_eq!(api.status().tasks.total(), SIZE as u64);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_stays_within_its_quota_and_a_new_node_takes_over() {
    const QUOTA: u64 = 32 << 20;
    let mut cluster = Cluster::with_quota("", QUOTA);
    let api = cluster.api(0);
    let kept = api.add(json!({"command": "cat", "stdin": "y".repeat(1_500_000), "at": "1d"}));
    // Twice the quota goes through.
    for _ in 0..scale("DULY_CHURN_ROUNDS", 64) {
        let accepted = || Some(api.post("/v1/jobs", bulky(1000))).filter(|answer| answer.status != 507);
        let job = until("there is room", accepted).ok::<Value>()["id"].clone();
        assert_eq!(api.post("/v1/remove", json!({"select": {"ids": [job]}})).status, 200);
    }
    let size = fs::metadata(cluster.etcd[0].folder.join("member/snap/db")).unwrap().len();
    println!("etcd's file has grown to {} MiB, with a quota of {}", size >> 20, QUOTA >> 20);
    assert!(size < QUOTA);
    api.post("/v1/jobs", bulky(9000)).refused(507, "quota");

    cluster.add_node();
    cluster.until_connected(4);
    cluster.nodes[..3].iter_mut().for_each(|node| _ = node.end(SIGTERM));
    assert_eq!(cluster.leader(3), 3);
    cluster.until_status(3, "there is room", |status| !status.disk_low);
    let api = cluster.api(3);
    assert_eq!(api.post(&format!("/v1/tasks/{kept}/edit"), json!({"at": "now"})).status, 200);
    assert_eq!((api.finished(kept).state, api.log(kept).len()), (State::Succeeded, 1_500_000));
    assert!(api.status().tasks.total() == 1 && api.sh("true") > Id(64_000));
}
