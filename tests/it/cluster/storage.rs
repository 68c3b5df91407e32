//! What becomes of the store when requests to etcd are repeated, or etcd is not the one that it should be.

use std::{fs, path::Path, process::Command};

use duly::model::{Id, State};
use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use super::{
    proxy::Proxy,
    rig::{Cluster, Member},
};
use crate::harness::{Api, is_alive, until};

#[test]
#[ignore = "needs etcd"]
fn requests_that_arrive_twice_or_late_change_nothing() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    let proxy = Proxy::start(&cluster.etcd[0].url);
    (cluster.addresses, cluster.more) = (vec![proxy.url.clone()], "quota = '4M'".into());
    cluster.add_nodes(1);
    proxy.double();
    let api = cluster.api(0);
    let kept = api.add(json!({"command": "true", "at": "1d", "stdin": "x".repeat(100_000)}));
    let is_cut = || !cluster.etcd[0].keys("duly/log/").keys().any(|key| key.contains("/00000000000000000001/0"));
    until("a snapshot has replaced the log", || is_cut().then_some(()));
    let later = api.finished(api.sh("true")).id;

    let (before, after) = proxy.repeat_all(|| cluster.etcd[0].keys("duly/"));
    assert_eq!(before, after);

    cluster.add_nodes(1);
    cluster.nodes[1].end(SIGTERM);
    assert!(cluster.duly(0, &["cluster", "remove", "beta"]).status.success());
    assert!(cluster.duly(0, &["cluster", "invite", "beta"]).status.success());
    fs::remove_dir_all(cluster.nodes[1].state.join("replica")).unwrap();
    cluster.nodes[1].resume();
    cluster.until_connected(2);
    let (before, after) = proxy.repeat_all(|| cluster.etcd[0].keys("duly/"));
    assert_eq!(before, after);

    cluster.nodes[0].end(SIGTERM);
    assert_eq!(cluster.leader(1), 1);
    assert_eq!([kept, later].map(|id| cluster.api(1).task(id).state), [State::Waiting, State::Succeeded]);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_refuses_addresses_that_are_not_one_etcd() {
    let mut cluster = Cluster::on_lone_members(2, 2 << 30);
    assert!(cluster.etcd[1].keys("duly/").is_empty());
    cluster.etcd[1].kill();
    cluster.add_node();
    cluster.until_logged(0, "etcd has only one member");
    cluster.etcd[1].start();
    cluster.until_logged(0, "are not members of one etcd");
    assert_eq!(cluster.nodes[0].exit().code(), Some(1));
    assert!(cluster.etcd.iter().all(|member| member.keys("duly/").is_empty()));
}

#[test]
#[ignore = "needs etcd"]
fn an_address_that_comes_to_serve_another_etcd_is_not_believed() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    cluster.add_nodes(1);
    let id = cluster.api(0).add(json!({"command": "true", "at": "1d"}));
    let (member, away) = (&mut cluster.etcd[0], cluster.folder.path().join("away"));
    member.kill();
    fs::rename(&member.folder, &away).unwrap();
    member.start();
    member.until_up();
    cluster.until_logged(0, "lost the lease");
    cluster.api(0).get("/v1/status").refused(503, "does not hold this cluster");

    let member = &mut cluster.etcd[0];
    assert!(member.keys("duly/").is_empty());
    member.kill();
    fs::remove_dir_all(&member.folder).unwrap();
    fs::rename(&away, &member.folder).unwrap();
    member.start();
    cluster.until_connected(1);
    assert_eq!(cluster.api(0).task(id).state, State::Waiting);
}

