//! Clusters of other versions.

use std::{collections::BTreeMap, env, fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use duly::model::{Id, State};
use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};

use super::rig::Cluster;
use crate::harness::{Daemon, binary, gate};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// duly 0.1.0 wrote these keys. Its snapshot has a drained cluster with a schedule, the failed task 1, and the queued
/// tasks 2 and 3. The log after the snapshot removes task 2 and adds task 4.
const KEYS: &str = include_str!("../../fixtures/format-1/etcd.json");

#[test]
#[ignore = "needs etcd"]
fn what_the_first_version_left_in_etcd_opens_whole() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    let keys: BTreeMap<String, String> = serde_json::from_str(KEYS).unwrap();
    // The node's entry holds the port that it had then.
    for (key, value) in keys.iter().filter(|(key, _)| !key.contains("/member/")) {
        cluster.etcd[0].put(key, BASE64_STANDARD.decode(value).unwrap()).unwrap();
    }
    cluster.add_nodes(1);
    let api = cluster.api(0);
    assert!(api.status().drained && api.status().tasks.total() == 3);
    assert_eq!(api.task(Id(1)).attempts[0].exit_code, Some(3));
    assert_eq!(api.task(Id(3)).spec.key.unwrap(), "in-snapshot");
    assert_eq!(api.get("/v1/schedules/yearly?owner=root").ok::<Value>()["name"], "yearly");
    assert_eq!([3, 4].map(|id| api.task(Id(id)).state), [State::Queued, State::Waiting]);
    // The tasks are root's.
    if nix::unistd::geteuid().is_root() {
        api.post("/v1/resume", json!({}));
        assert!(api.wait(&[Id(3), Id(4)]).tasks.all_succeeded());
        assert_eq!([3, 4].map(|id| api.log(Id(id))), ["17000\n", "from the log\n"]);
    }
    assert!(api.sh("true") > Id(4));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_is_older_than_its_cluster_is_refused() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    cluster.etcd[0].put("duly/identity", format!("{} 1234 99.0.0", duly::store::FORMAT).into()).unwrap();
    cluster.add_node();
    cluster.until_logged(0, &format!("the cluster runs duly 99.0.0, and this node has duly {VERSION}"));
    assert_eq!(cluster.nodes[0].exit().code(), Some(1));
}

fn start_released(node: &mut Daemon) {
    let released = env::var("DULY_RELEASED").expect("DULY_RELEASED names duly 0.1.0, built with the cluster");
    let usual = node.command();
    let mut command = Command::new(usual.get_program());
    command.args(usual.get_args().map(|word| if word == binary() { released.as_ref() } else { word }));
    let log = fs::File::create(node.folder.join("daemon.log")).unwrap();
    command.current_dir(&node.folder).stdout(std::process::Stdio::piped()).stderr(log);
    node.spawn(command);
    assert!(node.is_listening());
}

#[test]
#[ignore = "needs etcd, and DULY_RELEASED"]
fn nodes_of_the_first_version_are_upgraded_together() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    for name in ["alpha", "beta"] {
        let mut node = cluster.configure_node(name);
        start_released(&mut node);
        cluster.nodes.push(node);
    }
    // Only what has the same form in both versions is read.
    let status = |cluster: &Cluster| serde_json::from_slice::<Value>(&cluster.api(0).get("/v1/status").body).unwrap();
    let both = |status: Value| [0, 1].iter().all(|node| status["nodes"][node]["connected"] == true);
    crate::harness::until("both are connected", || both(status(&cluster)).then_some(()));
    let job = cluster.api(0).submit(json!({"tasks": [{"command": "true", "at": "1d"}]}));
    let script = format!("echo before; echo > started; {}; echo after", gate("open"));
    let running = Id(cluster.api(0).submit(json!({"tasks": [{"command": script, "node": "beta"}]})).0 + 1);
    cluster.api(0).until_lines("started", 1);

    cluster.nodes[1].restart(SIGTERM);
    cluster.until_logged(1, &format!("runs duly 0.1.0, and this node has duly {VERSION}"));
    cluster.until_logged(1, "stop the daemon on alpha");
    assert_eq!(cluster.nodes[1].exit().code(), Some(1));
    assert_eq!(fs::read_to_string(cluster.nodes[1].state.join("replica/format")).unwrap(), "1\n");

    cluster.nodes[0].end(SIGTERM);
    cluster.nodes[1].resume();
    cluster.leader(1);
    let new = cluster.api(1).add(json!({"command": "true", "at": "1d"}));
    start_released(&mut cluster.nodes[0]);
    assert_eq!(cluster.nodes[0].exit().code(), Some(1));

    cluster.nodes[0].resume();
    cluster.until_connected(2);
    let api = cluster.api(0);
    api.write("open", "");
    assert_eq!((api.finished(running).state, api.log(running).as_str()), (State::Succeeded, "before\nafter\n"));
    cluster.nodes[1].end(SIGTERM);
    assert_eq!(cluster.leader(0), 0);
    assert_eq!([Id(job.0 + 1), new].map(|id| cluster.api(0).task(id).state), [State::Waiting; 2]);
}
