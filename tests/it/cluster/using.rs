use std::fs;

use duly::model::{Cause, Id, State};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;

use super::rig::{Cluster, NAMES};
use crate::harness::{Daemon, binary, gate, until};

#[test]
#[ignore = "needs etcd"]
fn every_command_works_from_any_node() {
    let cluster = Cluster::start("");
    let duly = |node, arguments: &[&str]| {
        let output = cluster.duly(node, arguments);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    for (node, name) in NAMES[..3].iter().enumerate() {
        let (next, last) = ((node + 1) % 3, (node + 2) % 3);
        let id = duly(next, &["add", "--label", &format!("is-{name}"), "--key", name, "--", "echo", name]);
        assert_eq!(duly(last, &["add", "--key", name, "--", "echo", name]), id);
        assert_eq!(duly(last, &["logs", "-f", id.trim()]), format!("{name}\n"));
        assert_eq!(cluster.api(last).finished(id.trim().parse().unwrap()).attempts[0].node.as_str(), *name);

        assert_eq!(duly(node, &["run", "--", "echo", "here"]), "here\n");
        assert_eq!(cluster.duly(node, &["run", "--node", NAMES[next], "--", "true"]).status.code(), Some(125));
        assert!(duly(node, &["status"]).contains(&format!("{} (leads)", NAMES[cluster.leader(node)])));
        assert_eq!(cluster.api(node).metric("duly_leader"), f64::from(node == cluster.leader(node)));
    }
    let leader = cluster.api(cluster.leader(0));
    assert_eq!((leader.metric("duly_cpus_budget"), leader.metric("duly_node_connected{node=\"beta\"}")), (6.0, 1.0));
    leader.post("/v1/tasks", json!({"command": "true", "cpus": 3})).refused(422, "the largest budget is 2");
    leader.post("/v1/tasks", json!({"command": "true", "node": "bet"})).refused(422, "did you mean \"beta\"");
}

#[test]
#[ignore = "needs etcd"]
fn tasks_spread_by_budget_and_a_lock_holds_across_nodes() {
    let cluster = Cluster::start("");
    let api = cluster.api(0);
    let job = api.submit(json!({"tasks": vec![json!({"command": gate("open")}); 7]}));
    let status = cluster.until_status(0, "six are running", |status| status.tasks[State::Running] == 6);
    assert_eq!(Vec::from_iter(status.nodes.iter().map(|node| node.running)), [2, 2, 2]);
    api.write("open", "");
    api.wait(&[job]);

    let locked = |node| json!({"command": "mkdir held && sleep 0.1 && rmdir held", "locks": ["db"], "node": node});
    let ids = [0, 1, 2, 0, 1, 2].map(|node| cluster.api(node).add(locked(NAMES[node])));
    assert!(api.wait(&ids).tasks.all_succeeded());
}

#[test]
#[ignore = "needs etcd"]
fn a_task_that_waits_lends_its_cpus_on_any_node_and_under_a_new_leader() {
    let mut cluster = Cluster::start("");
    let leader = cluster.leader(0);
    let (api, name) = (cluster.api((leader + 1) % 3), NAMES[(leader + 1) % 3]);
    let submit = |script: &str| format!("'{}' add --wait --cpus 2 --node {name} -c '{script}'", binary());
    let script = format!("{} && {}", submit(&gate("open")), submit("true"));
    let parent = api.add(json!({"command": script, "cpus": 2, "node": name}));
    cluster.until_status(leader, "the child runs", |status| status.tasks[State::Running] == 2);
    cluster.nodes[leader].end(SIGKILL);
    cluster.until_status((leader + 1) % 3, "another leads", |_| true);
    api.write("open", "");
    assert_eq!(api.finished(parent).state, State::Succeeded);
}

#[test]
#[ignore = "needs etcd"]
fn an_owner_without_an_account_on_a_node_gets_no_task_there() {
    let cluster = Cluster::start("");
    let api = cluster.api(0);
    let schedule = json!({"name": "s", "schedule": "@yearly", "tasks": [{"command": "true"}]});
    assert_eq!(api.post("/v1/schedules?owner=no-such-user", schedule).status, 201);
    let job: serde_json::Value = api.post("/v1/schedules/s/run?owner=no-such-user", json!({})).ok();
    assert_eq!(api.finished(api.sh("true")).state, State::Succeeded);
    let task = api.task(Id(job["tasks"][0].as_u64().unwrap()));
    assert_eq!((task.state, task.reason.unwrap().cause), (State::Queued, Cause::NoRunner));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_is_drained_and_leaves() {
    let mut cluster = Cluster::start("");
    let leaving = cluster.leader(0);
    let (staying, name) = ((leaving + 1) % 3, NAMES[leaving]);
    assert!(cluster.duly(staying, &["drain", "--node", name]).status.success());
    let api = cluster.api(staying);
    let job = api.submit(json!({"tasks": vec![json!({"command": "sleep 0.1"}); 12]}));
    assert!((1..=12).all(|place| api.finished(Id(job.0 + place)).attempts[0].node.as_str() != name));

    assert!(cluster.duly(leaving, &["stop"]).status.success());
    assert!(cluster.nodes[leaving].exit().success());
    assert!(cluster.duly(staying, &["cluster", "remove", name]).status.success());
    cluster.until_status(staying, "it is forgotten", |status| status.nodes.len() == 2);
    assert_eq!(api.finished(api.sh("true")).state, State::Succeeded);
}

#[test]
#[ignore = "needs etcd"]
fn one_machines_queue_moves_in() {
    let (cluster, mut alone) = (Cluster::start(""), Daemon::start(""));
    let done = alone.finished(alone.sh("true")).id;
    alone.post("/v1/drain", json!({}));
    let queued = alone.sh("echo moved");
    let api = cluster.api(1);
    assert_eq!(api.send("POST /v1/import", alone.get("/v1/export").body).status, 200);
    assert_eq!([done, queued].map(|id| api.finished(id).state), [State::Succeeded; 2]);
    assert_eq!(api.log(queued), "moved\n");

    alone.end(SIGTERM);
    alone.write("duly.toml", &cluster.configure_node("delta").read("duly.toml"));
    assert!(alone.fail_to_start().contains("holds one machine's queue"));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_with_another_authoritys_certificate_is_not_let_in() {
    let mut cluster = Cluster::start("");
    let leader = cluster.leader(0);
    let other = (leader + 1) % 3;
    assert!(cluster.duly(0, &["cluster", "certs", "foreign", NAMES[other]]).status.success());
    let (ours, foreign) = (cluster.folder.path().join("certs"), cluster.folder.path().join("foreign"));
    for file in ["pem", "key"].map(|ending| format!("{}.{ending}", NAMES[other])) {
        fs::copy(foreign.join(&file), ours.join(&file)).unwrap();
    }
    cluster.nodes[other].write("daemon.log", "");
    cluster.nodes[other].restart(SIGKILL);
    until("etcd refuses it", || cluster.nodes[other].read("daemon.log").contains("no member of etcd").then_some(()));
    let status = cluster.api(leader).status();
    assert!(status.nodes.iter().all(|node| node.connected == (node.name.as_str() != NAMES[other])));
}

#[test]
#[ignore = "needs etcd"]
fn a_task_gets_its_own_nodes_socket_and_is_pinned_only_where_it_was_submitted() {
    let cluster = Cluster::start("");
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let all = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim();
    let first = all.split([',', '-']).next().unwrap();
    let (api, command) = (cluster.api(1), "echo $DULY_SOCKET $(grep Cpus_allowed_list /proc/self/status | cut -f2)");
    for (node, cpus) in [all, first, all].into_iter().enumerate() {
        let id = api.add(json!({ "command": command, "node": NAMES[node], "process_limits": { "affinity": first } }));
        api.wait(&[id]);
        assert_eq!(api.log(id), format!("{} {cpus}\n", cluster.api(node).socket.display()));
    }
}