#[test]
#[ignore = "needs etcd"]
fn after_a_restore_every_copy_of_the_store_is_as_etcd_has_it() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    cluster.add_nodes(2);
    let add = |cluster: &Cluster, name: &str| cluster.api(0).add(json!({"command": "true", "name": name, "at": "1d"}));
    let stop = |cluster: &mut Cluster| {
        let runners = Vec::from_iter(cluster.api(0).status().nodes.iter().filter_map(|node| node.runner_pid));
        let leader = cluster.leader(0);
        cluster.nodes[leader].end(SIGTERM);
        // The other node has every commit once it leads.
        cluster.leader(1 - leader);
        cluster.nodes[1 - leader].end(SIGTERM);
        until("the runners have stopped", || (!runners.iter().any(|pid| is_alive(*pid))).then_some(()));
    };
    let (data, backup) = (cluster.etcd[0].folder.clone(), cluster.folder.path().join("backup"));
    add(&cluster, "backed up");
    cluster.etcd[0].kill();
    assert!(Command::new("cp").arg("-a").args([&data, &backup]).status().unwrap().success());
    cluster.etcd[0].start();
    cluster.until_connected(2);
    let forgotten = cluster.api(0).add(json!({"command": "echo forgotten", "node": "alpha"}));
    cluster.api(0).wait(&[forgotten]);
    stop(&mut cluster);
    cluster.etcd[0].kill();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&backup, &data).unwrap();
    cluster.etcd[0].start();

    // The first node's copy is ahead of etcd. By the time that the second starts, etcd has overtaken its copy.
    cluster.nodes[0].resume();
    assert_eq!(cluster.until_status(0, "it leads", |_| true).tasks.total(), 1);
    let quiet = cluster.api(0).add(json!({"command": "true", "node": "alpha"}));
    assert_eq!((cluster.api(0).finished(quiet).id, cluster.api(0).log(quiet).as_str()), (forgotten, ""));
    let new = [(); 20].map(|()| add(&cluster, "new"));
    cluster.nodes[1].resume();
    cluster.until_connected(2);
    cluster.nodes[0].end(SIGTERM);
    assert_eq!(cluster.until_status(1, "it leads", |_| true).tasks.total(), 22);
    let name = |id| cluster.api(1).task(id).name.unwrap();
    assert!(name(Id(1)) == "backed up" && new.iter().all(|id| name(*id) == "new"));
}

#[test]
#[ignore = "needs etcd"]
fn a_copy_from_before_a_restore_is_not_taken_for_a_snapshot_with_the_same_number() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    cluster.more = "quota = '4M'".into();
    cluster.add_nodes(1);
    cluster.nodes[0].end(SIGTERM);
    let [backup, kept] = ["backup", "kept"].map(|name| cluster.folder.path().join(name));
    let copy_etcd = |member: &mut Member, from: &Path, to: &Path| {
        member.kill();
        _ = fs::remove_dir_all(to);
        assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
        member.start();
        member.until_up();
    };
    let last_number = |member: &Member, table: &str| {
        let key = member.keys(table).pop_last()?.0;
        key[table.len()..].split('/').next()?.parse::<u64>().ok()
    };
    let data = cluster.etcd[0].folder.clone();
    copy_etcd(&mut cluster.etcd[0], &data, &backup);

    // Alpha's history ends in a snapshot.
    cluster.nodes[0].resume();
    let add =
        |api: Api, name, size| api.add(json!({"command": "true", "name": name, "at": "1d", "stdin": "x".repeat(size)}));
    let ids = [1, 1, 1, 1, 100_000].map(|size| add(cluster.api(0), "kept", size));
    let is_cut = || cluster.etcd[0].keys("duly/log/").keys().all(|key| !key.contains("/00000000000000000001/0"));
    until("a snapshot has replaced the log", || is_cut().then_some(()));
    cluster.nodes[0].end(SIGTERM);
    let snapshot = last_number(&cluster.etcd[0], "duly/pages/");
    copy_etcd(&mut cluster.etcd[0], &data, &kept);

    // Beta's history starts from the same backup, and is as long.
    copy_etcd(&mut cluster.etcd[0], &backup, &data);
    cluster.add_node();
    cluster.leader(1);
    while last_number(&cluster.etcd[0], "duly/log/") < snapshot {
        add(cluster.api(1), "forgotten", 1);
    }
    cluster.nodes[1].end(SIGTERM);

    copy_etcd(&mut cluster.etcd[0], &kept, &data);
    cluster.nodes[1].resume();
    cluster.leader(1);
    assert_eq!(ids.map(|id| cluster.api(1).task(id).name.unwrap()), ["kept"; 5]);
}
