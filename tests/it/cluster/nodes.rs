//! Nodes that are removed, cannot be reached, or differ from the others.

use std::fs;

use duly::model::{Cause, State, Topic};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use serde_json::json;

use super::rig::{Cluster, free_port};
use crate::harness::{gate, signal};

#[test]
#[ignore = "needs etcd"]
fn a_node_with_running_tasks_is_removed_only_by_force_and_stays_out_until_it_is_invited() {
    let mut cluster = Cluster::small(2);
    let api = cluster.api(0);
    let holder = api.add(json!({"command": gate("never"), "locks": ["db"], "node": "beta"}));
    api.until_state(holder, State::Running);
    let next = api.add(json!({"command": "true", "locks": ["db"], "node": "alpha"}));
    cluster.nodes[1].end(SIGTERM);
    cluster.until_connected(1);
    api.send("DELETE /v1/nodes/beta", "").refused(409, &format!("task {holder} may still be running on beta"));
    assert_eq!([holder, next].map(|id| api.task(id).state), [State::Running, State::Queued]);
    assert!(cluster.duly(0, &["cluster", "remove", "beta", "--force"]).status.success());
    assert_eq!([holder, next].map(|id| api.finished(id).state), [State::Failed, State::Succeeded]);

    cluster.nodes[1].resume();
    cluster.api(1).get("/v1/tasks").refused(503, "`duly cluster invite beta`");
    assert_eq!(api.status().nodes.len(), 1);
    api.post("/v1/nodes/bet/invite", json!({})).refused(404, "\"bet\"");
    assert!(cluster.duly(0, &["cluster", "invite", "beta"]).status.success());
    cluster.until_connected(2);
    cluster.until_status(1, "it takes commands", |_| true);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_cannot_be_reached_leaves_the_lead_to_another() {
    let mut cluster = Cluster::on_lone_members(1, 2 << 30);
    let closed = format!("127.0.0.1:{}", free_port());
    cluster.more = format!("advertise = '{closed}'");
    cluster.add_node();
    cluster.until_logged(0, &closed);
    cluster.more.clear();
    cluster.add_node();
    assert_eq!([cluster.leader(0), cluster.leader(1)], [1, 1]);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_the_leader_turns_away_names_the_leader_and_the_certificate() {
    let mut cluster = Cluster::small(1);
    assert!(cluster.duly(0, &["cluster", "certs", "foreign", "beta"]).status.success());
    for file in ["beta.pem", "beta.key"] {
        fs::copy(cluster.folder.path().join("foreign").join(file), cluster.folder.path().join("certs").join(file))
            .unwrap();
    }
    cluster.add_node();
    let answer = cluster.api(1).get("/v1/status");
    answer.refused(503, "the leader, alpha, cannot be reached at 127.0.0.1:");
    answer.refused(503, "invalid peer certificate");
}

#[test]
#[ignore = "needs etcd"]
fn a_node_whose_runner_hangs_goes_silent() {
    struct Thaw(u32);
    impl Drop for Thaw {
        fn drop(&mut self) {
            signal(self.0, SIGCONT);
        }
    }
    let cluster = Cluster::small(3);
    let api = cluster.api(0);
    let holder = api.add(json!({"command": gate("never"), "locks": ["db"], "node": "beta", "lost_after": "1s"}));
    let stays = api.add(json!({"command": gate("never"), "node": "beta"}));
    [holder, stays].into_iter().for_each(|id| _ = api.until_state(id, State::Running));
    let next = api.add(json!({"command": "true", "locks": ["db"], "node": "alpha"}));
    // Gamma is idle.
    let workers = api.status().nodes.into_iter().filter(|node| node.name.as_str() != "alpha");
    let frozen = Vec::from_iter(workers.map(|node| Thaw(node.runner_pid.unwrap())));
    frozen.iter().for_each(|runner| signal(runner.0, SIGSTOP));

    assert_eq!(api.finished(next).state, State::Succeeded);
    cluster.until_connected(1);
    assert!(matches!(api.task(stays).reason.unwrap().cause, Cause::RunnerSilent { .. }));
    drop(frozen);
    cluster.until_connected(3);
}

#[test]
#[ignore = "needs etcd"]
fn a_notify_command_runs_where_it_was_given_unless_that_node_is_gone() {
    let mut cluster = Cluster::small(2);
    let api = cluster.api(1);
    let runners = Vec::from_iter(api.status().nodes.iter().map(|node| node.runner_pid.unwrap().to_string()));
    let notify = |file| format!("echo $PPID >> {:?}", api.folder.join(file));
    let failing = |file| json!({"command": "false", "node": "alpha", "notify": notify(file)});
    api.add(failing("task"));
    api.submit(json!({"name": "s", "schedule": "@yearly", "tasks": [failing("schedule")]}));
    cluster.api(0).post("/v1/schedules/s/run", json!({}));
    let edited = cluster.api(0).add(json!({"command": "false", "node": "alpha", "at": "1d"}));
    api.post(&format!("/v1/tasks/{edited}/edit"), json!({"at": "now", "notify": notify("edit")}));
    for file in ["task", "schedule", "edit"] {
        assert_eq!(api.until_lines(file, 1), runners[1..], "{file}");
    }

    api.add(json!({"command": format!("{}; false", gate("open")), "node": "alpha", "notify": notify("away")}));
    cluster.nodes[1].end(SIGTERM);
    assert!(cluster.duly(0, &["cluster", "remove", "beta"]).status.success());
    api.write("open", "");
    assert_eq!(api.until_lines("away", 1), runners[..1]);
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs etcd and root"]
    fn tasks_that_cannot_start_on_one_node_run_on_another_and_spend_no_retry() {
        let mut cluster = Cluster::small(1);
        let (shared, mut beta) = (cluster.folder.path().join("shared"), cluster.configure_node("beta"));
        fs::create_dir_all(shared.join("project")).unwrap();
        let unmounted =
            format!(r#"mount -t tmpfs none {shared:?} && exec "$0" daemon --config duly.toml --state "$1""#);
        beta.setup = format!(r#"exec unshare --mount sh -c '{unmounted}' "$0" "$1""#);
        beta.resume();
        cluster.nodes.push(beta);
        cluster.until_connected(2);

        let api = cluster.api(0);
        let job = api.submit(json!({"tasks": vec![json!({"command": "true", "cwd": shared.join("project")}); 6]}));
        assert!(api.wait(&[job]).tasks.all_succeeded());
        let moved = api.events("").into_iter().find(|event| event.topic == Topic::Moved).unwrap().summary;
        assert!(moved.contains("node beta") && moved.contains("shared/project"), "{moved}");

        // A task that can start nowhere fails once each node has tried it.
        let nowhere = api.add(json!({"command": ["/no/such/program"]}));
        assert_eq!((api.finished(nowhere).state, api.task(nowhere).attempts.len()), (State::Failed, 2));
    }
}
