//! etcd's quota.

use duly::model::{Cause, Id, State};
use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use super::rig::Cluster;
use crate::harness::until;

const QUOTA: u64 = 8 << 20;

#[test]
#[ignore = "needs etcd"]
fn submissions_are_refused_before_etcd_is_full_whatever_the_configuration_says() {
    let mut cluster = Cluster::on_lone_members(1, QUOTA);
    cluster.add_nodes(1);
    let mut accepted = 0;
    // A leader that has just started must know what the one before it wrote.
    for _ in 0..2 {
        let bulky = |number| json!({"command": "true", "at": "1d", "stdin": format!("{number:08}").repeat(20_000)});
        let refusal = loop {
            match cluster.api(0).post("/v1/tasks", bulky(accepted)) {
                answer if answer.status == 201 => accepted += 1,
                answer => break answer,
            }
        };
        refusal.refused(507, "quota");
        cluster.nodes[0].restart(SIGTERM);
        cluster.until_connected(1);
    }
    assert!((4..=QUOTA / 4 / 160_000).contains(&accepted), "{accepted} were accepted");
    assert!(!cluster.etcd[0].has_alarm() && !cluster.nodes[0].read("daemon.log").contains("out of space"));
}

#[test]
#[ignore = "needs etcd"]
fn the_room_of_removed_tasks_can_be_used_at_once() {
    let mut cluster = Cluster::on_lone_members(1, QUOTA);
    cluster.add_nodes(1);
    let api = cluster.api(0);
    for command in ["a", "b"] {
        let id = api.add(json!({"command": "true", "at": "1d", "stdin": command.repeat(1_200_000)}));
        assert_eq!(api.post("/v1/remove", json!({"select": {"ids": [id]}})).status, 200);
    }
}

#[test]
#[ignore = "needs etcd"]
fn retries_stop_before_etcd_is_full_and_go_on_once_there_is_room() {
    let mut cluster = Cluster::on_lone_members(1, QUOTA);
    cluster.more = "quota = '2M'".into();
    cluster.add_nodes(1);
    let api = cluster.api(0);
    // Each attempt's message repeats the program's name.
    let task = json!({"command": [format!("/{}", "missing/".repeat(400))], "retries": 9, "backoff": "0s"});
    let job = api.submit(json!({"tasks": vec![task; 40]}));
    let last = Id(job.0 + 40);
    until("no task starts", || api.task(last).reason.filter(|reason| reason.cause == Cause::DiskFull));
    api.post("/v1/tasks", json!({"command": "true"})).refused(507, "quota");

    let others = Vec::from_iter(job.0 + 1..last.0);
    until("the others are removed", || {
        (api.post("/v1/remove", json!({"select": {"ids": others}})).status == 200).then_some(())
    });
    assert_eq!(api.finished(last).state, State::Failed);
    assert!(!cluster.nodes[0].read("daemon.log").contains("out of space"));
}

#[test]
#[ignore = "needs etcd"]
fn when_something_else_fills_etcd_tasks_can_be_read_and_removed() {
    let mut cluster = Cluster::on_lone_members(1, QUOTA);
    cluster.more = format!("quota = '{QUOTA}B'");
    cluster.add_nodes(1);
    let api = cluster.api(0);
    let ids = [(); 2].map(|()| api.add(json!({"command": "true", "at": "1d"})));
    until("space is set aside", || cluster.etcd[0].keys("duly/reserve").pop_first());
    // With no daemon running, nothing clears the alarm, and no node can take a lease until it is cleared.
    cluster.nodes[0].end(SIGTERM);
    let fill = |number| {
        // etcd checks its quota against what it has flushed, and asking for a hash makes it flush.
        cluster.etcd[0].put(&format!("other/{number}"), vec![7; 100_000])?;
        cluster.etcd[0].ask(async |mut client| client.hash().await)
    };
    (0..).find(|number| fill(*number).is_err());
    until("the alarm is raised", || cluster.etcd[0].has_alarm().then_some(()));

    cluster.nodes[0].resume();
    assert!(cluster.until_status(0, "it leads", |_| true).disk_low);
    assert_eq!(api.task(ids[0]).state, State::Waiting);
    api.post("/v1/tasks", json!({"command": "true"})).refused(507, "quota");
    assert_eq!(api.post("/v1/remove", json!({"select": {"ids": [ids[0]]}})).status, 200);
    assert!(api.status().tasks.total() == 1 && !cluster.etcd[0].has_alarm());

    let everything = etcd_client::DeleteOptions::new().with_prefix();
    cluster.etcd[0].ask(async |mut client| client.delete("other/", Some(everything)).await).unwrap();
    cluster.until_status(0, "there is room", |status| !status.disk_low);
    assert_eq!(api.finished(api.sh("true")).state, State::Succeeded);
}
